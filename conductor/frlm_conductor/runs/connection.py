"""The conversation with one sandbox: run a cell, and serve what it asks for until it is done."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import trio
from msgspec.structs import replace

from frlm_conductor.nodes.hosts import HostedSandbox, SandboxDied
from frlm_conductor.runs.calls import CANCELLED, Record, Unchecked
from frlm_conductor.runs.executor import TracedCall
from frlm_conductor.runs.lookups import Lookups
from frlm_conductor.runs.parts import RunParts
from frlm_conductor.runs.recorded import value_of
from frlm_conductor.runs.replay import Action, Diverged, JournalKeys, Step
from frlm_conductor.runs.state import Answer
from frlm_protocol import sessions
from frlm_protocol.calls import MAX_PROMPT_BYTES, Failure, Kind
from frlm_protocol.checks import Policy
from frlm_traces.spans import StoredSpan
from frlm_traces.tracing import Span

_MAX_OPEN_CHILDREN = 256
_MAX_OPEN_BATCHES = 4096
# A large `Submit` is taken in slices, so that heartbeats and other runs get their turn.
_SLICE_CALLS = 64
_RESULTS_FRAME_CHARS = 2**20
_DIVERGED = Failure(Kind.DIVERGED, "the journal has no answer to this sub-query")
_NOT_ASKED = Failure(Kind.LIMIT, "the earlier run ended without an answer to this")

RunChild = Callable[[sessions.Recurse, str, Span], Awaitable[str | Failure]]


@dataclass
class _Batch:
    span: Span
    unsent: int


class SandboxConnection:
    def __init__(
        self,
        run: RunParts,
        sandbox: HostedSandbox,
        keys: JournalKeys,
        lookups: Lookups,
        run_child: RunChild,
        nursery: trio.Nursery,
    ) -> None:
        self.limited = False  # a limit has refused one of its sub-queries or children
        self._run = run
        self._sandbox = sandbox
        self._keys = keys
        self._lookups = lookups
        self._run_child = run_child
        self._nursery = nursery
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
                    self._sandbox.post(await self._lookups.answer(message, self._keys, span))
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
        if refusal := _malformed(asked) or run.routes.refusal(asked.venue):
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
        if asked.claimed is None:
            policy = run.policy(asked.policy)
        else:
            policy = run.policy(_for_verify(asked.policy), is_verdict=True)
        span = run.recorder.open_sub_query(self._parent(asked.batch, cell), key, asked, policy)
        route = run.routes.workers(request.model, (asked.venue,) if asked.venue else ())
        # To ask at a temperature above 0 is to ask for a new sample.
        fresh = run.spec.options.no_cache or request.temperature or asked.replaces is not None
        shareable = not fresh and asked.claimed is None
        on_end = partial(self._ended, asked.id, key)
        call = run.new_call(request, digest, route, span, on_end, policy, shareable=shareable)
        call.claimed, call.informed = asked.claimed, asked.informed
        self._calls[asked.id] = call
        return call

    def _ended(self, call_id: int, key: str, call: TracedCall, record: Record) -> None:
        """The result goes to the sandbox once the commit that holds it is on disk."""
        self._calls.pop(call_id, None)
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
        if isinstance(value, Failure):
            self.limited |= value.kind is Kind.LIMIT
            return sessions.Result(call_id, order, value)
        if value.provenance.rests_on:
            self._unchecked.note(call_id, key, value.provenance)
        return sessions.Result(call_id, order, value.text, value.provenance.worker)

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
        # The child takes its key now, since trio starts tasks in no set order.
        key, parent = self._keys.of_child(asked), self._parent(asked.batch, cell)
        self._nursery.start_soon(self._await_child, asked, key, parent)

    async def _await_child(self, asked: sessions.Recurse, key: str, parent: Span) -> None:
        value: str | Failure = CANCELLED
        with self._children[asked.id]:
            value = await self._run_child(asked, key, parent)
        del self._children[asked.id]
        self.limited |= isinstance(value, Failure) and value.kind is Kind.LIMIT
        self._send([sessions.Result(asked.id, self._run.state.next_order(), value)])


def _for_verify(policy: Policy | None) -> Policy:
    """`verify` makes the checks that it is asked for, whatever the run's tier."""
    policy = policy or Policy()
    return policy if policy.tier or policy.agree else replace(policy, tier="best-effort")


def _malformed(call: sessions.Call) -> Failure | None:
    """The runtime sends no such request, but a program can write to the runtime's socket."""
    request, agree = call.request, call.policy and call.policy.agree
    if agree and not agree[1] / 2 < agree[0] <= agree[1]:
        return Failure(Kind.REFUSED, "N of M must be more than half, and at most all")
    if request.history:
        return Failure(Kind.REFUSED, "a sub-query has no history")
    if len(request.prompt) + len(request.fragment or "") > MAX_PROMPT_BYTES:
        return Failure(Kind.TOO_LONG, f"a prompt is at most {MAX_PROMPT_BYTES:,} bytes")
    return None
