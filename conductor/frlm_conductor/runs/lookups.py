"""A program's questions about its context. Those whose answers could change are journalled."""

import hashlib

import trio
from msgspec.structs import replace

from frlm_conductor.contexts.context import Context
from frlm_conductor.runs.searches import NoVectors, Searches
from frlm_conductor.runs.shared import Diverged, Shared
from frlm_protocol.codec import Decoder, encode
from frlm_protocol.contexts import Gap
from frlm_protocol.errors import InputChanged, UsageError
from frlm_protocol.sessions import (
    CHECKPOINT,
    MAX_READ_BYTES,
    Chunks,
    Found,
    Locate,
    Lookup,
    Read,
    Search,
    Sync,
    Window,
)
from frlm_traces.tracing import Span

# A quarter of a window is for the reply, and the rest has a margin, since tokens are estimated.
_PROMPT_SHARE = 0.6
# Unless a program says otherwise: models read short fragments better, and more workers get one.
_FRAGMENT_SHARE = 0.8
_MAX_FRAGMENT_TOKENS = 4000
_SPAN_NAMES = {
    Search: "Env.SelectFragments",
    Chunks: "Env.LoadFragment",
    Locate: "Env.LoadFragment",
    Window: "Env.Window",
}
_GROWN = "the file changed: what was added after the run began is unread. A new run reads it"
_FOUND = Decoder(Found)

Journalled = Chunks | Search | Locate | Window


class Lookups:
    def __init__(self, shared: Shared, path: str, context: Context) -> None:
        self._shared = shared
        self._path = path
        self._context = context
        self._searches = Searches(shared, context.index)

    async def answer(self, lookup: Lookup, parent: Span) -> Found:
        """Raises InputChanged or Diverged."""
        found = await self._answer(lookup, parent)
        if not self._shared.replaying:
            gaps = [Gap(f"the end of {name}", _GROWN) for name in sorted(self._context.grown)]
            self._shared.gaps += [gap for gap in gaps if gap not in self._shared.gaps]
        return found

    async def _answer(self, lookup: Lookup, parent: Span) -> Found:
        match lookup.what:
            case Sync():
                return Found(lookup.id)
            case Read(ranges):
                return await trio.to_thread.run_sync(self._read, lookup.id, ranges)
            case what:
                return replace(await self.find(what, parent), id=lookup.id)

    async def find(self, what: Journalled, parent: Span, *, root: bool = False) -> Found:
        """With `root`, a `Window` is the whole of the root model's."""
        shared, asked = self._shared, encode(what)
        place = f"{self._path}/{'root' if root else hashlib.sha256(asked).hexdigest()[:24]}"
        if shared.checkpoint.reached(place) and parent.name == "Env.Exec":
            return Found(0, error=CHECKPOINT.message)
        if shared.recording and (recorded := shared.recording.at([place])[0]):
            return _FOUND.decode(shared.recording.payload(recorded, "found"))
        if shared.replaying and not shared.checkpoint.is_open:
            raise Diverged(f"the journal has no answer to {what!r:.200}")
        span = parent.child(_SPAN_NAMES[type(what)], {})
        with span:
            try:
                found = self._reuse(place, span) or await self._work_out(what, span, root)
            except InputChanged:
                raise  # it ends the run, where an error in `Found` could be caught
            except UsageError as error:
                found = Found(0, error=str(error))
            except NoVectors as error:
                found = Found(0, error=str(error))
                span.set({"error.type": error.kind.value})  # so that a resume searches again
            if isinstance(what, Search):
                span.payloads["query"] = what.query.encode()
            span.payloads["found"] = encode(found)
            span.set({"frlm.place": place, "frlm.fragments": len(found.extents)})
        return found

    def _reuse(self, place: str, span: Span) -> Found | None:
        earlier = self._shared.earlier
        if not (earlier and (source := earlier.at([place])[0])):
            return None
        span.event("Memory.CacheHit", {"frlm.source": source.key})
        return _FOUND.decode(earlier.payload(source, "found"))

    async def _work_out(self, what: Journalled, span: Span, root: bool) -> Found:
        context, in_thread = self._context, trio.to_thread.run_sync
        match what:
            case Window() if root:
                return Found(0, tokens=await self._shared.window_tokens(self._shared.routes.root))
            case Window(model):
                return Found(0, tokens=await self._prompt_tokens(model))
            case Chunks(max_tokens, after):
                if max_tokens is None:
                    room = int(await self._prompt_tokens(None) * _FRAGMENT_SHARE)
                    max_tokens = min(room, _MAX_FRAGMENT_TOKENS)
                extents = await in_thread(context.chunks, max_tokens, after)
            case Search():
                extents = await self._searches.find(what, span)
            case Locate(fragment_id):
                extents = [await in_thread(context.locate, fragment_id)]
        return Found(0, tuple(extents))

    async def _prompt_tokens(self, model: str | None) -> int:
        return int(
            await self._shared.window_tokens(self._shared.routes.workers(model)) * _PROMPT_SHARE
        )

    def _read(self, lookup_id: int, ranges: list[tuple[int, int, int]]) -> Found:
        if sum(abs(end - start) for _, start, end in ranges) > MAX_READ_BYTES:
            return Found(lookup_id, error=f"one read is at most {MAX_READ_BYTES:,} bytes")
        try:
            return Found(lookup_id, data=tuple(self._context.read(*each) for each in ranges))
        except InputChanged:
            raise
        except UsageError as error:
            return Found(lookup_id, error=str(error))
