"""`/v1/runs`: runs that outlive the request."""

import json
import re
from typing import Annotated, Any

import trio
from msgspec import Meta, Struct
from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from frlm.client.client import Client
from frlm.client.events import Event
from frlm.client.inputs import MAX_PROGRAM_BYTES, is_built_in
from frlm.http.callers import Caller
from frlm.http.options import Name, RunOptions
from frlm.http.replies import Problem, invalid, reply
from frlm.http.streams import Emit, EventStream
from frlm.result import Result
from frlm_protocol import control
from frlm_protocol.runs import Program, RunSummary, RunUsage
from frlm_protocol.tasks import background

POLL_S = 0.5
_END = "end"


class File(Struct, forbid_unknown_fields=True):
    """Its name is only a label, but one that ends in .csv, .tsv or .jsonl makes it a table."""

    name: Name
    text: str


class NewRun(Struct, forbid_unknown_fields=True):
    """The context is `files` and `text`. `source` is your own program.

    `program` names a built-in or published one. A follow-up names a run in `follows`, and has that
    one's context.
    """

    query: str = ""
    text: str | None = None
    files: list[File] = []
    program: Name | None = None
    source: Annotated[str, Meta(max_length=MAX_PROGRAM_BYTES)] | None = None
    options: RunOptions | None = None
    follows: Name | None = None
    upload: Annotated[str, Meta(description="Its files are the context")] | None = None
    reuses: Annotated[str, Meta(description="A run whose context this one has")] | None = None
    learns_from: Annotated[str, Meta(description="A run whose corrections teach")] | None = None


class Run(RunSummary, frozen=True):
    """`status` is running, interrupted, or that of the result, which is null until the end."""

    result: Result | None


class Deleted(Struct):
    deleted: str  # the run's id


class Progress(Struct):
    """The data of a `progress` event. The counts are of sub-queries."""

    done: int
    total: int
    failed: int
    cached: int
    turns: int
    usage: RunUsage
    waiting: str | None
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, news: control.Progress) -> "Progress":
        return cls(*(getattr(news, name) for name in cls.__struct_fields__))


class Rows(Struct):
    """The data of a `rows` event. They take the place of all rows from number `first` on."""

    first: int
    rows: list[dict[str, Any]]


async def show(request: Request, caller: Caller) -> Response:
    return reply(await described(caller.client, caller.entry(request.path_params["run"]).run))


async def cancel(request: Request, caller: Caller) -> Response:
    run = caller.entry(request.path_params["run"]).run
    await caller.client.cancel(run)
    return reply(await described(caller.client, run))


async def delete(request: Request, caller: Caller) -> Response:
    run = caller.entry(request.path_params["run"]).run
    if (await caller.client.describe(run)).status == "running":
        message = f"run {run} is still going; POST /v1/runs/{run}/cancel first"
        raise Problem(409, "run_is_live", message)
    await caller.client.delete(run)
    await caller.in_thread(caller.front.uploads.sweep)
    return reply(Deleted(run))


async def events(request: Request, caller: Caller) -> Response:
    run = caller.entry(request.path_params["run"]).run
    last = request.headers.get("last-event-id") or "0"
    if last == _END:
        return Response(status_code=204)  # which tells an EventSource not to come back
    if not re.fullmatch("[0-9]{1,10}", last) or int(last) >= 2**32:
        raise invalid("Last-Event-ID is the id of one of this run's events; leave it out for all")
    return EventStream(lambda emit: _follow(caller, run, int(last), emit))


async def program_of(asked: NewRun, caller: Caller) -> Program | None:
    if asked.source is None:
        program = await caller.program(asked.program) if asked.program else None
        if not asked.query.strip() and (program is None or is_built_in(program)):
            raise invalid("give a query, or a published program or your own source", "query")
        return program
    if asked.program is not None:
        raise invalid("give either program or source", "source")
    if not caller.front.confined:
        message = "this conductor has --no-sandbox, so it takes no source; name a program"
        raise Problem(403, "no_sandbox", message, "source")
    # Only the sandbox compiles it, since a source can crash the compiler.
    return Program("program.py", asked.source)


def texts_of(asked: NewRun) -> dict[str, str]:
    files = asked.files + ([] if asked.text is None else [File("text", asked.text)])
    texts = {file.name: file.text for file in files}
    if len(texts) < len(files):
        raise invalid("two files have the same name; give each its own", "files")
    return texts


async def described(client: Client, run: str) -> Run:
    summary = await client.describe(run)
    return Run(**asdict(summary), result=await client.attach(run) if summary.ended else None)


async def _follow(caller: Caller, run: str, after: int, emit: Emit) -> None:
    """An event's id is a place among the journal's rows, so it holds across a restart."""
    latest = sent = result = None
    ended = trio.Event()

    def hear(event: Event) -> None:
        nonlocal latest
        if isinstance(event, control.Progress):
            latest = Progress.of(event)

    async def attach() -> None:
        nonlocal result
        result = await caller.client.attach(run, on_event=hear)
        ended.set()

    async with caller.noticing_revocation(), background() as nursery:
        nursery.start_soon(attach)
        is_last = False
        while not is_last:
            is_last = ended.is_set()
            while (page := await caller.rows(run, after)).after != after:
                after = page.after
                rows = Rows(page.first, [json.loads(line) for line in page.lines])
                await emit(rows, event="rows", id=after)
            if latest != sent:
                await emit(sent := latest, event="progress", id=after)
            with trio.move_on_after(POLL_S):
                await ended.wait()
    await emit(result, event="result", id=_END)
