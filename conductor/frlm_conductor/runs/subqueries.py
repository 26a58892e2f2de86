"""One session's sub-queries: each has a place in the journal, and is durable before it is seen."""

from dataclasses import dataclass
from functools import partial

from msgspec import structs

from frlm_conductor.nodes.hosts import HostedSandbox, SandboxDied
from frlm_conductor.runs.call_spans import open_span
from frlm_conductor.runs.caller import Call
from frlm_conductor.runs.earlier import POLICY, policy_hash, with_earlier_answers
from frlm_conductor.runs.places import Places
from frlm_conductor.runs.retractions import Retractions
from frlm_conductor.runs.shared import Shared
from frlm_protocol import sessions
from frlm_protocol.calls import MAX_PROMPT_BYTES, Failure, Kind
from frlm_protocol.checks import Policy
from frlm_traces.tracing import Span

_MAX_OPEN_BATCHES = 4096
_RESULTS_FRAME_CHARS = 2**20


@dataclass(slots=True)
class _Placed:
    digest: bytes
    place: str
    occurrence: int = 0
    again: bool = False  # its first answer was retracted


@dataclass
class _Batch:
    span: Span
    unsent: int


class SubQueries:
    def __init__(self, shared: Shared, places: Places, sandbox: HostedSandbox) -> None:
        self.limited = False  # a limit has refused one of them
        self._shared = shared
        self._places = places
        self._portion = shared.tally.portions[places.path]
        self._sandbox = sandbox
        self._open: dict[int, Call] = {}
        self._batches: dict[int | None, _Batch] = {}
        self._held = 0
        self._group: tuple[int, list[sessions.Result]] = (-1, [])
        self._retractions = Retractions(shared, sandbox)

    def expect(self, held: int) -> None:
        self._shared.tally.asked += held - self._held
        self._held = held

    async def confirm(self, calls: list[sessions.Call]) -> None:
        """Halts the run if these calls and the rest of their batch need a yes, and get none."""
        shared, tally = self._shared, self._shared.tally
        if shared.halted or shared.options.confirm_above is None:
            return
        until = tally.asked + sum(call.batch not in self._batches for call in calls)
        policy = shared.policy(calls[0].policy) if calls else None
        votes = policy.agree[0] if policy and policy.agree and policy.tier == "redundant" else 1
        votes += bool(policy and policy.tier == "attested")
        sample = [call.request for call in calls]
        if not await shared.confirmation.allows(sample, until - tally.done, until, votes):
            shared.halt("confirm-above")

    def submit(self, calls: list[sessions.Call], cell: Span) -> None:
        """Each is answered by the journal, or refused, or else goes to the caller."""
        shared, recording = self._shared, self._shared.recording
        if len(self._open) > 2 * sessions.MAX_OPEN_CALLS:
            raise SandboxDied("the sandbox was ended: it had too many calls open")
        placed = [self._place(call) for call in calls]
        places = [each.place for each in placed]
        recorded = recording.at(places) if recording else [None] * len(calls)
        live, at_once = [], []
        for asked, where, earlier in zip(calls, placed, recorded, strict=True):
            if shared.checkpoint.reached(where.place):
                order = earlier.attributes["frlm.order"] if earlier else shared.next_order()
                at_once.append(self._result(asked.id, order, sessions.CHECKPOINT))
            elif recording and earlier and not where.again:
                figures, value = earlier.attributes, recording.value(earlier)
                self._retractions.note(asked.id, where.place, figures.get("frlm.unchecked"))
                worker = figures.get("frlm.worker.name")
                at_once.append(self._result(asked.id, figures["frlm.order"], value, worker))
            elif refusal := (
                _malformed(asked) or shared.routes.refusal(asked.venue) or shared.admit_call()
            ):
                at_once.append(self._result(asked.id, shared.next_order(), refusal))
            else:
                live.append(self._open_call(asked, where, cell))
        self._send(at_once)
        if shared.earlier:
            live = with_earlier_answers(
                shared.earlier, live, shared.services.reputations.is_quarantined
            )
        shared.caller.start(live)

    def cancel(self, call_id: int) -> None:
        if call := self._open.get(call_id):
            self._shared.caller.cancel(call)

    def start_batch(self, batch: sessions.BatchStarted, cell: Span) -> None:
        if len(self._batches) >= _MAX_OPEN_BATCHES or batch.id in self._batches:
            raise SandboxDied("the sandbox was ended: it had too many batches open")
        span = cell.child("SubQuery.Collect", {"frlm.size": batch.size})
        span.show()
        self._batches[batch.id] = _Batch(span, batch.size)
        self._shared.tally.asked += batch.size

    def end_batch(self, batch_id: int | None) -> None:
        if batch := self._batches.pop(batch_id, None):
            self._shared.tally.asked -= batch.unsent
            batch.span.end()

    def parent_of(self, batch_id: int | None, cell: Span) -> Span:
        batch = self._batches.get(batch_id)
        return batch.span if batch else cell

    def close(self) -> None:
        self.expect(0)
        self._retractions.close()
        for call_id in list(self._open):
            self.cancel(call_id)
        for batch_id in list(self._batches):
            self.end_batch(batch_id)

    def _place(self, asked: sessions.Call) -> _Placed:
        """Counts it, too."""
        tally, digest = self._shared.tally, asked.request.digest()
        if place := self._retractions.take_place(asked):
            tally.done -= 1
            self._portion.done -= 1
            tally.admitted -= 1
            return _Placed(digest, place, again=True)
        if asked.batch in self._batches:
            self._batches[asked.batch].unsent -= 1
        else:
            tally.asked += 1
        return _Placed(digest, *self._places.of_call(asked, digest))

    def _open_call(self, asked: sessions.Call, where: _Placed, cell: Span) -> Call:
        shared, request = self._shared, asked.request
        span = open_span(self.parent_of(asked.batch, cell), where.place, asked)
        route = shared.routes.workers(request.model, (asked.venue,) if asked.venue else ())
        # Asking again at a temperature above 0 is asking for another sample.
        fresh = shared.options.no_cache or where.again or (where.occurrence and request.temperature)
        done = partial(self._done, asked.id, where.place)
        call = Call(request, where.digest, route, span, done, shareable=not fresh)
        call.policy, call.informed = shared.policy(asked.policy), asked.informed
        if asked.claimed is not None:
            call.claimed, call.shareable = asked.claimed, False
            call.policy = shared.policy(_for_verify(asked.policy or Policy()))
        if call.policy:
            span.set({POLICY: policy_hash(call.policy)})
        self._open[asked.id] = call
        return call

    def _done(self, call_id: int, place: str, call: Call, value: str | Failure) -> None:
        self._open.pop(call_id, None)
        self._retractions.note(call_id, place, call.unchecked)
        shared, journal = self._shared, self._shared.journal
        shared.tally.cached += call.cached
        self._portion.cancelled += isinstance(value, Failure) and value.kind is Kind.CANCELLED
        order = shared.next_order()
        call.span.set({"frlm.order": order})
        if self._group[0] != journal.group:
            self._group = (journal.group, [])
            journal.when_durable(partial(self._send, self._group[1]))
        self._group[1].append(self._result(call_id, order, value, call.worker))

    def _result(
        self, call_id: int, order: int, value: str | Failure, worker: str | None = None
    ) -> sessions.Result:
        tally = self._shared.tally
        tally.done += 1
        self._portion.done += 1
        if isinstance(value, Failure):
            failed = value.kind not in (Kind.CANCELLED, Kind.DIVERGED, Kind.NO_WORKER)
            tally.failed += failed
            self._portion.failed += failed
            self.limited |= value.kind is Kind.LIMIT
        return sessions.Result(call_id, order, value, worker)

    def _send(self, results: list[sessions.Result]) -> None:
        start = size = 0
        for end, result in enumerate(results, 1):
            value = result.value
            size += len(value if isinstance(value, str) else value.message)
            if size >= _RESULTS_FRAME_CHARS or end == len(results):
                self._sandbox.post(sessions.Results(results[start:end]))
                start, size = end, 0


def _for_verify(policy: Policy) -> Policy:
    """`verify` makes the checks that it is asked for, whatever the run's tier."""
    return policy if policy.tier or policy.agree else structs.replace(policy, tier="best-effort")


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
