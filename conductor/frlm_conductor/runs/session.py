"""A session: one question, one context, one sandbox, and a program or a root model to drive it."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import trio
from msgspec import json
from msgspec.structs import replace
from trio.to_thread import run_sync as in_thread

from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.gather import from_texts
from frlm_conductor.nodes.hosts import HostedSandbox, SandboxDied, SandboxLost
from frlm_conductor.root.loop import Ending, PromptInputs, run_root
from frlm_conductor.root.outline import outline
from frlm_conductor.root.prompts import EarlierTurn, tool_line
from frlm_conductor.runs.connection import SandboxConnection
from frlm_conductor.runs.lookups import Lookups
from frlm_conductor.runs.origins import Origin, origins
from frlm_conductor.runs.parts import RunParts
from frlm_conductor.runs.recorded import value_of
from frlm_conductor.runs.replay import END, START, Action, Diverged, JournalKeys, Mode, Step
from frlm_conductor.runs.state import Answer
from frlm_conductor.runs.workspace import Files, Workspace, patch_name
from frlm_conductor.scheduling.fleet import OWNER
from frlm_conductor.scheduling.sandbox_slots import SandboxRequest
from frlm_protocol import sessions
from frlm_protocol.calls import Failure, Kind, Request
from frlm_protocol.codec import encode
from frlm_protocol.contexts import MAX_WHOLE_BYTES, Gap, Source
from frlm_protocol.errors import UsageError
from frlm_protocol.functions import prompt_lines
from frlm_protocol.money import dollars, nanos
from frlm_protocol.runs import CHECK_ANSWER, MAX_REMEMBERED_CHARS, Program, Reader
from frlm_protocol.tasks import background
from frlm_traces.blobs import Blobs
from frlm_traces.catalog import Catalog
from frlm_traces.cells import RecordedSession, recorded_sessions
from frlm_traces.pins import Pin
from frlm_traces.recording import REFUSED, Recording
from frlm_traces.span_schema import Attributes
from frlm_traces.spans import Spans, StoredSpan, split_key
from frlm_traces.store import Store
from frlm_traces.tracing import Span

MAX_PRINTED_CHARS = 100_000
MAX_LOST_SANDBOXES = 5
_EARLIER_OUTPUT_CHARS = 2000
_LOST = "A new sandbox has taken its place, so every variable and import is gone."
_URGENT_IN_0_1 = re.compile(r"^(The run has reached --|This is your last turn\.)", re.MULTILINE)


class Session:
    def __init__(
        self, run: RunParts, path: str, query: str, context: Context, texts: Store, span: Span
    ) -> None:
        """`path` is "" for a run's top session. Its children's contexts are stored in `texts`."""
        self.printed = ""
        self._run = run
        self._path = path
        self._depth = path.count("/")
        self._query = query
        self._context = context
        self._texts = texts
        self._span = span
        self._lookups = Lookups(run, path, context)
        self._spans = Spans(run.services.store)
        # While this is set, recorded cells take the root's place, here and in child runs.
        self._recorded: dict[str, RecordedSession] | None = None
        self._opened: sessions.Open
        self._by_root = False
        self._is_earlier = False  # its cell, or its parent's, is of a conversation's earlier turn
        self._origins: dict[str, Origin] = {}  # of a child's documents that came as plain text
        snapshot = context.manifest.workspace
        # A child is given its parent's.
        self._first_files = Files(snapshot, context.blobs) if snapshot else None
        self._sandbox: HostedSandbox
        self._begin()
        self._connection: SandboxConnection
        self._nursery: trio.Nursery
        self._discard = trio.Event()
        self._discarded = trio.Event()

    async def answer(self, program: Program | None) -> Ending:
        """Raises SandboxError or Diverged. If its sandbox is lost, it runs again in another."""
        run = self._run
        for _ in range(MAX_LOST_SANDBOXES):
            try:
                return await self._answer(program)
            except SandboxLost as loss:
                self._span.event("Env.Lost", {"error.message": str(loss)[:200]})
                run.state.restart(self._path)
                run.rows.flush()
                await run.reread_journal(self._span)
                if run.recording and not self._depth:
                    run.rows.start_over(run.recording.emitted.rows())
                self._begin()
        return await self._answer(program)

    def _begin(self) -> None:
        self._keys = JournalKeys(self._path)
        self._last_turn_span: int | None = None
        self._gaps: tuple[Gap, ...] = ()
        self._seen = hashlib.sha256()  # of the root's replies, and what their cells gave
        self._last_cell_span: float = 0  # the id under which the journal had the latest cell

    async def _answer(self, program: Program | None) -> Ending:
        spec = self._run.spec
        self._by_root = program is None and bool(spec.root_model)
        try:
            async with background() as self._nursery:
                await self._nursery.start(self._keep_sandbox)
                await self._open_workspace()
                await self._stop_if_due(self._path + START)
                if self._by_root:
                    if self._run.replay.is_replay and self._recorded is None:
                        number = split_key(self._span.key)[0]
                        self._recorded = await in_thread(recorded_sessions, self._spans, number)
                    if self._recorded is None:
                        ending = await self._ask_root()
                    else:
                        ending = await self._run_recorded(self._recorded)
                else:
                    ending = await self._run_program(program or spec.rootless)
                if ending.doubt:
                    self._gaps += (Gap("a check of the answer", ending.doubt),)
                await self._stop_if_due(self._path + END)
                return ending
        except SandboxDied as death:
            return Ending(None, error=str(death))
        except SandboxLost:
            self._gaps, self._lookups.workspace = (), None
            raise
        finally:
            self._save_patch()
            self._run.state.gaps += self._gaps
        raise AssertionError("only its caller cancels a session")

    # What the root loop needs.

    async def decode(self, request: Request, *, urgent: bool) -> str | Failure:
        self._seen.update(encode(urgent))
        value = await self._take_turn(request, urgent)
        reply = value.text if isinstance(value, Answer) else value
        self._seen.update(encode(reply))
        return reply

    async def execute(self, code: str, max_output_chars: int) -> sessions.CellDone:
        return await self._execute_for_root(sessions.Exec(code, "", max_output_chars))

    async def _execute_for_root(self, cell: sessions.Exec) -> sessions.CellDone:
        name = f"<cell {self._keys.cells + 1}>"
        try:
            done = await self._execute(replace(cell, filename=name, interactive=True))
        except SandboxDied as death:
            self._run.state.gaps += self._gaps
            self._gaps = ()
            self._discard.set()
            await self._discarded.wait()
            await self._nursery.start(self._keep_sandbox)
            done = sessions.CellDone(error=f"{death}\n{_LOST}")
        self._seen.update(encode([cell.code, done.output, done.error]))
        return done

    async def refusal(self, final: str) -> str | None:
        """A resumed run may have no caller, so it has only the refusals that are recorded."""
        run, call = self._run, sessions.CallTool(CHECK_ANSWER, json.encode([[final], {}]).decode())
        is_served = any(each.name == CHECK_ANSWER and not each.is_gone for each in run.spec.tools)
        if not is_served or len(call.arguments.encode()) > sessions.MAX_TOOL_BYTES:
            return None
        key = self._keys.of_action(call)
        if run.recording and not run.recorded([key])[0]:
            return None
        found = await self._lookups.find(call, self._span, key)
        why = json.decode(found.data[0]).get("value") if found.data else None
        return why if isinstance(why, str) else None

    def limit_reached(self) -> str | None:
        return f"--{self._run.state.stopped_by}" if self._connection.limited else None

    def budget_left(self) -> str:
        """A child is not told: its siblings spend too, and its prompt would never be the same."""
        if self._depth:
            return ""
        options, account = self._run.spec.options, self._run.account
        left = [f"{max(0, options.max_calls - self._run.state.admitted):,} sub-queries"]
        left.append(dollars(max(0, nanos(options.max_cost) - account.cost_nanos)))
        if options.max_total_tokens is not None:
            usage = account.usage()
            tokens = options.max_total_tokens - usage.input_tokens - usage.output_tokens
            left.append(f"{max(0, tokens):,} tokens")
        return ", ".join(left)

    # Driving it.

    async def _run_program(self, program: Program) -> Ending:
        done = await self._execute(sessions.Exec(program.source, program.name, MAX_PRINTED_CHARS))
        self.printed = done.output
        return Ending(None, error=done.error) if done.error else Ending(done.final or "null")

    async def _ask_root(self) -> Ending:
        state, options = self._run.state, self._run.spec.options
        documents = self._context.manifest.documents
        # An empty cell shows that the sandbox works before the root is asked for anything.
        await self._connection.execute(sessions.Exec("", "<start>", 0), self._span)
        size_bytes, schema = (
            sum(each.size_bytes for each in documents),
            self._opened.arguments.schema,
        )
        earlier = () if self._depth else await self._rebuild()
        inputs = PromptInputs(
            earlier=earlier,
            has_out=self._run.spec.has_out and not self._depth,
            query=self._query,
            outline=await in_thread(outline, documents, self._context.read, options.masks),
            has_text=size_bytes > 0,
            is_lazy=size_bytes > MAX_WHOLE_BYTES,
            instructions=options.instructions,
            schema=None if schema is None else json.encode(schema).decode(),
            window_tokens=(await self._lookups.find(None, self._span)).tokens,
            sub_prompt_tokens=(await self._lookups.find(sessions.Window(), self._span)).tokens,
            max_turns=options.max_turns,
            functions=(*prompt_lines(self._opened), *map(tool_line, self._opened.tools)),
        )
        ending = await run_root(self, inputs)
        if ending.forced and not state.stopped_by:
            state.note_limit("max-turns")
        return ending

    async def _rebuild(self) -> tuple[EarlierTurn, ...]:
        """Runs a conversation's cells again, with the run that this one follows answering.

        This run's journal then holds all of them with their answers, so it replays by itself.
        """
        run, spans, store = self._run, self._spans, self._run.services.store
        if run.spec.follows is None:
            return ()
        client, catalog = run.account.client, Catalog(store)
        if not catalog.has(run.spec.follows):
            raise UsageError(f"run {run.spec.follows}, which this one follows, has been deleted")
        entry = catalog.find(run.spec.follows, None if client == OWNER else client)
        spec, recorded = (
            catalog.spec(entry.run),
            await in_thread(recorded_sessions, spans, entry.number),
        )
        cells = [] if spec.top_program else recorded.get("", RecordedSession()).lasting(spans)
        ran: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)  # by question
        run.earlier = await in_thread(Recording, store, entry.number, ())
        self._recorded, run.replay.is_rebuilding = recorded, True
        try:
            for cell in cells:
                query, code = (
                    spans.text(cell, "query") or spec.query,
                    spans.text(cell, "code") or "",
                )
                done = await self._run_again(cell, query)
                failure = (done.error or "").strip().rpartition("\n")[2]
                ran[query[:MAX_REMEMBERED_CHARS]].append((code, (done.output + failure).strip()))
        finally:
            self._recorded, run.earlier, run.replay.is_rebuilding = None, None, False
        self._is_earlier = self._connection.limited = False
        turns = [
            EarlierTurn(each.question, each.answer, tuple(ran.pop(each.question, ())))
            for each in reversed(run.spec.exchanges)
        ]
        return tuple(reversed(turns))

    async def _run_again(self, cell: StoredSpan, earlier_query: str | None) -> sessions.CellDone:
        if not self._depth:
            self._is_earlier = earlier_query is not None
        code, clock = (self._spans.text(cell, name) for name in ("code", "clock"))
        again = sessions.Exec(code or "", "", _EARLIER_OUTPUT_CHARS, earlier_query=earlier_query)
        return await self._execute_for_root(replace(again, clock=tuple(json.decode(clock or "[]"))))

    async def _run_recorded(self, recorded: dict[str, RecordedSession]) -> Ending:
        """Runs the cells that the root wrote, however its replies would be read today."""
        session, spans, final = recorded.get(self._path, RecordedSession()), self._spans, None
        for cell, turn in session.cells:
            await self._pass_turns(turn)
            final = (await self._run_again(cell, spans.text(cell, "query"))).final
        await self._pass_turns(math.inf)
        if (done := session.done) is None:
            action = self._run.decide(Step.TURN, self._path, self._path + END, None)
            if action is Action.DIVERGED:
                raise Diverged("the journal does not say how this session ended")
            return Ending(
                None, error=action.message if isinstance(action, Failure) else "it was cut off"
            )
        answer = spans.text(done, "answer")
        if self._run.replay.is_replay and answer not in (None, final):
            raise Diverged("the cells gave another final value").within(done.id)
        return Ending(answer, done.attributes["frlm.forced"], done.error, spans.text(done, "doubt"))

    async def _pass_turns(self, last: float) -> None:
        """Counts the recorded turns up to that one. A replay can stop after any of them."""
        run, keys = self._run, self._keys
        while keys.turns < last:
            (turn,) = run.recorded([key := keys.of_turn()])
            if turn is None or turn.name == REFUSED:
                return
            run.state.sessions[self._path].turns += 1
            await self._stop_if_due(key)

    def _still_follows(self, turn: StoredSpan, urgent: bool) -> bool:
        """Whether a resumed run has come to a recorded turn by the same replies and outputs.

        The prompt's wording is no part of that, nor are the limits that a resume is meant to raise.
        """
        if seen := turn.attributes.get("frlm.seen"):
            return bool(seen == self._seen.hexdigest())
        # Release 0.1.0 recorded no such hash.
        was_urgent = bool(_URGENT_IN_0_1.search(self._spans.text(turn, "prompt") or ""))
        is_unchanged = not self._run.replay.went_live and self._last_cell_span < turn.id
        return is_unchanged and urgent == was_urgent

    async def _take_turn(self, request: Request, urgent: bool) -> Answer | Failure:
        run, path, key = self._run, self._path, self._keys.of_turn()
        run.state.sessions[path].turns += 1
        (turn,) = run.recorded([key])
        if run.recording and turn and turn.name != REFUSED and self._still_follows(turn, urgent):
            self._last_turn_span = turn.id
            return value_of(run.recording, turn)
        # A child may have waited long for its sandbox, and a limit may have been met meanwhile.
        is_new_child = self._depth and self._keys.turns == 1
        refusal = run.state.admit_child() if is_new_child else run.state.admit_turn()
        if refusal := run.admit(Step.TURN, path, key, refusal, self._span):
            return refusal
        attributes: Attributes = {
            "frlm.place": key,
            "frlm.request": replace(request, history=request.history[1:]).digest().hex(),
            "frlm.seen": self._seen.hexdigest(),
        }
        span = run.recorder.open_call(self._span, "Run.Decode", attributes, request)
        span.set({"frlm.turn": self._keys.turns})
        span.show()
        self._last_turn_span = span.id
        # A user who asks again wants the root to try again, so its turns never come from the cache.
        record = await run.ask(request, run.routes.root, span)
        await run.journal.durable()
        return record.value

    async def _execute(self, cell: sessions.Exec) -> sessions.CellDone:
        """A cell always runs. The journal gives it the clock readings that it had before."""
        run, recording, key = self._run, self._run.recording, self._keys.of_cell(cell.code)
        (earlier,) = run.recorded([key])
        self._last_cell_span = earlier.id if earlier else math.inf
        if recording and earlier:
            cell = replace(cell, clock=tuple(json.decode(recording.payload(earlier, "clock"))))

        span = self._span.child("Env.Exec", {"frlm.file": cell.filename}, self._last_turn_span)
        span.payloads["code"] = cell.code.encode()
        if cell.earlier_query is not None:
            span.payloads["query"] = cell.earlier_query.encode()
        with span:
            try:
                done = await self._connection.execute(cell, span)
            except Diverged as error:
                raise error.within(earlier.id if earlier else None) from None
            except SandboxDied:
                self._end_rows(cell, span, sessions.CellDone(error=_LOST))
                raise
            self._end_rows(cell, span, done)
            await self._stop_if_due(key)
            if recording and earlier and not run.replay.went_live:
                # A root's cell that failed in an earlier release may work in this one.
                is_bound = run.replay.is_replay and not (cell.interactive and earlier.error)
                if is_bound and done.final != recording.text(earlier, "final"):
                    raise Diverged("the cell gave another final value").within(earlier.id)
                # What a cell prints may hold an object's address, and the root saw the old one.
                done = replace(done, output=recording.text(earlier, "output") or "")
                span.set({"frlm.repeated": True})
            texts = {"output": done.output, "error": done.error, "final": done.final}
            span.payloads.update({name: text.encode() for name, text in texts.items() if text})
            span.payloads["clock"] = json.encode(done.clock)
            span.set({"frlm.place": key})
            span.end(done.error and done.error.strip().rpartition("\n")[2][:200])
        self._gaps = done.gaps
        if not self._is_earlier:
            run.state.sources.update(dict.fromkeys(map(self._as_parent_sees, done.sources)))
        return done

    def _end_rows(self, cell: sessions.Exec, span: Span, done: sessions.CellDone) -> None:
        if cell.interactive and not self._depth:
            failed, gave_final = done.error is not None, done.final is not None
            self._run.rows.end_cell(span, failed=failed, gave_final=gave_final)

    def _as_parent_sees(self, source: Source) -> Source:
        return self._origins[source.file].of(source) if source.file in self._origins else source

    async def _stop_if_due(self, key: str = "") -> None:
        """A replay that has come to its breakpoint in this session goes no further."""
        replay = self._run.replay
        if replay.reaches(key) or replay.is_due(self._path):
            replay.mode, self._keys.rewound = Mode.PROMPT, True
            await self._run.prompt.hold(partial(self._connection.execute, span=self._span))

    # Its workspace.

    async def _open_workspace(self) -> None:
        run = self._run
        if self._first_files is None:
            return
        self._lookups.workspace = workspace = Workspace(
            run,
            self._first_files,
            lambda: run.services.hosts.workspace(beside=self._sandbox),
            self._nursery,
        )
        if not (self._depth or run.recording):
            await workspace.open()  # so that a machine which cannot says so before a model is paid

    def _save_patch(self) -> None:
        """A child's is saved only if the child changed something."""
        workspace, first = self._lookups.workspace, self._first_files
        if not (workspace and first) or (self._is_earlier and self._depth):
            return
        name, patch = patch_name(self._path), workspace.files.patch
        if patch and patch != first.patch and (why := self._lookups.save(name, patch, self._span)):
            self._gaps += (Gap(f"the file {name}", why),)

    # Its sandbox and its children.

    async def _keep_sandbox(self, task_status: trio.TaskStatus[None]) -> None:
        self._discard, self._discarded = trio.Event(), trio.Event()
        async with self._connect() as self._connection:
            task_status.started()
            await self._discard.wait()
        self._discarded.set()

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[SandboxConnection]:
        run, options = self._run, self._run.spec.options
        hosted = run.is_hosted
        if hosted:
            # Another machine has none of this one's files, so it asks for what it needs.
            documents = tuple(replace(each, path=None) for each in self._context.manifest.documents)
        else:
            documents = await in_thread(self._context.direct)
        readable = [document.path for document in documents if document.path]
        depths_below = options.max_depth - self._depth

        @asynccontextmanager
        async def open_sandbox(span: Span, gives_way: bool = True) -> AsyncIterator[HostedSandbox]:
            request = SandboxRequest(self._depth, depths_below, gives_way=gives_way)
            async with run.services.hosts.sandbox(
                request, span, readable, options.cell_timeout, invited=hosted, masks=options.masks
            ) as sandbox:
                if hosted:
                    host = sandbox.worker
                    run.account.readers[Reader(host.name, host.operator, sandbox.service)] = None
                yield sandbox

        async with (
            AsyncExitStack() as cleanup,
            open_sandbox(self._span, run.is_throwaway) as sandbox,
            background() as children,
        ):
            self._sandbox = sandbox
            # Siblings that ask the same question are each to draw their own numbers.
            path_hash = hashlib.sha256(self._path.encode()).digest()
            seed = options.seed ^ (int.from_bytes(path_hash[:4]) if self._depth else 0)
            self._opened = sessions.Open(
                query=self._query,
                documents=documents,
                seed=seed,
                cell_timeout_s=options.cell_timeout,
                may_recurse=depths_below > 0,
                journalled=run.recording is not None,
                quorum=options.quorum,
                # The schema is for the run's own answer.
                arguments=replace(run.spec.arguments, schema=None)
                if self._depth
                else run.spec.arguments,
                may_emit=not self._depth,
                tools=tuple(each for each in run.spec.tools if each.name != CHECK_ANSWER),
                modules=run.spec.program.modules if run.spec.program and not self._depth else {},
                saves_written=self._by_root and not self._depth,
                may_show=bool(self._context.manifest.pictures),
                has_workspace=self._first_files is not None,
            )
            sandbox.post(self._opened)
            ahead = None
            if run.early_calls:
                from frlm_conductor.runs.ahead.look_ahead import LookAhead

                about = run, self._path, self._context, self._opened
                ahead = LookAhead(*about, open_sandbox, self._try_child, children, cleanup)
            connection = SandboxConnection(
                run, sandbox, self._keys, self._lookups, self._run_child, children, ahead
            )
            try:
                yield connection
            finally:
                connection.close()

    async def _try_child(
        self, run: RunParts, texts: Store, asked: sessions.Recurse, path: str, parent: Span
    ) -> None:
        """Runs a child that this session is expected to start, as a part of another `run`."""
        twin = Session(run, self._path, self._query, self._context, texts, parent)
        twin._origins = self._origins
        await twin._run_child(asked, path, parent, self._first_files)

    async def _run_child(
        self, asked: sessions.Recurse, path: str, parent: Span, files: Files | None
    ) -> str | Failure:
        run, context, depth = self._run, self._context, self._depth + 1
        if depth > run.spec.options.max_depth:
            return Failure(Kind.CHILD, f"the run is at --max-depth {run.spec.options.max_depth}")
        action = run.decide(Step.CHILD, self._path, path, *run.recorded([path]))
        if action is Action.BREAK:
            return sessions.CHECKPOINT
        if action is Action.LIVE and not run.replay.is_replay:
            action = (
                run.admit(Step.CHILD, self._path, path, run.state.admit_child(), parent) or action
            )
        if isinstance(action, Failure):
            return action
        async with Pin(self._texts) as pin:
            if asked.parts is not None:
                blobs = Blobs(self._texts)
                manifest = await in_thread(from_texts, asked.parts, blobs)
                context = Context(manifest, self._texts)
            span = parent.child(
                "Run.Init", {"frlm.depth": depth, "frlm.path": path, "frlm.place": path}
            )
            span.payloads.update(query=asked.prompt.encode(), manifest=encode(context.manifest))
            with span:
                await run.journal.durable()
                pin.release()  # the journal now names the child's texts
                child = Session(run, path, asked.prompt, context, self._texts, span)
                child._recorded, child._origins = self._recorded, self._origins
                child._is_earlier, child._first_files = self._is_earlier, files
                if asked.parts is not None:
                    child._origins = await in_thread(
                        origins, asked.parts, context.manifest, self._context, self._origins
                    )
                ending = await child.answer(None)
                record_ending(span, ending)
        await run.journal.durable()
        if ending.final is None:
            return Failure(Kind.CHILD, f"the child run gave no answer: {ending.error}")
        return ending.final


def record_ending(session: Span, ending: Ending) -> None:
    done = session.child("Run.Done", {"frlm.forced": ending.forced})
    if ending.final is not None:
        done.payloads["answer"] = ending.final.encode()
    if ending.doubt:
        done.payloads["doubt"] = ending.doubt.encode()
    done.end(ending.error)
