"""The workers that a conductor knows, and which of them may serve what."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from frlm_conductor.scheduling.breaker import PROBES, Breaker
from frlm_conductor.scheduling.standing import Standing
from frlm_protocol.calls import MARKET, TOOL_PREFIX, ModelInfo, Request, Venue
from frlm_protocol.money import Price
from frlm_protocol.work import Served

_MAX_DEFAULT_CAP_TOKENS = 16_384
_LABEL_CAP_TOKENS = 256
_SMOOTHING = 0.2


def reply_room(window_tokens: int) -> int:
    """How much of a window a reply may take, unless its request says."""
    return min(window_tokens // 4, _MAX_DEFAULT_CAP_TOKENS)


@dataclass(frozen=True, eq=False)
class Route:
    """Whose a job is, and who may serve it. A run's jobs share a few of these."""

    client: str
    run: str
    started: float  # a worker that has left since then is expected back
    model: str | None = None
    root: bool = False  # a root turn
    validator: bool = False  # a check
    root_serves: bool = False  # a sub-query that the root's model may take unasked
    venues: tuple[Venue, ...] = ()
    trusted_only: bool = False
    has_own_worker: bool = False
    patient: bool = True  # waits for a worker that nobody has seen yet

    @cached_property
    def audience(self) -> object:
        """Equal for routes that the same lanes serve, so that their runs can share a job."""
        own_worker = self.run if self.has_own_worker else None
        return own_worker, self.model, self.root_serves, self.venues, self.trusted_only

    def allows(self, venue: Venue, trusted: bool) -> bool:
        return (trusted or not self.trusted_only) and (not self.venues or venue in self.venues)


@dataclass(eq=False)
class Worker:
    id: str
    name: str
    operator: str
    venue: Venue
    trusted: bool
    run: str | None = None  # set on a caller's own worker, which serves that run alone
    validator: bool = False
    standing: Standing = field(default_factory=lambda: Standing(trusted=True))
    lanes: list["Lane"] = field(default_factory=list)
    paused: str | None = None
    heard: float = 0.0
    silent: bool = False  # its leases have run out, though its link is up
    left: float | None = None
    completed: int = 0
    buyer: str | None = None  # on the market's workers, the client whose run they serve


@dataclass(eq=False)
class Lane:
    """One model on one worker."""

    worker: Worker
    index: int
    info: ModelInfo
    slots: int
    root: bool
    running: int = 0
    tokens: int = 0  # of the prompts and caps in flight
    latency_s: float | None = None
    resting_until: float = 0.0
    disabled: str | None = None  # its account failed
    breaker: Breaker = field(default_factory=Breaker)

    def serves(self, route: Route) -> bool:
        worker = self.worker
        client = worker.buyer or worker.operator
        if worker.run and (worker.run != route.run or client != route.client):
            return False
        if bool(worker.buyer) != (route.model == MARKET):
            return False
        if worker.validator != route.validator or worker.standing.quarantined:
            return False
        if route.model and route.model not in (self.info.name, self.info.identity):
            return False
        if not route.model and self.info.name.startswith(TOOL_PREFIX):
            return False
        if route.root:
            return self.root
        if self.root and not (route.model or route.root_serves):
            return False
        return route.allows(worker.venue, worker.trusted)

    @property
    def present(self) -> bool:
        """Whether it will take jobs without anything being mended or woken first."""
        worker = self.worker
        out = worker.silent or worker.paused or self.disabled or worker.standing.quarantined
        return worker.left is None and not out

    def rests(self, now: float) -> bool:
        return now < self.resting_until or now < self.breaker.open_until

    def has_room(self, tokens: int) -> bool:
        """Whether its pool can take this much more. A job that is alone may overfill it."""
        pool = self.info.pool_tokens
        return not pool or not self.running or self.tokens + tokens <= pool

    def cap_tokens(self, request: Request, prompt_tokens: int) -> int:
        """The longest reply allowed. Without a cap, some servers write until the window is full."""
        if request.max_tokens:
            return request.max_tokens
        info = self.info
        # Hosted models may reason before they give even a label.
        usual = _LABEL_CAP_TOKENS if request.labels and not info.hosted else _MAX_DEFAULT_CAP_TOKENS
        room = min(reply_room(info.window_tokens), info.window_tokens - prompt_tokens)
        return max(1, min(usual, room, info.max_output_tokens or usual))

    def measure(self, latency_s: float) -> None:
        before = latency_s if self.latency_s is None else self.latency_s
        self.latency_s = before + _SMOOTHING * (latency_s - before)


class _Vacancies:
    """Free lanes in tiers of one price and venue. In each, the longest unused comes first."""

    def __init__(self, price: Callable[[Lane], Price | None]) -> None:
        self.tiers: dict[tuple[Price | None, Venue], OrderedDict[Lane, None]] = {}
        self._price = price
        self._tier_of: dict[Lane, OrderedDict[Lane, None]] = {}

    def add(self, lane: Lane) -> None:
        if lane not in self._tier_of:
            terms = self._price(lane), lane.worker.venue
            self._tier_of[lane] = self.tiers.setdefault(terms, OrderedDict())
        self._tier_of[lane][lane] = None

    def discard(self, lane: Lane) -> None:
        if tier := self._tier_of.get(lane):
            tier.pop(lane, None)


class Fleet:
    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        self.regathering_until: float | None = None  # workers from before a restart may yet come
        self.free: dict[Lane, None] = {}  # lanes that can take a job, the longest unused first
        # The same for each route and size class, so that no job looks through lanes it cannot use.
        self._free_for: dict[tuple[Route, int], _Vacancies] = {}
        self._resting: dict[Lane, None] = {}
        self._serving: dict[Route, list[Lane]] = {}

    def join(self, worker: Worker) -> None:
        if earlier := self.workers.get(worker.id):
            worker.completed = earlier.completed
        self.workers[worker.id] = worker
        self._serving.clear()

    def offer(self, worker: Worker, models: tuple[Served, ...]) -> None:
        """A worker's first offer names its models. Later ones change only their slots."""
        if not worker.lanes:
            worker.lanes = [
                Lane(worker, index, served.info, served.slots, served.root)
                for index, served in enumerate(models)
                if worker.trusted or not served.root
            ]
            self._serving.clear()
        for lane in worker.lanes:
            if lane.index < len(models):
                lane.slots = models[lane.index].slots
            self.review(lane)

    def leave(self, worker: Worker, now: float, *, for_good: bool) -> None:
        worker.left = now
        for lane in worker.lanes:
            self.review(lane)
        if for_good and self.workers.get(worker.id) is worker:
            del self.workers[worker.id]
        self._serving.clear()

    def bar(self, worker: Worker) -> None:
        """Its operator has been quarantined."""
        for lane in worker.lanes:
            self.review(lane)
        self._serving.clear()

    def review(self, lane: Lane) -> None:
        """To be called whenever something changes that bears on whether the lane is free."""
        if lane in self.free:
            del self.free[lane]
            for lanes in self._free_for.values():
                lanes.discard(lane)
        slots = lane.worker.standing.slots(lane.slots)
        slots = slots if lane.breaker.closed else min(slots, PROBES)
        if lane.running < slots and lane.present and lane not in self._resting:
            self.free[lane] = None
            for (route, size_class), lanes in self._free_for.items():
                if lane.info.window_tokens > size_class and lane.serves(route):
                    lanes.add(lane)

    def rest(self, lane: Lane, now: float) -> None:
        """Reviews a lane that has failed, and sets it aside if it is to rest."""
        if lane.rests(now):
            self._resting[lane] = None
        self.review(lane)

    def wake(self, now: float) -> None:
        if self.regathering_until is not None and now >= self.regathering_until:
            self.regathering_until = None
        for lane in [lane for lane in self._resting if not lane.rests(now)]:
            del self._resting[lane]
            self.review(lane)

    def free_for(
        self, route: Route, size_class: int, price: Callable[[Lane], Price | None]
    ) -> list[Collection[Lane]]:
        """In tiers of one price and venue. A route is one run's, so its prices never change."""
        vacancies = self._free_for.get((route, size_class))
        if vacancies is None:
            vacancies = self._free_for[route, size_class] = _Vacancies(price)
            for lane in self.free:
                if lane.info.window_tokens > size_class and lane.serves(route):
                    vacancies.add(lane)
        return [tier for tier in vacancies.tiers.values() if tier]

    def lanes(self) -> Iterator[Lane]:
        return (lane for worker in self.workers.values() for lane in worker.lanes)

    def serving(self, route: Route) -> list[Lane]:
        """The lanes for a route, here or expected back, the widest window first."""
        if route not in self._serving:
            lanes = [
                lane
                for lane in self.lanes()
                if lane.serves(route)
                and (lane.worker.left is None or lane.worker.left > route.started)
            ]
            self._serving[route] = sorted(lanes, key=lambda lane: -lane.info.window_tokens)
        return self._serving[route]

    def forget(self, run: str) -> None:
        self._serving = {route: lanes for route, lanes in self._serving.items() if route.run != run}
        self._free_for = {key: lanes for key, lanes in self._free_for.items() if key[0].run != run}
