"""Gives a new run the text of an upload, or of an earlier run, without reading any file again."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from frlm.http.callers import Caller, Stage
from frlm.http.replies import invalid
from frlm.http.uploaded import Upload
from frlm_conductor.contexts.context import Context
from frlm_protocol.contexts import Manifest
from frlm_traces.blobs import MAX_ROW_BYTES, Blobs


@asynccontextmanager
async def stored_text(
    caller: Caller, upload: str | None, reuses: str | None
) -> AsyncIterator[tuple[Stage | None, Upload | None]]:
    """Also gives the upload that the text came from, if that is still here."""
    uploads = caller.front.uploads
    if upload is not None:
        found = await caller.in_thread(uploads.find, caller.user, upload)
        async with found.lock:
            async with caller.front.reading:
                reading = await caller.in_thread(found.read)
            if reading.problem:
                raise invalid(reading.problem, "upload")

            def stage(blobs: Blobs) -> Manifest:
                with found.context(reading.manifest) as context:
                    return _copy(context, blobs)

            yield stage, found
    elif reuses is not None:
        entry, registry = caller.entry(reuses), caller.front.registry
        registry.check_paths(entry, allowed=False)
        context = Context(registry.catalog.spec(entry.run).manifest, caller.store)
        yield (
            (lambda blobs: _copy(context, blobs)),
            await caller.in_thread(uploads.of_run, entry.run),
        )
    else:
        yield None, None


def _copy(context: Context, blobs: Blobs) -> Manifest:
    stored: list[str] = []
    for index, each in enumerate(context.manifest.documents):
        if each.size_bytes > MAX_ROW_BYTES:
            stored.append(blobs.put_stream(context.pieces(index)))
        else:
            stored += blobs.put([b"".join(context.pieces(index))])
    return replace(context.copied_to(stored), pictures=())
