"""The conversation with one sandbox: run a cell, and serve what it asks for until it is done."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

import trio
from msgspec import Struct

from frlm_conductor.nodes.hosts import HostedSandbox, SandboxDied
from frlm_conductor.runs.calls import CANCELLED, Record, Unchecked
from frlm_conductor.runs.executor import TracedCall
from frlm_conductor.runs.lookups import Lookups
from frlm_conductor.runs.parts import RunParts
from frlm_conductor.runs.recorded import value_of
from frlm_conductor.runs.replay import Action, Diverged, JournalKeys, Step
from frlm_conductor.runs.state import Answer
from frlm_conductor.runs.workspace import Files
from frlm_protocol import sessions
from frlm_protocol.calls import Failure, Kind
from frlm_traces.spans import StoredSpan
from frlm_traces.tracing import Span

if TYPE_CHECKING:
    from frlm_conductor.runs.ahead.look_ahead import LookAhead

_MAX_OPEN_CHILDREN = 256
_MAX_OPEN_BATCHES = 4096
# A large `Submit` is taken in slices, so that heartbeats and other runs get their turn.
_SLICE_CALLS = 64
_RESULTS_FRAME_CHARS = 2**20
_DIVERGED = Failure(Kind.DIVERGED, "the journal has no answer to this sub-query")
_NOT_ASKED = Failure(Kind.LIMIT, "the earlier run ended without an answer to this")

RunChild = Callable[[sessions.Recurse, str, Span, Files | None], Awaitable[str | Failure]]


class _Batch(Struct):
    span: Span
    unsent: int
    of_children: bool = False  # its items are child runs, and so no sub-queries


class SandboxConnection:
    def __init__(
        self,
        run: RunParts,
        sandbox: HostedSandbox,
        keys: JournalKeys,
        lookups: Lookups,
        run_child: RunChild,
        nursery: trio.Nursery,
        ahead: "LookAhead | None",
    ) -> None:
        self.limited = False  # a limit has refused one of its sub-queries or children
        self._run = run
        self._sandbox = sandbox
        self._keys = keys
        self._lookups = lookups
        self._run_child = run_child
        self._nursery = nursery
        self._ahead = ahead
        self._alone_since: float | None = None  # when its one open call or child was started
        self._calls: dict[int, TracedCall] = {}
        self._children: dict[int, trio.CancelScope] = {}
        self._batches: dict[int | None, _Batch] = {}
        self._held = 0  # calls that the sandbox has yet to send
        self._commit_group: tuple[int, list[sessions.Result]] = (-1, [])
        self._unchecked = Unchecked(run.pool, self._retract)
        if not run.replay.is_replay:
            run.executor.calls.sandboxes.add(self._unchecked)

    async def execute(self, cell: sessions.Exec, span: Span) -> sessions.CellDone:
        """Raises SandboxDied, SandboxError or Diverged."""
        if not self._ahead:
            return await self._serve(cell, span)
        done = None
        self._ahead.start_cell(cell, span)
        try:
            return (done := await self._serve(cell, span))
        finally:
            self._ahead.end_cell(done)

    async def _serve(self, cell: sessions.Exec, span: Span) -> sessions.CellDone:
        self._sandbox.post(cell)
        while True:
            match message := await self._sandbox.receive():
                case sessions.Submit(calls, held):
                    self._expect(held)
                    await self._confirm(calls)
                    for start in range(0, len(calls), _SLICE_CALLS):
                        self._submit(calls[start : start + _SLICE_CALLS], span)
                        await trio.lowlevel.checkpoint()
                case sessions.Cancel(ids):
                    self._cancel(ids)
                case sessions.BatchStarted():
                    self._start_batch(message, span)
                case sessions.BatchEnded(batch):
                    self._end_batch(batch)
                case sessions.Recurse():
                    self._start_child(message, span)
                case sessions.Lookup():
                    found = await self._lookups.answer(message, self._keys, span)
                    self._sandbox.post(found)
                    if self._ahead:
                        self._ahead.found(message.what, found)
                case sessions.Buffer(key, preview):
                    note = span.child("Env.SetContext", {})
                    note.payloads.update(key=key.encode(), value=preview.encode())
                    note.end()
                case sessions.Emit(row, orders):
                    self._run.rows.add(row, orders, span)
                case sessions.Diverged(why):
                    raise Diverged(why)
                case sessions.CellDone():
                    return message

    def close(self) -> None:
        self._expect(0)
        self._run.executor.calls.sandboxes.discard(self._unchecked)
        # The last first, or a call that follows an identical one would take its place.
        self._cancel(list(reversed(self._calls)))
        for batch_id in list(self._batches):
            self._end_batch(batch_id)

    # Sub-queries.

    def _submit(self, calls: list[sessions.Call], cell: Span) -> None:
        """Each is answered by the journal, or refused, or else started."""
        run = self._run
        if len(self._calls) > 2 * sessions.MAX_OPEN_CALLS:
            raise SandboxDied("the sandbox was ended: it had too many calls open")
        digests = [asked.request.digest() for asked in calls]
        keys = list(map(self._count, calls, digests))
        is_foreseen = self._ahead is None or all([*map(self._ahead.asked, keys)])
        live, at_once = [], []
        for asked, digest, key, span in zip(calls, digests, keys, run.recorded(keys), strict=True):
            span = span if asked.replaces is None else None
            if value := self._answer_at_once(asked, key, span, cell):
                order = span and span.attributes.get("frlm.order")
                at_once.append(self._result(asked.id, key, order or run.state.next_order(), value))
            else:
                live.append(self._open_call(asked, digest, key, cell))
        self._send(at_once)
        run.start(live)
        if live:
            self._note_start(keys[0], is_foreseen=is_foreseen)

    def _note_start(self, key: str, *, is_foreseen: bool) -> None:
        is_alone = len(self._calls) + len(self._children) == 1
        self._alone_since = trio.current_time() if is_alone else None
        if self._ahead and is_alone and not is_foreseen:
            self._ahead.waits_for(key)

    def _note_end(self, since: float) -> None:
        self._alone_since = None
        if not self._run.caller.open_calls:
            self._run.state.waited_for_one(trio.current_time() - since)

    def _count(self, asked: sessions.Call, digest: bytes) -> str:
        """Adds the call to the run's counts, and gives its journal key."""
        state = self._run.state
        if asked.replaces is not None and asked.replaces in self._unchecked.retracted:
            # It takes the place of the first, and so does its answer.
            provenance, key = self._unchecked.retracted.pop(asked.replaces)
            state.retracted(self._keys.path, provenance)
            return key
        if asked.batch in self._batches:
            self._batches[asked.batch].unsent -= 1
        else:
            state.asked += 1
        return self._keys.of_sub_query(asked, digest)

    def _answer_at_once(
        self, asked: sessions.Call, key: str, span: StoredSpan | None, cell: Span
    ) -> Answer | Failure | None:
        run, path = self._run, self._keys.path
        action = run.decide(Step.SUB_QUERY, path, key, span)
        if action is Action.BREAK:
            return sessions.CHECKPOINT
        if action is Action.RECORDED and run.recording and span:
            return value_of(run.recording, span)
        if refusal := run.refusal(asked):
            return refusal
        if action is Action.LIVE and run.replay.is_rebuilding and run.earlier:
            # It asks nothing again. What had an answer gets that from `RunParts.start`.
            (before,) = run.earlier.at([key])
            if before and "error.type" not in before.attributes:
                return None
            failure = value_of(run.earlier, before) if before else _NOT_ASKED
            assert isinstance(failure, Failure)
            return run.admit(Step.SUB_QUERY, path, key, failure, cell)
        if action is Action.LIVE:
            return run.admit(Step.SUB_QUERY, path, key, run.state.admit_call(), cell)
        return action if isinstance(action, Failure) else _DIVERGED

    def _open_call(self, asked: sessions.Call, digest: bytes, key: str, cell: Span) -> TracedCall:
        run, request = self._run, asked.request
        route, policy, shareable = run.terms(asked)
        span = run.recorder.open_sub_query(self._parent(asked.batch, cell), key, asked, policy)
        on_end = partial(self._ended, asked.id, key)
        call = run.new_call(request, digest, route, span, on_end, policy, shareable=shareable)
        call.claimed, call.informed = asked.claimed, asked.informed
        self._calls[asked.id] = call
        return call

    def _ended(self, call_id: int, key: str, call: TracedCall, record: Record) -> None:
        """The result goes to the sandbox once the commit that holds it is on disk."""
        self._calls.pop(call_id, None)
        if self._alone_since is not None:
            self._note_end(self._alone_since)
        journal, order = self._run.journal, self._run.state.next_order()
        call.span.figures["frlm.order"] = order
        if self._commit_group[0] != journal.group:
            self._commit_group = (journal.group, [])
            journal.when_durable(partial(self._send, self._commit_group[1]))
        self._commit_group[1].append(self._result(call_id, key, order, record.value))

    def _result(
        self, call_id: int, key: str, order: int, value: Answer | Failure
    ) -> sessions.Result:
        self._run.state.finished(self._keys.path, value)
        result = self._for_sandbox(call_id, key, order, value)
        if self._ahead:
            self._ahead.answered(key, result)
        return result

    def _for_sandbox(
        self, call_id: int, key: str, order: int, value: Answer | Failure
    ) -> sessions.Result:
        if isinstance(value, Failure):
            self.limited |= value.kind is Kind.LIMIT
            return sessions.Result(call_id, order, value)
        if value.provenance.rests_on:
            self._unchecked.note(call_id, key, value.provenance)
        worker = value.provenance.worker
        return sessions.Result(call_id, order, value.text, worker, value.confidence)

    def _send(self, results: list[sessions.Result]) -> None:
        start = size = 0
        for end, result in enumerate(results, 1):
            value = result.value
            size += len(value if isinstance(value, str) else value.message)
            if size >= _RESULTS_FRAME_CHARS or end == len(results):
                self._sandbox.post(sessions.Results(results[start:end]))
                start, size = end, 0

    def _retract(self, ids: list[int]) -> None:
        # Some of these results are still on their way to the disk, and must get there first.
        self._run.journal.when_durable(partial(self._sandbox.post, sessions.Retract(ids)))

    def _cancel(self, ids: list[int]) -> None:
        for each in ids:
            if each in self._calls:
                self._run.executor.cancel(self._calls[each])
            if each in self._children:
                self._children[each].cancel()

    def _expect(self, held: int) -> None:
        self._run.state.asked += held - self._held
        self._held = held

    async def _confirm(self, calls: list[sessions.Call]) -> None:
        run = self._run
        is_free = run.replay.is_replay or run.replay.is_rebuilding
        if calls and run.spec.options.confirm_above is not None and not is_free:
            until = run.state.asked + sum(call.batch not in self._batches for call in calls)
            await run.confirm([call.request for call in calls], run.policy(calls[0].policy), until)

    # Batches and child runs.

    def _start_batch(self, batch: sessions.BatchStarted, cell: Span) -> None:
        if len(self._batches) >= _MAX_OPEN_BATCHES or batch.id in self._batches:
            raise SandboxDied("the sandbox was ended: it had too many batches open")
        span = cell.child("SubQuery.Collect", {"frlm.size": batch.size})
        span.show()
        self._batches[batch.id] = _Batch(span, batch.size)
        self._run.state.asked += batch.size

    def _end_batch(self, batch_id: int | None) -> None:
        if batch := self._batches.pop(batch_id, None):
            self._run.state.asked -= batch.unsent
            if not batch.of_children:
                self._run.state.sessions[self._keys.path].unsent += batch.unsent
            batch.span.end()

    def _parent(self, batch_id: int | None, cell: Span) -> Span:
        batch = self._batches.get(batch_id)
        return batch.span if batch else cell

    def _start_child(self, asked: sessions.Recurse, cell: Span) -> None:
        if len(self._children) >= _MAX_OPEN_CHILDREN or asked.id in self._children:
            raise SandboxDied("the sandbox was ended: it had too many child runs open")
        if self._nursery.cancel_scope.cancel_called:
            return  # the session is ending, and its nursery may have closed
        self._children[asked.id] = trio.CancelScope()
        if asked.batch in self._batches:
            self._batches[asked.batch].of_children = True
        # The child takes its key and its files now, since trio starts tasks in no set order.
        key, parent = self._keys.of_child(asked), self._parent(asked.batch, cell)
        files = workspace.files if (workspace := self._lookups.workspace) else None
        self._nursery.start_soon(self._await_child, asked, key, parent, files)
        self._note_start(key, is_foreseen=self._ahead is None or self._ahead.asked(key))

    async def _await_child(
        self, asked: sessions.Recurse, key: str, parent: Span, files: Files | None
    ) -> None:
        value: str | Failure = CANCELLED
        with self._children[asked.id]:
            value = await self._run_child(asked, key, parent, files)
        del self._children[asked.id]
        if (batch := self._batches.get(asked.batch)) and batch.unsent:
            batch.unsent -= 1  # it is no longer a call to come
            self._run.state.asked -= 1
        self.limited |= isinstance(value, Failure) and value.kind is Kind.LIMIT
        self._send([result := sessions.Result(asked.id, self._run.state.next_order(), value)])
        if self._alone_since is not None:
            self._note_end(self._alone_since)
        if self._ahead:
            self._ahead.answered(key, result)
