"""One session's sub-queries: each has a place in the journal, and is durable before it is seen."""

import hashlib
from collections import Counter, OrderedDict
from dataclasses import dataclass
from functools import partial

from msgspec import json, structs

from frlm_conductor.nodes.hosts import HostedSandbox, SandboxDied
from frlm_conductor.runs.caller import Call
from frlm_conductor.runs.earlier import POLICY, policy_hash, with_earlier_answers
from frlm_conductor.runs.shared import Shared
from frlm_protocol import sessions
from frlm_protocol.calls import MAX_PROMPT_BYTES, Failure, Kind, Request
from frlm_protocol.checks import Policy
from frlm_protocol.codec import encode
from frlm_traces.tracing import Span

_PLACE_BYTES = 12
_MAX_OPEN_BATCHES = 4096
# Older unchecked results cannot be taken back from the sandbox, and are reported as suspect.
MAX_RETRACTABLE = 100_000
_RESULTS_FRAME_CHARS = 2**20


class Places:
    """A call's place is its session's path, its request's hash, and which such request it is."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.rewound = False  # at a replay's prompt, each call is taken for the first of its kind
        self._seen: Counter[bytes] = Counter()

    def next(self, digest: bytes) -> tuple[str, int]:
        short = digest[:_PLACE_BYTES]
        occurrence = 0 if self.rewound else self._seen[short]
        self._seen[short] += 1
        return f"{self.path}/{short.hex()}.{occurrence}", occurrence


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
        # Both by call id: the operator whose word the answer rests on, and the call's place.
        self._unchecked: OrderedDict[int, tuple[str, str]] = OrderedDict()
        self._retracted: dict[int | None, tuple[str, str]] = {}
        shared.services.on_conviction.append(self._retract)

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
        shared, recording = self._shared, self._shared.recording
        if len(self._open) > 2 * sessions.MAX_OPEN_CALLS:
            raise SandboxDied("the sandbox was ended: it had too many calls open")
        digests = [call.request.digest() for call in calls]
        places = [self._place(call, digest) for call, digest in zip(calls, digests, strict=True)]
        recorded = recording.at([place for place, _ in places]) if recording else []
        live, at_once = [], []
        for index, asked in enumerate(calls):
            request, (place, occurrence) = asked.request, places[index]
            again = self._retracted.pop(asked.replaces, None)
            if again:
                shared.unchecked[again[0]] -= 1
                shared.tally.done -= 1
                self._portion.done -= 1
                shared.tally.admitted -= 1
            elif asked.batch in self._batches:
                self._batches[asked.batch].unsent -= 1
            else:
                shared.tally.asked += 1
            if shared.checkpoint.reached(place):
                stop = recorded[index]
                order = stop.attributes["frlm.order"] if stop else shared.next_order()
                at_once.append(self._result(asked.id, order, sessions.CHECKPOINT))
            elif recording and (earlier := recorded[index]) and not again:
                self._rest_on(earlier.attributes.get("frlm.unchecked"), asked.id, place)
                order, value = earlier.attributes["frlm.order"], recording.value(earlier)
                worker = earlier.attributes.get("frlm.worker.name")
                at_once.append(self._result(asked.id, order, value, worker))
            elif refusal := (
                _malformed(asked) or shared.routes.refusal(asked.venue) or shared.admit_call()
            ):
                at_once.append(self._result(asked.id, shared.next_order(), refusal))
            else:
                span = _open_span(self.parent_of(asked.batch, cell), place, asked)
                done = partial(self._done, asked.id, place)
                route = shared.routes.workers(request.model, (asked.venue,) if asked.venue else ())
                # Asking again at a temperature above 0 is asking for another sample.
                fresh = shared.options.no_cache or again or (occurrence and request.temperature)
                call = Call(request, digests[index], route, span, done, shareable=not fresh)
                call.policy, call.informed = shared.policy(asked.policy), asked.informed
                if asked.claimed is not None:
                    call.claimed, call.shareable = asked.claimed, False
                    call.policy = shared.policy(_for_verify(asked.policy or Policy()))
                if call.policy:
                    span.set({POLICY: policy_hash(call.policy)})
                self._open[asked.id] = call
                live.append(call)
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
        self._shared.services.on_conviction.remove(self._retract)
        for call_id in list(self._open):
            self.cancel(call_id)
        for batch_id in list(self._batches):
            self.end_batch(batch_id)

    def _place(self, call: sessions.Call, digest: bytes) -> tuple[str, int]:
        """A call that is asked again takes the place of the first, and so does its answer."""
        if call.replaces in self._retracted:
            return self._retracted[call.replaces][1], 0
        if call.claimed is not None:
            digest = hashlib.sha256(encode([digest, call.claimed, call.policy])).digest()
        if call.venue:
            digest = hashlib.sha256(encode([digest, call.venue])).digest()
        return self._places.next(digest)

    def _rest_on(self, operator: str | None, call_id: int, place: str) -> None:
        if operator:
            self._shared.unchecked[operator] += 1
            self._unchecked[call_id] = operator, place
            if len(self._unchecked) > MAX_RETRACTABLE:
                self._unchecked.popitem(last=False)

    def _retract(self, cheat: str) -> None:
        ids = [call_id for call_id, (operator, _) in self._unchecked.items() if operator == cheat]
        self._retracted.update({call_id: self._unchecked.pop(call_id) for call_id in ids})
        # Some of these results are still on their way to the disk, and must get there first.
        if ids:
            self._shared.journal.when_durable(partial(self._sandbox.post, sessions.Retract(ids)))

    def _done(self, call_id: int, place: str, call: Call, value: str | Failure) -> None:
        self._open.pop(call_id, None)
        self._rest_on(call.unchecked, call_id, place)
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


def _open_span(parent: Span, place: str, call: sessions.Call) -> Span:
    request = call.request
    attributes = {
        "frlm.place": place,
        "frlm.fragment": call.fragment_id,
        "frlm.request.venue": call.venue,
        "gen_ai.request.model": request.model,
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.request.temperature": request.temperature,
        "frlm.bid_msats": request.bid_msats,
    }
    span = parent.child(
        "SubQuery.Submit", {name: value for name, value in attributes.items() if value is not None}
    )
    keep_request(span, request)
    if call.claimed is not None:
        span.payloads["claimed"] = call.claimed.encode()
    return span


def keep_request(span: Span, request: Request) -> None:
    span.payloads["prompt"] = request.prompt.encode()
    if request.fragment is not None:
        span.payloads["fragment"] = request.fragment.encode()
    if request.schema is not None:
        span.payloads["schema"] = request.schema.encode()
    if request.labels is not None:
        span.payloads["labels"] = json.encode(request.labels)
    if request.history:
        span.payloads["history"] = json.encode(request.history)
