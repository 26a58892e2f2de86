"""`/v1/uploads`: files of any kind that frlm reads, sent as they are."""

import secrets
from typing import Annotated

import trio
from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from frlm.http.bodies import next_piece, parameters
from frlm.http.callers import Caller
from frlm.http.replies import reply, too_large
from frlm.http.uploaded import MAX_FILES, MAX_UPLOAD_BYTES, Upload
from frlm_conductor.contexts.inventory import count_rows
from frlm_protocol.calls import BYTES_PER_TOKEN
from frlm_protocol.contexts import Gap, Skip


class FileName(Struct):
    name: Annotated[str, Meta(min_length=1, description="Its path in the upload: notes/a.pdf")]


class UploadChange(Struct, forbid_unknown_fields=True):
    """As `--encoding`."""

    encoding: Annotated[str, Meta(pattern="^[A-Za-z0-9_-]{1,40}$")] | None


class UploadSize(Struct):
    upload: str  # its id
    files: int
    size_bytes: int
    max_files: int = MAX_FILES
    max_bytes: int = MAX_UPLOAD_BYTES


class ReadFile(Struct):
    """A file, or a sheet or an attachment in one."""

    name: str
    tokens: int
    pages: int | None
    columns: tuple[str, ...] | None
    rows: int | None
    blanked: int


class UploadContents(Struct):
    """What a run would read, and what it would leave out. `problem` says why there is no text."""

    upload: str
    names: list[str]  # of the files, as they were uploaded
    read: list[ReadFile]
    skipped: tuple[Skip, ...]
    gaps: tuple[Gap, ...]
    problem: str | None
    encoding: str | None


async def create(request: Request, caller: Caller) -> Response:
    upload = await caller.in_thread(caller.front.uploads.create, caller.user)
    return reply(_size(upload), 201)


async def put_file(request: Request, caller: Caller) -> Response:
    upload, name = await _find(request, caller), parameters(request, FileName).name
    upload.path_of(name)
    if len(upload.sizes) >= MAX_FILES and name not in upload.sizes:
        raise too_large("an upload", f"{MAX_FILES:,} files")
    draft, taken_bytes = upload.folder / f"{secrets.token_hex(8)}.part", 0

    def take(size_bytes: int) -> None:
        nonlocal taken_bytes
        if (more := size_bytes - taken_bytes) > 0:
            held = sum(upload.sizes.values()) - upload.sizes.get(name, 0) + upload.arriving_bytes
            if held + more > MAX_UPLOAD_BYTES:
                raise too_large("an upload", f"{MAX_UPLOAD_BYTES:,} bytes")
            taken_bytes, upload.arriving_bytes = size_bytes, upload.arriving_bytes + more

    take(int(request.headers.get("content-length", 0)))
    try:
        with caller.store.explained():
            async with await trio.open_file(draft, "wb") as file:
                size_bytes, more = 0, True
                while more:
                    piece, more = await next_piece(request)
                    take(size_bytes := size_bytes + len(piece))
                    await file.write(piece)
        async with upload.lock:
            await caller.in_thread(upload.add, name, draft)
    finally:
        upload.arriving_bytes -= taken_bytes
        draft.unlink(missing_ok=True)
    return reply(_size(upload))


async def delete_file(request: Request, caller: Caller) -> Response:
    upload, name = await _find(request, caller), parameters(request, FileName).name
    async with upload.lock:
        await caller.in_thread(upload.remove, name)
    return reply(_size(upload))


async def change(request: Request, caller: Caller) -> Response:
    upload = await _find(request, caller)
    async with caller.front.bodies.read(request, UploadChange) as asked, upload.lock:
        await caller.in_thread(upload.set_encoding, asked.encoding)
    return Response(status_code=204)


async def show(request: Request, caller: Caller) -> Response:
    upload = await _find(request, caller)
    async with upload.lock, caller.front.reading:
        return reply(await caller.in_thread(_contents, upload))


async def delete(request: Request, caller: Caller) -> Response:
    upload = await _find(request, caller)
    async with upload.lock:
        await caller.in_thread(caller.front.uploads.delete, upload.folder)
    return Response(status_code=204)


async def _find(request: Request, caller: Caller) -> Upload:
    name: str = request.path_params["upload"]
    return await caller.in_thread(caller.front.uploads.find, caller.user, name)


def _size(upload: Upload) -> UploadSize:
    return UploadSize(upload.id, len(upload.sizes), sum(upload.sizes.values()))


def _contents(upload: Upload) -> UploadContents:
    reading = upload.read()
    manifest = reading.manifest
    with upload.context(manifest) as context:
        read = [
            ReadFile(
                each.name,
                -(-each.size_bytes // BYTES_PER_TOKEN),
                len(each.pages) or None,
                each.table.columns if each.table else None,
                count_rows(context.pieces(index), each.table)[1] if each.table else None,
                each.blanked,
            )
            for index, each in enumerate(manifest.documents)
        ]
    names = sorted(upload.sizes)
    return UploadContents(
        upload.id, names, read, manifest.skips, manifest.gaps, reading.problem, upload.encoding
    )
