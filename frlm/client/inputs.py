"""What a run is given: its program, and its context, uploaded if the conductor is elsewhere."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import trio
from msgspec.structs import replace

from frlm import programs
from frlm.client.events import OnEvent, Preparing, ignore
from frlm.client.orders import Line, exchange
from frlm_conductor.contexts import extractions
from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.gather import from_named_texts, gather
from frlm_protocol import control
from frlm_protocol.contexts import Document, Manifest
from frlm_protocol.errors import UsageError
from frlm_protocol.runs import Program
from frlm_traces.blobs import Blobs

MAX_PROGRAM_BYTES = 2**20
_PIECE_BYTES = 4 * 2**20

PathLike = str | os.PathLike[str]


def built_in(name: str) -> Program:
    return Program(f"{name}.py", programs.source(name))


def is_built_in(program: Program) -> bool:
    name = program.name.removesuffix(".py")
    return name in programs.NAMES and program == built_in(name)


def parse_program(path: Path, source: str) -> Program:
    """Checks a program's size and syntax. `path` gives it a name, and is not read."""
    if len(source) > MAX_PROGRAM_BYTES:
        raise UsageError(
            f"{path} is over the limit of {MAX_PROGRAM_BYTES:,} bytes for a program; shorten it"
        )
    try:
        compile(source, str(path), "exec", dont_inherit=True)
    except SyntaxError as error:
        raise UsageError(f"{path}, line {error.lineno}: syntax error: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"cannot read the program {path}: {error}") from None
    return Program(path.name.encode(errors="replace").decode(), source)


def read_context(
    home: Path,
    blobs: Blobs,
    paths: Sequence[PathLike],
    text: str | Mapping[str, str] | None,
    include: Sequence[str],
    exclude: Sequence[str],
    encoding: str | None = None,
    on_event: OnEvent = ignore,
    *,
    pictures: bool = True,
    may_show: bool = False,
) -> Manifest:
    manifest = gather(
        [os.fspath(path) for path in paths],
        blobs,
        include=include,
        exclude=exclude,
        encoding=encoding,
        extracted=home / extractions.FOLDER,
        pictures=pictures,
        may_show=may_show,
        on_pages=lambda done, total: on_event(Preparing("reading scans by OCR", done, total)),
    )
    if text is None:
        return manifest
    more = from_named_texts({"text": text} if isinstance(text, str) else text, blobs)
    return replace(
        manifest, documents=manifest.documents + more.documents, gaps=manifest.gaps + more.gaps
    )


async def upload(line: Line, run: str, context: Context, on_event: OnEvent) -> Manifest:
    """Sends what the conductor lacks, and gives the manifest as it will know it."""
    documents = context.manifest.documents
    hashes = [each.blob or await _hash(context, index) for index, each in enumerate(documents)]
    indexes = {blob: index for index, blob in enumerate(hashes)}
    blobs, missing = list(indexes), []
    for start in range(0, len(blobs), control.MAX_BLOBS_PER_ORDER):
        order = control.Have(run, blobs[start : start + control.MAX_BLOBS_PER_ORDER])
        missing += [indexes[blob] for blob in (await exchange(line, order, control.Missing)).blobs]

    total, sent = sum(documents[index].size_bytes for index in missing), 0
    small: list[bytes] = []
    small_bytes = 0
    for index in missing:
        is_small = documents[index].size_bytes <= _PIECE_BYTES
        for start in range(0, max(1, documents[index].size_bytes), _PIECE_BYTES):
            piece = await _piece(context, index, start)
            if is_small:
                small.append(piece)
                small_bytes += len(piece)
            else:
                await exchange(line, control.PutPiece(piece), control.Done)
            sent += len(piece)
            on_event(Preparing("uploading", sent, total))
        if not is_small:
            await exchange(line, control.PutPiece(b""), control.Done)
        full = small_bytes >= _PIECE_BYTES or len(small) == control.MAX_BLOBS_PER_ORDER
        if full or index == missing[-1]:
            await exchange(line, control.Put(small), control.Done)
            small, small_bytes = [], 0
    pictures = tuple(Document(each.name, 0) for each in context.manifest.pictures)
    return replace(context.copied_to(hashes), pictures=pictures)


async def _piece(context: Context, index: int, start: int) -> bytes:
    end = min(start + _PIECE_BYTES, context.manifest.documents[index].size_bytes)
    return await trio.to_thread.run_sync(context.read, index, start, end)


async def _hash(context: Context, index: int) -> str:
    sha = hashlib.sha256()
    for start in range(0, context.manifest.documents[index].size_bytes, _PIECE_BYTES):
        sha.update(await _piece(context, index, start))
    return sha.hexdigest()
