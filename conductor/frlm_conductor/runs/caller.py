"""Gets a run's calls answered: by the cache, by a twin in flight, by a job, or by an inquiry."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import trio

from frlm_conductor.money.ledger import Purse
from frlm_conductor.nodes.dispatcher import Errand
from frlm_conductor.runs.cache import Cache, Hit, cache_key, remember
from frlm_conductor.scheduling.fleet import Lane, Route
from frlm_conductor.scheduling.jobs import Attempt, Job
from frlm_conductor.trust.bench import Bench, Vote
from frlm_conductor.trust.court import Court
from frlm_conductor.trust.inquiry import Accepted, Inquiry
from frlm_protocol.answers import check_request
from frlm_protocol.calls import Failure, Kind, Outcome, Request, estimate_tokens
from frlm_protocol.checks import Policy
from frlm_protocol.tasks import open_nursery
from frlm_traces.journal import Journal
from frlm_traces.tracing import Span

CANCELLED = Failure(Kind.CANCELLED, "cancelled")


@dataclass(eq=False, slots=True)
class Call:
    request: Request
    digest: bytes
    route: Route
    span: Span
    # Told once, just before the span ends.
    on_done: Callable[["Call", str | Failure], None] = lambda call, value: None
    shareable: bool = False  # an answer to the same request will do
    policy: Policy | None = None  # None: best effort, with no objective check
    claimed: str | None = None  # an answer to give a verdict on
    earlier: Hit | None = None  # the answer in the run whose program this one's is an edit of
    informed: bool = True  # whoever asks it may have read an earlier answer
    cached: bool = False
    worker: str | None = None  # the name of the one whose answer it got
    unchecked: str | None = None  # the untrusted operator on whose word alone its answer rests
    author: Lane | None = None  # that answered it, unless the cache or a twin did
    job: Job | None = None
    inquiry: trio.CancelScope | None = None
    leads: "Flight | None" = None
    follows: "Flight | None" = None


@dataclass(eq=False, slots=True)
class Flight:
    """A request on its way to a model, and the identical ones that wait for its answer."""

    key: bytes
    followers: dict[Call, "Caller"] = field(default_factory=dict)
    hit: Hit | None = None  # the answer, until the cache has it


Flights = dict[object, Flight]


class Caller:
    """Most calls are one job and a callback. Only one that is being checked has a task."""

    def __init__(self, court: Court, cache: Cache, flights: Flights, journal: Journal) -> None:
        self.refusal: Failure | None = None  # of every call that would need a model
        self._court = court
        self._cache = cache
        self._flights = flights
        self._journal = journal
        self._open: dict[Call, None] = {}
        self._landing: set[object] = set()  # flights whose answers are not yet on disk
        self._nursery: trio.Nursery | None = None

    async def hold_inquiries(self, task_status: trio.TaskStatus[None]) -> None:
        async with open_nursery() as self._nursery:
            try:
                task_status.started()
                await trio.sleep_forever()
            finally:
                self._nursery = None

    def count_open(self) -> int:
        return len(self._open)

    def start(self, calls: Sequence[Call]) -> None:
        shareable = defaultdict(list)
        for call in calls:
            self._open[call] = None
            if call.earlier:
                self._reuse(call, call.earlier)
            elif failure := check_request(call.request) or self.refusal:
                self._finish(call, failure)
            elif call.shareable:
                shareable[call.route].append(call)
            else:
                self._send(call)
        for route, some in shareable.items():
            models = {each.identity for each in self._court.fleet.roster(route).models}
            keys = [cache_key(route.client, call.digest, call.policy) for call in some]
            wanted = {key: call.policy for key, call in zip(keys, some, strict=True)}
            hits = self._cache.find(wanted, route, models)
            for call, key in zip(some, keys, strict=True):
                if key in hits and wanted[key] == call.policy:
                    self._reuse(call, hits[key])
                else:
                    self._share(call, key)

    async def ask(self, call: Call) -> str | Failure:
        """For a call that a task waits on. Cancelling the task cancels the call."""
        values: list[str | Failure] = []
        ended = trio.Event()

        def done(_call: Call, value: str | Failure) -> None:
            values.append(value)
            ended.set()

        call.on_done = done
        self.start([call])
        try:
            await ended.wait()
        finally:
            self.cancel(call)
        return values[0]

    def cancel(self, call: Call, failure: Failure = CANCELLED) -> None:
        if call.job:
            self._court.dispatcher.cancel(call.job, failure)
        elif call in self._open:
            if call.follows:
                del call.follows.followers[call]
            if call.inquiry:
                call.inquiry.cancel()
            self._conclude(call, failure)

    def cancel_all(self, failure: Failure = CANCELLED) -> None:
        # Followers first, or each would take its leader's place.
        for call in sorted(self._open, key=lambda call: call.follows is None):
            self.cancel(call, failure)
        self._court.dispatcher.flush()

    def drop_unwritten(self) -> None:
        """The journal has failed, so these answers will never reach the cache."""
        for name in list(self._landing):
            self._land(name)

    def _land(self, name: object) -> None:
        self._landing.discard(name)
        self._flights.pop(name, None)

    def _share(self, call: Call, key: bytes) -> None:
        flight = self._flights.get(name := _flight_name(call, key))
        if flight is None:
            call.leads = self._flights[name] = Flight(key)
            call.span.event("Memory.CacheMiss")
            self._send(call)
        elif flight.hit:
            self._reuse(call, flight.hit)
        else:
            call.follows = flight
            flight.followers[call] = self

    def _send(self, call: Call) -> None:
        court, size_bytes = self._court, call.request.size_bytes()
        purse = court.account.purse()
        if call.policy:
            self._inquire(call, purse, None)
            return
        tokens = estimate_tokens(size_bytes)
        call.job = Job(call.route, call.request, tokens, court.timeout_s, size_bytes, purse)
        settled = partial(self._settled, call, purse)
        errand = Errand(call.digest, call.span, court.account, court.abandon, settled)
        court.dispatcher.submit(call.job, errand)

    def _settled(self, call: Call, purse: Purse, outcome: Outcome, attempt: Attempt | None) -> None:
        call.job = None
        if isinstance(outcome, Failure):
            self._conclude(call, outcome)
            return
        assert attempt
        vote = Vote(outcome.text, attempt)
        if self._nursery and self._court.draws_audit(attempt.lane, call.request):
            self._inquire(call, purse, vote)
        else:
            self._court.account.issue(attempt, payable=True)
            self._conclude(call, Accepted(vote, (attempt.lane,), checked=False))

    def _inquire(self, call: Call, purse: Purse, audited: Vote | None) -> None:
        async def inquire(scope: trio.CancelScope) -> None:
            bench = Bench(self._court, call.request, call.digest, purse, audited)
            policy = call.policy or Policy()
            inquiry = Inquiry(self._court, bench, call.request, policy, call.route, call.span)
            found: Accepted | Failure | str = CANCELLED
            try:
                with scope:
                    if audited:
                        found = await inquiry.audit(audited)
                    elif call.claimed is None:
                        found = await inquiry.answer()
                    else:
                        found = await inquiry.judge(call.claimed)
            finally:
                bench.close(found.vote if isinstance(found, Accepted) else None)
            if call in self._open:
                self._conclude(call, found)

        if self._nursery is None:
            self._conclude(call, CANCELLED)
        else:
            call.inquiry = trio.CancelScope()
            self._nursery.start_soon(inquire, call.inquiry)

    def _conclude(self, call: Call, found: Accepted | Failure | str) -> None:
        if isinstance(found, Accepted):
            call.unchecked, call.worker = found.unchecked, found.vote.lane.worker.name
            call.author = found.vote.lane
            call.span.set({"frlm.answered_by": found.vote.attempt.span_id})
        self._finish(call, found.vote.answer if isinstance(found, Accepted) else found)
        flight, call.leads = call.leads, None
        if flight is None:
            return
        name = _flight_name(call, flight.key)
        if isinstance(found, Accepted):
            flight.hit = Hit(found.vote.answer, call.span.key, found.unchecked, call.worker)
            remember(self._journal, flight.key, found, call.span.key)
            self._landing.add(name)
            self._journal.when_durable(partial(self._land, name))
        else:
            self._land(name)
        for follower, caller in flight.followers.items():
            follower.follows = None
            if flight.hit:
                caller._reuse(follower, flight.hit)
            elif isinstance(found, Failure) and found is not CANCELLED and caller is self:
                self._finish(follower, found)
            else:
                caller._share(follower, flight.key)

    def _reuse(self, call: Call, hit: Hit) -> None:
        call.cached, call.unchecked, call.worker = True, hit.unchecked, hit.worker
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
            if call.worker:
                call.span.set({"frlm.worker.name": call.worker})
            if call.unchecked:
                call.span.set({"frlm.unchecked": call.unchecked})
            call.span.payloads["answer"] = value.encode()
            call.span.event("SubQuery.Return")
            call.span.end()


def _flight_name(call: Call, key: bytes) -> object:
    return key, call.route.audience, call.policy
