"""What a caller's runs were: the list, each one's details, its sources, and its files."""

import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Annotated, Any, BinaryIO, Literal
from urllib.parse import quote

from msgspec import Meta, Struct
from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from frlm.http.bodies import parameters
from frlm.http.callers import Caller
from frlm.http.replies import Problem, reply
from frlm.http.runs import Progress
from frlm.result import Result, result_of
from frlm_conductor.contexts.context import Context
from frlm_protocol.codec import encode
from frlm_protocol.contexts import Source
from frlm_protocol.embeddings import SMALL_MODEL
from frlm_protocol.runs import RunSummary
from frlm_traces.catalog import MAX_LISTED, Catalog
from frlm_traces.export.packing import pack
from frlm_traces.receipts import user_names
from frlm_traces.viewer import standalone

MAX_NAMED_FILES = 100
MAX_SOURCE_BYTES = 2**20
_PAGE_ROWS = 512


class RunFilter(Struct):
    search: Annotated[str, Meta(description="In the question, program, id or user's name")] = ""
    program: Annotated[str, Meta(description="Such as classify.py")] | None = None
    status: Literal["", "running", "interrupted", "complete", "partial", "failed"] = ""
    before: Annotated[int, Meta(ge=1, lt=2**62, description="A list's `next`")] = 2**62 - 1
    limit: Annotated[int, Meta(ge=1, le=MAX_LISTED)] = MAX_LISTED


class ListedRun(RunSummary, frozen=True):
    """While it is running, `usage` is what it has used so far."""

    user: str


class RunList(Struct, omit_defaults=True):
    """`next` is there if `limit` left some out."""

    runs: list[ListedRun]
    next: int | None = None


class RunDetails(ListedRun, frozen=True):
    """`result.files` is empty here: `saved` has each one's size in bytes."""

    follows: str | None
    files: list[str]  # the first of those that it read
    file_count: int
    labels: dict[str, str] | None
    column: str | None
    fields: dict[str, Any] | None
    examples: int
    max_cost: float
    progress: Progress | None
    result: Result | None
    saved: dict[str, int]
    used_small_model: bool  # the embedded one, whose answers are estimates


class Around(Struct):
    around: Annotated[int, Meta(ge=0, le=MAX_SOURCE_BYTES, description="Bytes each side")] = 4096


class Passage(Struct):
    """A source in its document: `marked` is its quote, or else its lines or page."""

    source: Source
    first_line: int
    before: str
    marked: str
    after: str
    is_whole: bool  # the document has no more


class ExportFormat(Struct):
    format: Literal["frlm", "html"] = "frlm"


class SavedName(Struct):
    name: str


async def listing(request: Request, caller: Caller) -> Response:
    asked = parameters(request, RunFilter)
    found = await caller.in_thread(lambda: list(islice(_matching(caller, asked), asked.limit + 1)))
    runs = [run for _, run in found[: asked.limit]]
    return reply(RunList(runs, found[-2][0] if len(found) > asked.limit else None))


async def details(request: Request, caller: Caller) -> Response:
    entry, registry = caller.entry(request.path_params["run"]), caller.front.registry
    spec = await caller.in_thread(registry.catalog.spec, entry.run)
    news, result, arguments = registry.progress(entry), entry.result, spec.arguments
    if not (result or news):  # it may have ended meanwhile
        result = (entry := caller.entry(entry.run)).result
    documents, answered_by = spec.manifest.documents, result.answered_by if result else {}
    return reply(
        RunDetails(
            **asdict(registry.catalog.describe(entry)),
            user=user_names(caller.store).get(entry.client, entry.client),
            follows=spec.follows,
            files=[each.name for each in documents[:MAX_NAMED_FILES]],
            file_count=len(documents),
            labels=arguments.labels,
            column=arguments.column,
            fields=(arguments.schema or {}).get("properties"),
            examples=len(arguments.examples or ()),
            max_cost=spec.options.max_cost,
            progress=Progress.of(news) if news and not result else None,
            result=result_of(result) if result else None,
            saved={each.name: each.size_bytes for each in result.files} if result else {},
            used_small_model=any(SMALL_MODEL in name for name in answered_by),
        )
    )


async def source(request: Request, caller: Caller) -> Response:
    entry, registry = caller.entry(request.path_params["run"]), caller.front.registry
    sources = dict(enumerate(entry.result.sources if entry.result else ()))
    number, around = request.path_params["source"], parameters(request, Around).around
    found = sources.get(int(number)) if re.fullmatch("[0-9]{1,9}", number) else None
    manifest = registry.catalog.spec(entry.run).manifest
    names = [each.name for each in manifest.documents]
    if found is None or found.file not in names:
        raise Problem(404, "source_not_found", "that source is not a place in the run's files")
    registry.check_paths(entry, allowed=False)
    context = Context(manifest, caller.store)
    return reply(await caller.in_thread(_passage, context, names.index(found.file), found, around))


async def export(request: Request, caller: Caller) -> Response:
    entry, kind = caller.entry(request.path_params["run"]), parameters(request, ExportFormat).format

    def write(file: BinaryIO) -> None:
        if kind == "html":
            file.write(standalone.page(caller.store, entry).encode())
        else:
            pack(caller.store, entry, caller.front.registry.services.key, file)

    return await download(caller, f"{entry.run}.{kind}", write)


async def saved_file(request: Request, caller: Caller) -> Response:
    entry, name = caller.entry(request.path_params["run"]), parameters(request, SavedName).name
    files = await caller.saved_files(entry)
    if name not in files:
        raise Problem(404, "file_not_found", f"run {entry.run} saved no file {name!r:.80}")
    return await download(caller, name, lambda file: file.write(files[name]))


async def download(caller: Caller, name: str, write: Callable[[BinaryIO], object]) -> Response:
    """A file for the browser to save. It is never shown, whatever it holds."""

    def made() -> Iterator[bytes]:
        with tempfile.TemporaryFile(dir=caller.store.home) as file:
            write(file)
            file.seek(0)
            yield b""
            yield from iter(lambda: file.read(2**20), b"")

    await caller.in_thread(next, content := made())  # so that an error comes before any header
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
    return StreamingResponse(content, 200, headers, "application/octet-stream")


def _matching(caller: Caller, asked: RunFilter) -> Iterator[tuple[int, ListedRun]]:
    """The newest first, each with its number. A result is read only if the rest matches."""
    catalog, names = Catalog(caller.store), user_names(caller.store)
    words, before = asked.search.casefold().split(), asked.before
    # A result whose bytes lack the status is not decoded.
    mark = encode("status") + encode(asked.status)
    is_going = "ended IS NULL"
    status = {"": "1", "running": is_going, "interrupted": is_going}.get(
        asked.status, f"instr(result, x'{mark.hex()}')"
    )
    sql = (
        f"SELECT number, id, client, query, program FROM runs WHERE number < ? AND {status} "
        "AND client = coalesce(?, client) AND program = coalesce(?, program) "
        "ORDER BY number DESC LIMIT ?"
    )
    page_rows = _PAGE_ROWS if words or asked.status else min(_PAGE_ROWS, asked.limit + 1)
    while rows := caller.store.query(sql, before, caller.only_user, asked.program, page_rows):
        before, numbers = rows[-1][0], []
        for number, run, client, query, program in rows:
            text = f"{run} {names.get(client, client)} {query} {program}".casefold()
            if all(word in text for word in words):
                numbers.append(number)
        for entry in catalog.numbered(numbers):
            if asked.status in ("", catalog.status(entry)):
                fields = asdict(catalog.describe(entry))
                if live := caller.front.registry.live(entry):
                    fields["usage"] = live.parts.account.usage()
                yield entry.number, ListedRun(**fields, user=names.get(entry.client, entry.client))


def _passage(context: Context, index: int, source: Source, around: int) -> Passage:
    document = context.manifest.documents[index]
    size_bytes, start, end = document.size_bytes, 0, 0
    if source.lines:
        first, last = (line - document.first_line for line in source.lines)
        start, end = _line_start(context, index, first), _line_start(context, index, last + 1)
    elif source.page and 0 < source.page <= len(document.pages):
        start, end = (*document.pages, size_bytes)[source.page - 1 : source.page + 1]
    end = max(start, min(end, start + MAX_SOURCE_BYTES))
    if source.quote:
        held = context.read(index, start, end or min(size_bytes, MAX_SOURCE_BYTES))
        words = source.quote.encode(errors="replace").split()
        if words and (match := re.search(rb"\s+".join(map(re.escape, words)), held)):
            start, end = start + match.start(), start + match.end()
    low, high = max(0, start - around), min(size_bytes, end + around)
    before, after = context.read(index, low, start), context.read(index, end, high)
    if low:  # whole lines look better, where there are any
        before = before.partition(b"\n")[2] if b"\n" in before else before
    if high < size_bytes:
        after = after.rpartition(b"\n")[0] if b"\n" in after else after
    first_line = context.line_at(index, start) - before.count(b"\n")
    marked, is_whole = context.read(index, start, end), (low, high) == (0, size_bytes)
    text = partial(bytes.decode, errors="ignore")  # an end may be within a character
    return Passage(source, first_line, text(before), text(marked), text(after), is_whole)


def _line_start(context: Context, index: int, lines_before: int) -> int:
    offset = 0
    for piece in context.pieces(index):
        if (count := piece.count(b"\n")) >= lines_before:
            return offset + len(piece) - len(piece.split(b"\n", max(0, lines_before))[-1])
        offset, lines_before = offset + len(piece), lines_before - count
    return offset
