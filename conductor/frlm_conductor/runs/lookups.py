"""A program's requests, but for sub-queries. Those whose answers could change are journalled."""

from collections.abc import Awaitable, Callable
from types import NoneType
from typing import Any

from msgspec.structs import replace
from trio.to_thread import run_sync as in_thread

from frlm_conductor.contexts.context import Context
from frlm_conductor.runs.parts import RunParts
from frlm_conductor.runs.replay import Action, Diverged, JournalKeys, Mode, Step, lookup_key
from frlm_conductor.runs.searches import NoVectors, Searches
from frlm_conductor.runs.state import limit_failure
from frlm_conductor.runs.workspace import PATCH, Workspace
from frlm_protocol.codec import Decoder, encode
from frlm_protocol.contexts import Gap
from frlm_protocol.embeddings import EMBEDDER
from frlm_protocol.errors import FrlmError, InputChanged, UsageError
from frlm_protocol.runs import SavedFile
from frlm_protocol.saved_files import check_file
from frlm_protocol.sessions import (
    CHECKPOINT,
    MAX_READ_BYTES,
    CallTool,
    Chunks,
    Found,
    ListPictures,
    Locate,
    Lookup,
    Read,
    Render,
    Save,
    Search,
    Shell,
    Sync,
    Window,
)
from frlm_traces.span_schema import SpanName
from frlm_traces.tracing import Span

# A quarter of a window is for the reply, and the rest has a margin, since tokens are estimated.
_PROMPT_SHARE = 0.6
# Unless a program says otherwise: models read short fragments better, and more workers get one.
_FRAGMENT_SHARE = 0.8
_MAX_FRAGMENT_TOKENS = 4000
_GROWN = "the file changed: what was added after the run began is unread. A new run reads it"
_FOUND = Decoder(Found)

Journalled = CallTool | Chunks | Search | Locate | Window | ListPictures | Render


class Lookups:
    def __init__(self, run: RunParts, path: str, context: Context) -> None:
        self._run = run
        self._path = path
        self._context = context
        self.workspace: Workspace | None = None
        self._searches = Searches(run, context.index)

    async def answer(self, lookup: Lookup, keys: JournalKeys, parent: Span) -> Found:
        """Raises InputChanged or Diverged, or FrlmError where a replayed run met its --timeout."""
        run = self._run
        try:
            return await self._answer(lookup, keys, parent)
        except Diverged:
            # A command, a tool or a search that the limit cut off left no answer.
            if run.replay.mode is Mode.REPLAY and run.state.stopped_by == "timeout":
                raise FrlmError(limit_failure("timeout", run.spec.options).message) from None
            raise

    async def _answer(self, lookup: Lookup, keys: JournalKeys, parent: Span) -> Found:
        match lookup.what:
            case Sync():
                found = Found(lookup.id)
            case Read(ranges):
                found = await in_thread(self._read, lookup.id, ranges)
            case Save(name) if self.workspace and name == PATCH:
                found = Found(lookup.id, error=f"{PATCH} is the workspace's; use another name")
            case Save(name, data):
                found = Found(lookup.id, error=self.save(name, data, parent))
            case Shell() as command if self.workspace:
                found = replace(await self.workspace.answer(command, keys, parent), id=lookup.id)
            case Shell():
                found = Found(lookup.id, error="shell() needs a run with --workspace REPO")
            case CallTool() as call:
                key = keys.of_action(call)
                found = replace(await self.find(call, parent, key), id=lookup.id)
                await self._run.journal.durable()
            case question:
                found = replace(await self.find(question, parent), id=lookup.id)
        if not self._run.replay.is_replay:
            state = self._run.state
            gaps = [Gap(f"the end of {name}", _GROWN) for name in sorted(self._context.grown)]
            state.gaps += [gap for gap in gaps if gap not in state.gaps]
        return found

    async def find(self, question: Journalled | None, parent: Span, key: str = "") -> Found:
        """None asks for the root model's window. `key` is for one whose answer may differ."""
        run, key = self._run, key or lookup_key(self._path, question)
        (recorded,) = run.recorded([key])
        action = run.decide(Step.LOOKUP, self._path, key, recorded)
        if action is Action.BREAK and parent.name == "Env.Exec":
            return Found(0, error=CHECKPOINT.message)
        if recorded and run.recording:
            return _FOUND.decode(run.recording.payload(recorded, "found"))
        if action is not Action.LIVE:
            raise Diverged(f"the journal has no answer to {question or Window()!r:.200}")
        span_name, work_out = _JOURNALLED[type(question)]
        with parent.child(span_name, {}) as span:
            try:
                found = self._reuse(key, span) or await work_out(self, question, span)
            except InputChanged:
                raise  # it ends the run, where an error in `Found` could be caught
            except UsageError as error:
                found = Found(0, error=str(error))
            except NoVectors as error:
                found = Found(0, error=str(error))
                span.set({"error.type": error.kind.value})  # so that a resume searches again
            if isinstance(question, Search):
                span.payloads["query"] = question.query.encode()
            span.payloads["found"] = encode(found)
            span.set({"frlm.place": key})
            if not found.data:
                span.set({"frlm.fragments": len(found.extents)})
        return found

    def _reuse(self, key: str, span: Span) -> Found | None:
        earlier = self._run.earlier
        if not (earlier and (source := earlier.at([key])[0])):
            return None
        span.event("Memory.CacheHit", {"frlm.source": source.key})
        return _FOUND.decode(earlier.payload(source, "found"))

    async def root_window(self, _asked: None, _span: Span) -> Found:
        return Found(0, tokens=await self._run.window_tokens(self._run.routes.root))

    async def window(self, asked: Window, _span: Span) -> Found:
        route = self._run.routes.workers(asked.model)
        tokens = await self._run.window_tokens(route)
        names = {lane.info.name.encode() for lane in self._run.pool.fleet.serving(route)}
        if asked.model == EMBEDDER and self._run.policy(None):
            names.clear()  # vectors differ a little between processors, so none can be checked
        return Found(0, data=tuple(sorted(names)), tokens=int(tokens * _PROMPT_SHARE))

    async def chunks(self, asked: Chunks, span: Span) -> Found:
        if (max_tokens := asked.max_tokens) is None:
            room = int((await self.window(Window(), span)).tokens * _FRAGMENT_SHARE)
            max_tokens = min(room, _MAX_FRAGMENT_TOKENS)
        return Found(0, tuple(await in_thread(self._context.chunks, max_tokens, asked.after)))

    async def search(self, asked: Search, span: Span) -> Found:
        return Found(0, tuple(await self._searches.find(asked, span)))

    async def locate(self, asked: Locate, _span: Span) -> Found:
        return Found(0, (await in_thread(self._context.locate, asked.fragment_id),))

    async def list_pictures(self, asked: ListPictures, _span: Span) -> Found:
        return Found(0, data=(encode(await in_thread(self._context.pictures.listed, asked.file)),))

    async def render(self, asked: Render, _span: Span) -> Found:
        return Found(
            0, data=(await in_thread(self._context.pictures.jpeg, asked.file, asked.page),)
        )

    async def call_tool(self, asked: CallTool, span: Span) -> Found:
        run = self._run
        if run.replay.is_replay:
            raise UsageError("the journal has no answer to this, and a replay calls no tool")
        span.set({"gen_ai.tool.name": asked.name[:200]})
        span.payloads["arguments"] = asked.arguments.encode()
        run.replay.went_live = True
        span.payloads["answer"] = outcome = (await run.tools.call(asked)).encode()
        return Found(0, data=(outcome,))

    def save(self, name: str, data: bytes, cell: Span) -> str | None:
        """Keeps a file that the program saves. Gives the reason if it is refused."""
        files = self._run.state.files
        try:
            check_file(name, len(data), files.values())
        except UsageError as error:
            return str(error)
        with cell.child("Env.Save", {"frlm.size": len(data)}) as span:
            span.payloads.update(name=name.encode(), file=data)
        files[name] = SavedFile(name, len(data), span.id)
        return None

    def _read(self, lookup_id: int, ranges: list[tuple[int, int, int]]) -> Found:
        if sum(abs(end - start) for _, start, end in ranges) > MAX_READ_BYTES:
            return Found(lookup_id, error=f"one read is at most {MAX_READ_BYTES:,} bytes")
        try:
            return Found(lookup_id, data=tuple(self._context.read(*each) for each in ranges))
        except InputChanged:
            raise
        except UsageError as error:
            return Found(lookup_id, error=str(error))


# Each journalled question, with the name of its span and what answers it.
_JOURNALLED: dict[type, tuple[SpanName, Callable[[Lookups, Any, Span], Awaitable[Found]]]] = {
    NoneType: ("Env.Window", Lookups.root_window),
    CallTool: ("Env.CallTool", Lookups.call_tool),
    Window: ("Env.Window", Lookups.window),
    Chunks: ("Env.LoadFragment", Lookups.chunks),
    Locate: ("Env.LoadFragment", Lookups.locate),
    Search: ("Env.SelectFragments", Lookups.search),
    ListPictures: ("Env.LoadPicture", Lookups.list_pictures),
    Render: ("Env.LoadPicture", Lookups.render),
}
