"""Gets a run's calls answered: by the cache, by a twin in flight, or by a job for a worker."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from frlm_conductor.nodes.dispatcher import Dispatcher, Errand, Payer
from frlm_conductor.runs.cache import Cache, Hit, cache_key, remember
from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.jobs import Attempt, Job
from frlm_protocol.answers import check_request
from frlm_protocol.calls import Failure, Kind, Outcome, Reply, Request, estimate_tokens
from frlm_traces.journal import Journal
from frlm_traces.tracing import Span

CANCELLED = Failure(Kind.CANCELLED, "cancelled")


@dataclass(eq=False, slots=True)
class Call:
    request: Request
    digest: bytes
    route: Route
    span: Span
    on_done: Callable[["Call", str | Failure], None]  # told once, just before the span ends
    shareable: bool  # an answer to the same request will do
    cached: bool = False
    job: Job | None = None
    flight: "Flight | None" = None


@dataclass(eq=False, slots=True)
class Flight:
    """A request on its way to a model, and the identical ones that wait for its answer."""

    key: bytes
    followers: dict[Call, "Caller"] = field(default_factory=dict)
    hit: Hit | None = None  # the answer, until the cache has it


Flights = dict[tuple[bytes, object], Flight]


class Caller:
    def __init__(
        self,
        dispatcher: Dispatcher,
        cache: Cache,
        flights: Flights,
        journal: Journal,
        payer: Payer,
        timeout_s: float,
    ) -> None:
        self._dispatcher = dispatcher
        self._cache = cache
        self._flights = flights
        self._journal = journal
        self._payer = payer
        self._timeout_s = timeout_s
        self._open: dict[Call, None] = {}

    def start(self, calls: Sequence[Call]) -> None:
        shareable = defaultdict(list)
        for call in calls:
            self._open[call] = None
            if failure := check_request(call.request):
                self._finish(call, failure)
            elif call.shareable:
                shareable[call.route].append(call)
            else:
                self._send(call)
        for route, some in shareable.items():
            lanes = self._dispatcher.scheduler.fleet.serving(route)
            keys = [cache_key(route.client, call.digest) for call in some]
            hits = self._cache.find(keys, route, {lane.info.identity for lane in lanes})
            for call, key in zip(some, keys, strict=True):
                if key in hits:
                    self._reuse(call, hits[key])
                else:
                    self._share(call, key)

    def cancel(self, call: Call, failure: Failure = CANCELLED) -> None:
        if call.job:
            self._dispatcher.cancel(call.job, failure)
        elif call in self._open:
            if call.flight:
                del call.flight.followers[call]
            self._finish(call, failure)

    def cancel_all(self, failure: Failure = CANCELLED) -> None:
        for call in list(self._open):
            self.cancel(call, failure)
        self._dispatcher.flush()

    def drop_unwritten(self) -> None:
        """After a failed commit, the answers that wait to reach the cache never will."""
        for name in [name for name, flight in self._flights.items() if flight.hit]:
            del self._flights[name]

    def _share(self, call: Call, key: bytes) -> None:
        name = key, call.route.audience
        flight = self._flights.get(name)
        if flight is None:
            call.flight = self._flights[name] = Flight(key)
            call.span.event("Memory.CacheMiss")
            self._send(call)
        elif flight.hit:
            self._reuse(call, flight.hit)
        else:
            call.flight = flight
            flight.followers[call] = self

    def _send(self, call: Call) -> None:
        tokens = estimate_tokens(call.request.size_bytes())
        call.job = Job(call.route, call.request, tokens, self._timeout_s)
        errand = Errand(call.digest, call.span, self._payer, partial(self._settled, call))
        self._dispatcher.submit(call.job, errand)

    def _settled(self, call: Call, outcome: Outcome, attempt: Attempt | None) -> None:
        flight, call.flight, call.job = call.flight, None, None
        if attempt:
            call.span.set({"frlm.worker.name": attempt.lane.worker.name})
        self._finish(call, outcome.text if isinstance(outcome, Reply) else outcome)
        if flight is None:
            return
        land = partial(self._flights.pop, (flight.key, call.route.audience), None)
        if isinstance(outcome, Reply) and attempt:
            flight.hit = Hit(outcome.text, call.span.key)
            remember(self._journal, flight.key, attempt.lane, call.span.key)
            self._journal.when_durable(land)
        else:
            land()
        for follower, caller in flight.followers.items():
            follower.flight = None
            if flight.hit:
                caller._reuse(follower, flight.hit)
            elif isinstance(outcome, Failure) and outcome is not CANCELLED and caller is self:
                self._finish(follower, outcome)
            else:
                caller._share(follower, flight.key)

    def _reuse(self, call: Call, hit: Hit) -> None:
        call.cached = True
        call.span.event("Memory.CacheHit", {"frlm.source": hit.span_key})
        self._finish(call, hit.answer)

    def _finish(self, call: Call, value: str | Failure) -> None:
        del self._open[call]
        call.on_done(call, value)
        if isinstance(value, Failure):
            if value.kind is Kind.TIMEOUT:
                call.span.event("SubQuery.Timeout")
            call.span.set({"error.type": value.kind.value})
            call.span.end(value.message)
        else:
            call.span.payloads["answer"] = value.encode()
            call.span.event("SubQuery.Return")
            call.span.end()
