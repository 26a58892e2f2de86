"""One session's sub-queries: each has a place in the journal, and is durable before it is seen."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

from msgspec import json

from frlm_conductor.nodes.hosts import HostedSandbox, SandboxDied
from frlm_conductor.runs.caller import Call
from frlm_conductor.runs.shared import Shared
from frlm_protocol import sessions
from frlm_protocol.calls import MAX_PROMPT_BYTES, Failure, Kind, Request
from frlm_traces.tracing import Span

_PLACE_BYTES = 12
_MAX_OPEN_BATCHES = 4096
_RESULTS_FRAME_CHARS = 2**20


class Places:
    """A call's place is its session's path, its request's hash, and which such request it is."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._seen: Counter[bytes] = Counter()

    def next(self, digest: bytes) -> tuple[str, int]:
        short = digest[:_PLACE_BYTES]
        occurrence = self._seen[short]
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
        self._sandbox = sandbox
        self._open: dict[int, Call] = {}
        self._batches: dict[int | None, _Batch] = {}
        self._group: tuple[int, list[sessions.Result]] = (-1, [])

    def submit(self, calls: list[sessions.Call], cell: Span) -> None:
        shared = self._shared
        if len(self._open) > 2 * sessions.MAX_OPEN_CALLS:
            raise SandboxDied("the sandbox was ended: it had too many calls open")
        digests = [call.request.digest() for call in calls]
        places = [self._places.next(digest) for digest in digests]
        recording = shared.recording
        recorded = recording.at([place for place, _ in places]) if recording else []
        live, at_once = [], []
        for index, asked in enumerate(calls):
            request, (place, occurrence) = asked.request, places[index]
            parent = self.parent_of(asked.batch, cell)
            if asked.batch in self._batches:
                self._batches[asked.batch].unsent -= 1
            else:
                shared.tally.asked += 1
            if recording and (span := recorded[index]):
                order, value = span.attributes["frlm.order"], recording.value(span)
                at_once.append(self._result(asked.id, order, value))
            elif refusal := _malformed(request) or shared.admit_call():
                at_once.append(self._result(asked.id, shared.next_order(), refusal))
            else:
                # Asking again at a temperature above 0 is asking for another sample.
                shareable = not (shared.options.no_cache or (occurrence and request.temperature))
                call = Call(
                    request,
                    digests[index],
                    shared.route(request.model),
                    _open_span(parent, place, asked),
                    partial(self._done, asked.id),
                    shareable,
                )
                self._open[asked.id] = call
                live.append(call)
        self._send(at_once)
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
        for call_id in list(self._open):
            self.cancel(call_id)
        for batch_id in list(self._batches):
            self.end_batch(batch_id)

    def _done(self, call_id: int, call: Call, value: str | Failure) -> None:
        self._open.pop(call_id, None)
        shared, journal = self._shared, self._shared.journal
        shared.tally.cached += call.cached
        order = shared.next_order()
        call.span.set({"frlm.order": order})
        if self._group[0] != journal.group:
            self._group = (journal.group, [])
            journal.when_durable(partial(self._send, self._group[1]))
        self._group[1].append(self._result(call_id, order, value))

    def _result(self, call_id: int, order: int, value: str | Failure) -> sessions.Result:
        tally = self._shared.tally
        tally.done += 1
        if isinstance(value, Failure):
            tally.failed += value.kind not in (Kind.CANCELLED, Kind.DIVERGED)
            self.limited |= value.kind is Kind.LIMIT
        return sessions.Result(call_id, order, value)

    def _send(self, results: list[sessions.Result]) -> None:
        start = size = 0
        for end, result in enumerate(results, 1):
            value = result.value
            size += len(value if isinstance(value, str) else value.message)
            if size >= _RESULTS_FRAME_CHARS or end == len(results):
                self._sandbox.post(sessions.Results(results[start:end]))
                start, size = end, 0


def _malformed(request: Request) -> Failure | None:
    """The runtime sends no such request, but a program can write to the runtime's socket."""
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
        "gen_ai.request.model": request.model,
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.request.temperature": request.temperature,
    }
    span = parent.child(
        "SubQuery.Submit", {name: value for name, value in attributes.items() if value is not None}
    )
    keep_request(span, request)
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
