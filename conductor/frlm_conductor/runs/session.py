"""A session: one question, one context, one sandbox, and a program or a root model to drive it."""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import trio
from msgspec import json
from msgspec.structs import replace

from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.gather import from_texts
from frlm_conductor.nodes.hosts import SandboxDied, SandboxLost
from frlm_conductor.root.loop import Brief, Ending, run_root
from frlm_conductor.runs.checkpoints import END, START
from frlm_conductor.runs.console import Console
from frlm_conductor.runs.lookups import Lookups
from frlm_conductor.runs.places import Places
from frlm_conductor.runs.shared import NOT_RECORDED, Diverged, Shared, limit_failure
from frlm_conductor.runs.turns import Turns
from frlm_conductor.scheduling.seats import Guest
from frlm_protocol import sessions
from frlm_protocol.calls import Failure, Kind, Request
from frlm_protocol.codec import encode
from frlm_protocol.contexts import Gap
from frlm_protocol.runs import Program, Reader
from frlm_protocol.tasks import background
from frlm_traces.blobs import Blobs
from frlm_traces.pins import Pin
from frlm_traces.tracing import Span

MAX_PRINTED_CHARS = 100_000
MAX_LOST_SANDBOXES = 5
_PREVIEW_BYTES = 500
_LOST = "A new sandbox has taken its place, so every variable and import is gone."


class Session:
    def __init__(
        self, shared: Shared, path: str, depth: int, query: str, context: Context, span: Span
    ) -> None:
        self.printed = ""
        self._shared = shared
        self._depth = depth
        self._query = query
        self._context = context
        self._span = span
        self._path = path
        self._lookups = Lookups(shared, path, context)
        self._begin()
        self._console: Console
        self._keeper: trio.Nursery
        self._discard = trio.Event()
        self._discarded = trio.Event()

    async def answer(self, program: Program | None) -> Ending:
        """Raises SandboxError or Diverged. If its sandbox is lost, it runs again in another."""
        for _ in range(MAX_LOST_SANDBOXES):
            try:
                return await self._answer(program)
            except SandboxLost as loss:
                self._span.event("Env.Lost", {"error.message": str(loss)[:200]})
                self._shared.services.dispatcher.flush()  # which ends its cancelled calls
                self._shared.tally.take_back(self._path)
                self._shared.output.flush()
                await self._shared.reread_journal(self._span)
                if self._shared.recording and not self._depth:
                    self._shared.output.start_over(self._shared.recording.emitted.rows())
                self._begin()
        return await self._answer(program)

    def _begin(self) -> None:
        self._places = Places(self._path)
        self._turns = Turns(self._shared, self._path, self._span)
        self._cells = 0
        self._gaps: tuple[Gap, ...] = ()

    async def _answer(self, program: Program | None) -> Ending:
        spec = self._shared.spec
        try:
            async with background() as self._keeper:
                await self._keeper.start(self._keep_sandbox)
                await self._stop_if_due(self._path + START)
                if program is None and spec.root_model:
                    ending = await self._ask_root()
                else:
                    ending = await self._run(program or spec.rootless)
                await self._stop_if_due(self._path + END)
                return ending
        except SandboxDied as death:
            return Ending(None, error=str(death))
        except SandboxLost:
            self._gaps = ()
            raise
        finally:
            self._shared.gaps += self._gaps
        raise AssertionError("only its caller cancels a session")

    # The root loop's stage.

    async def decode(self, request: Request) -> str | Failure:
        await self._stop_if_due()
        reply = await self._turns.take(request)
        await self._stop_if_due()
        return reply

    async def execute(self, code: str, max_output_chars: int) -> sessions.CellDone:
        cell = sessions.Exec(code, f"<cell {self._cells + 1}>", max_output_chars, interactive=True)
        try:
            return await self._execute(cell)
        except SandboxDied as death:
            self._shared.gaps += self._gaps
            self._gaps = ()
            self._discard.set()
            await self._discarded.wait()
            await self._keeper.start(self._keep_sandbox)
            return sessions.CellDone(error=f"{death}\n{_LOST}")

    def limit_reached(self) -> str | None:
        return f"--{self._shared.stopped_by}" if self._console.sub_queries.limited else None

    # Driving it.

    async def _run(self, program: Program) -> Ending:
        done = await self._execute(sessions.Exec(program.source, program.name, MAX_PRINTED_CHARS))
        self.printed = done.output
        return Ending(None, error=done.error) if done.error else Ending(done.final or "null")

    async def _ask_root(self) -> Ending:
        shared, documents = self._shared, self._context.manifest.documents
        # An empty cell shows that the sandbox works before the root is asked for anything.
        await self._console.execute(sessions.Exec("", "<start>", 0), self._span)
        start = b""
        if documents:
            start = self._context.read(0, 0, min(_PREVIEW_BYTES, documents[0].size_bytes))
        window = await self._lookups.find(sessions.Window(), self._span, root=True)
        sub_prompt = await self._lookups.find(sessions.Window(), self._span)
        brief = Brief(
            query=self._query,
            documents=documents,
            preview=start.decode(errors="ignore"),
            window_tokens=window.tokens,
            sub_prompt_tokens=sub_prompt.tokens,
            max_turns=shared.options.max_turns,
            may_recurse=self._depth < shared.options.max_depth,
        )
        ending = await run_root(self, brief)
        if ending.forced:
            shared.stopped_by = shared.stopped_by or "max-turns"
        return ending

    async def _execute(self, cell: sessions.Exec) -> sessions.CellDone:
        shared, recording = self._shared, self._shared.recording
        self._cells += 1
        code_hash = hashlib.sha256(cell.code.encode()).hexdigest()[:16]
        place = f"{self._places.path}/cell{self._cells}.{code_hash}"
        earlier = recording.at([place])[0] if recording else None
        if recording and earlier:
            cell = replace(cell, clock=tuple(json.decode(recording.payload(earlier, "clock"))))

        span = self._span.child("Env.Exec", {"frlm.file": cell.filename}, self._turns.last_span_id)
        span.payloads["code"] = cell.code.encode()
        with span:
            try:
                done = await self._console.execute(cell, span)
            except Diverged as error:
                raise error.within(earlier.id if earlier else None) from None
            await self._stop_if_due(place)
            if recording and earlier and not shared.gone_live:
                if shared.replaying and done.final != recording.text(earlier, "final"):
                    raise Diverged("the cell gave another final value").within(earlier.id)
                # What a cell prints may hold an object's address, and the root saw the old one.
                done = replace(done, output=recording.text(earlier, "output") or "")
            texts = {"output": done.output, "error": done.error, "final": done.final}
            span.payloads.update({name: text.encode() for name, text in texts.items() if text})
            span.payloads["clock"] = json.encode(done.clock)
            span.set({"frlm.place": place})
            span.end(done.error and done.error.strip().rpartition("\n")[2][:200])
        self._gaps = done.gaps
        shared.sources.update(dict.fromkeys(done.sources))
        return done

    async def _stop_if_due(self, place: str = "") -> None:
        """A replay that has come to its checkpoint in this session goes no further."""
        checkpoint = self._shared.checkpoint
        if checkpoint.reached(place) or checkpoint.is_due(self._path):
            self._places.rewound = True
            await checkpoint.hold(partial(self._console.execute, span=self._span))

    # Its sandbox and its children.

    async def _keep_sandbox(self, task_status: trio.TaskStatus[None]) -> None:
        self._discard, self._discarded = trio.Event(), trio.Event()
        async with self._open_console() as self._console:
            task_status.started()
            await self._discard.wait()
        self._discarded.set()

    @asynccontextmanager
    async def _open_console(self) -> AsyncIterator[Console]:
        shared, options = self._shared, self._shared.options
        hosted = shared.hosted
        if hosted:
            # Another machine has none of this one's files, so it asks for what it needs.
            documents = tuple(replace(each, path=None) for each in self._context.manifest.documents)
        else:
            documents = await trio.to_thread.run_sync(self._context.direct)
        readable = [document.path for document in documents if document.path]
        guest = Guest(self._depth, options.max_depth - self._depth)
        async with (
            shared.services.hosts.sandbox(
                guest, self._span, readable, options.cell_timeout, invited=hosted
            ) as sandbox,
            background() as children,
        ):
            if hosted:
                host = sandbox.worker
                shared.account.readers[Reader(host.name, host.operator, None)] = None
            # Siblings that ask the same question are each to draw their own numbers.
            path_hash = hashlib.sha256(self._places.path.encode()).digest()
            seed = options.seed ^ (int.from_bytes(path_hash[:4]) if self._depth else 0)
            opening = sessions.Open(
                query=self._query,
                documents=documents,
                seed=seed,
                cell_timeout_s=options.cell_timeout,
                may_recurse=guest.depths_below > 0,
                journalled=shared.recording is not None,
                quorum=options.quorum,
                arguments=shared.spec.arguments,
                may_emit=not self._depth,
            )
            sandbox.post(opening)
            console = Console(shared, sandbox, self._places, self._lookups, self._recurse, children)
            try:
                yield console
            finally:
                console.sub_queries.close()

    def _recurse(
        self, asked: sessions.Recurse, parent: Span
    ) -> Callable[[], Awaitable[str | Failure]]:
        path, _ = self._places.next(hashlib.sha256(encode([asked.prompt, asked.parts])).digest())
        return partial(self._run_child, asked, path, parent)

    async def _run_child(self, asked: sessions.Recurse, path: str, parent: Span) -> str | Failure:
        shared, context, depth = self._shared, self._context, self._depth + 1
        if depth > shared.options.max_depth:
            return Failure(Kind.CHILD, f"the run is at --max-depth {shared.options.max_depth}")
        if shared.checkpoint.reached(path):
            return sessions.CHECKPOINT
        if shared.recording and shared.replaying:
            if shared.checkpoint.is_open and not shared.recording.at([path])[0]:
                return NOT_RECORDED
            if shared.stopped_by == "timeout" and not shared.recording.at([path])[0]:
                return limit_failure("timeout", shared.options)
        elif shared.halted:
            return shared.halted
        store = shared.texts
        async with Pin(store) as pin:
            if asked.parts is not None:
                manifest = await trio.to_thread.run_sync(from_texts, asked.parts, Blobs(store))
                context = Context(manifest, store)
            span = parent.child(
                "Run.Init", {"frlm.depth": depth, "frlm.path": path, "frlm.place": path}
            )
            span.payloads.update(query=asked.prompt.encode(), manifest=encode(context.manifest))
            with span:
                await shared.journal.durable()
                pin.release()  # the journal now names the child's texts
                child = Session(shared, path, depth, asked.prompt, context, span)
                ending = await child.answer(None)
                record_ending(span, ending)
        await shared.journal.durable()
        if ending.final is None:
            return Failure(Kind.CHILD, f"the child run gave no answer: {ending.error}")
        return ending.final


def record_ending(session: Span, ending: Ending) -> None:
    done = session.child("Run.Done", {"frlm.forced": ending.forced})
    if ending.final is not None:
        done.payloads["answer"] = ending.final.encode()
    done.end(ending.error)
