"""The workers that a conductor knows, and which of them may serve what."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from frlm_conductor.scheduling.breaker import PROBES, Breaker
from frlm_conductor.scheduling.indexes import Openings, Roster
from frlm_conductor.scheduling.reputation import Reputation
from frlm_protocol.calls import MARKET, TOOL_PREFIX, ModelInfo, Request, Venue
from frlm_protocol.checks import CHECKER
from frlm_protocol.money import Price
from frlm_protocol.work import Served

OWNER = "owner"  # the operator of whatever holds the conductor's own key

_MAX_DEFAULT_CAP_TOKENS = 16_384
_LABEL_CAP_TOKENS = 256
_TURN_TOKENS = 128  # that a chat template adds, at most
_SMOOTHING = 0.2
# Beside a longer call a round trip is nothing, and a job on standby holds up any that comes later.
_MAX_STANDBY_LATENCY_S = 4.0
# A run that is refused or replayed is never forgotten. A roster that is dropped can be made again.
_MAX_ROSTERS = 2048


def reply_room(window_tokens: int) -> int:
    """How much of a window a reply may take, unless its request says."""
    return min(window_tokens // 4, _MAX_DEFAULT_CAP_TOKENS)


@dataclass(frozen=True)
class NamedModels:
    """The models that a run's `--model` names."""

    identities: frozenset[str] = frozenset()
    origins: frozenset[str] = frozenset()

    def admit(self, lane: "Lane") -> bool:
        """The very model, or an invited worker's of the same name, which is audited against it."""
        invited = lane.worker.operator != OWNER
        return lane.origin in self.origins or (invited and lane.info.identity in self.identities)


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
    own_only: bool = False  # only the run's own worker or validator will do
    patient: bool = True  # waits for a worker that nobody has seen yet
    named: NamedModels = NamedModels()  # if there are any, they answer unless `model` is set
    sees: bool = False  # its jobs have a picture
    masks: bool = False  # its run has `--mask`: a job is masked, unless it is on a `private` route
    private: bool = False  # only lanes that may read what is not masked
    is_rationed: bool = False  # its run has `--finish-within`, so a job may wait for a cheap lane
    # The operators that this run has caught. All of its routes share the one set.
    barred: set[str] = field(default_factory=set)

    @cached_property
    def audience(self) -> object:
        """Equal for routes that the same lanes serve, so that their runs can share a job."""
        only_run = self.run if self.has_own_worker or self.is_rationed else None
        return only_run, self.model, self.root_serves, self.venues, self.trusted_only

    @cached_property
    def with_picture(self) -> "Route":
        """Most models take none, so such a job does not wait for one that might."""
        if self.sees or self.model == CHECKER:  # a check function is given only the texts
            return self
        return replace(self, sees=True, patient=False)

    @cached_property
    def kept_private(self) -> "Route":
        return replace(self, private=True)

    @cached_property
    def unrestricted(self) -> "Route":
        """To whatever model the run could have asked for."""
        return Route(self.client, self.run, self.started)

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
    reputation: Reputation = field(default_factory=lambda: Reputation(trusted=True))
    lanes: list["Lane"] = field(default_factory=list)
    paused: str | None = None
    heard: float = 0.0
    silent: bool = False  # its leases have run out, though its link is up
    left: float | None = None
    completed: int = 0
    buyer: str | None = None  # on the market's workers, the client whose run they serve
    user: str | None = None  # the id of the one whose invite it has
    drained: bool = False  # it finishes its jobs, and gets no more

    @property
    def client(self) -> str:
        """For a worker with a `run`: whose that must be."""
        return self.buyer or self.user or self.operator

    @property
    def party(self) -> str:
        """Whose word its word is. An untrusted operator has one say, however many keys it has."""
        return self.id if self.trusted else self.operator


@dataclass(eq=False)
class Lane:
    """One model on one worker."""

    worker: Worker
    index: int
    info: ModelInfo
    slots: int
    root: bool
    asking: Price | None = None  # its owner's price, which holds for as long as it stays joined
    running: int = 0
    standby: int = 0  # how many jobs it will hold until a slot is free
    waiting: int = 0  # how many it holds
    tokens: int = 0  # of the prompts and caps in flight
    latency_s: float | None = None
    resting_until: float = 0.0
    resting: bool = False  # set aside, until `rests` is no longer true
    trouble: str | None = None  # why it last rested or failed
    unreachable_since: float | None = None
    disabled: str | None = None  # its account failed
    reasons: bool = False  # it has used up a label's cap, as a model that cannot stop thinking does
    breaker: Breaker = field(default_factory=Breaker)

    @cached_property
    def origin(self) -> str:
        """Equal for lanes that run the same weights, or pass their calls to the same server."""
        info = self.info
        if not info.server:
            return f"{info.identity}@{info.weights}" if info.weights else info.identity
        # A private address means another server on each machine.
        machine = "" if info.hosted else f"@{self.worker.id.partition('/')[0]}"
        return f"{info.identity}@{info.server}{machine}"

    @cached_property
    def is_private(self) -> bool:
        """Whether `--mask` lets it read real text."""
        worker = self.worker
        is_invited_validator = worker.validator and not (worker.run or worker.operator == OWNER)
        return worker.trusted and not (self.info.hosted or worker.buyer or is_invited_validator)

    def serves(self, route: Route) -> bool:
        worker = self.worker
        if worker.run and (worker.run != route.run or worker.client != route.client):
            return False
        if bool(worker.buyer) != (route.model == MARKET):
            return False
        if worker.validator != route.validator or worker.reputation.quarantined:
            return False
        if worker.operator in route.barred or (route.own_only and not worker.run):
            return False
        if route.model and route.model not in (self.info.name, self.info.identity):
            return False
        if not route.model and self.info.name.startswith(TOOL_PREFIX):
            return False
        if (route.sees and not self.info.sees) or (route.private and not self.is_private):
            return False
        if route.root:
            return self.root
        if self.root and not (route.model or route.root_serves):
            return False
        is_named = not route.named.origins or route.named.admit(self)
        if not (is_named or route.model or route.validator):
            return False
        return route.allows(worker.venue, worker.trusted)

    @property
    def present(self) -> bool:
        """Whether it will take jobs without anything being mended or woken first."""
        worker = self.worker
        out = worker.silent or worker.paused or self.disabled or worker.reputation.quarantined
        return worker.left is None and not (out or worker.drained)

    @property
    def healthy(self) -> bool:
        return self.present and self.breaker.closed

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
        is_brief = request.labels and not (info.hosted or self.reasons)
        usual = _LABEL_CAP_TOKENS if is_brief else _MAX_DEFAULT_CAP_TOKENS
        room = min(reply_room(info.window_tokens), info.window_tokens - prompt_tokens)
        if request.is_root_turn:  # it may think, so it gets more while that is sure to be free
            taken = request.size_bytes() + (len(request.history) + 1) * _TURN_TOKENS
            room = max(room, min(info.window_tokens - taken, info.window_tokens // 2))
        return max(1, min(usual, room, info.max_output_tokens or usual))

    def note_late(self, taken_s: float) -> None:
        """Or else a lane that never answers would stay unmeasured, and so the first choice."""
        self.measure(taken_s)
        self.worker.reputation.note("on time", False)

    def measure(self, latency_s: float) -> None:
        before = latency_s if self.latency_s is None else self.latency_s
        self.latency_s = before + _SMOOTHING * (latency_s - before)


class Fleet:
    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        self.drained: set[str] = set()  # workers' ids, whether they have joined or not
        self.regathering_until: float | None = None  # workers from before a restart may yet come
        self.free = Openings()
        self.standby = Openings()  # the lanes that are full, but will hold another job
        self._resting: dict[Lane, None] = {}
        # Each index is made when it is first asked for.
        self._rosters: dict[Route, Roster] = {}

    def join(self, worker: Worker) -> None:
        earlier = self.workers.get(worker.id)
        self.workers[worker.id] = worker
        worker.drained = worker.id in self.drained
        if earlier:
            worker.completed = earlier.completed
            self.relist(earlier)

    def drain(self, ids: set[str]) -> None:
        """Marks these workers as drained, and all others as not."""
        self.drained = ids
        for worker in self.workers.values():
            if worker.drained != (worker.id in ids):
                worker.drained = not worker.drained
                self.relist(worker)

    def offer(self, worker: Worker, models: tuple[Served, ...]) -> None:
        """A worker's first offer names its models. Later ones change only their slots."""
        if not worker.lanes:
            worker.lanes = [
                Lane(worker, index, served.info, served.slots, served.root, served.price)
                for index, served in enumerate(models)
                if worker.trusted or not served.root
            ]
            self.relist(worker)
        for lane in worker.lanes:
            if lane.index < len(models):
                lane.slots = models[lane.index].slots
                # A caller's own worker is no round trip away. A pool may fill before the slots do.
                if not (worker.run or lane.info.pool_tokens):
                    lane.standby = models[lane.index].standby
            self.review(lane)

    def leave(self, worker: Worker, now: float, *, for_good: bool) -> None:
        worker.left = now
        if for_good and self.workers.get(worker.id) is worker:
            del self.workers[worker.id]
        self.relist(worker)
        for lane in worker.lanes:
            self.free.forget_lane(lane)
            self.standby.forget_lane(lane)

    def relist(self, worker: Worker) -> None:
        """To be called whenever something changes that bears on which routes it serves."""
        known = self.workers.get(worker.id) is worker
        for lane in worker.lanes:
            self.review(lane)
            for route, roster in self._rosters.items():
                roster.discard(lane)
                if known and _is_listed(lane, route):
                    roster.add(lane)

    def review(self, lane: Lane) -> None:
        """To be called whenever something changes that bears on whether the lane is free."""
        slots = lane.worker.reputation.slots(lane.slots)
        slots = slots if lane.breaker.closed else min(slots, PROBES)
        is_ready = lane.present and not lane.resting
        self.free.set(lane, is_ready and lane.running + lane.waiting < slots)
        if lane.standby or self.standby.lanes:
            # The worker starts such a job by its own count of slots, so that must be the one here.
            has_room = lane.waiting < lane.standby and lane.running >= slots == lane.slots
            is_quick = lane.latency_s is not None and lane.latency_s <= _MAX_STANDBY_LATENCY_S
            self.standby.set(lane, is_ready and has_room and is_quick and lane.breaker.closed)

    def occupy(self, lane: Lane, tokens: int) -> None:
        """The lane must be free."""
        lane.running += 1
        lane.tokens += tokens
        self.free.send_to_back(lane)
        self.review(lane)

    def vacate(self, lane: Lane, tokens: int) -> None:
        lane.running -= 1
        lane.tokens -= tokens
        self.review(lane)

    def rest(self, lane: Lane, now: float) -> None:
        """Reviews a lane that has failed, and sets it aside if it is to rest."""
        if lane.rests(now):
            self._resting[lane], lane.resting = None, True
        self.review(lane)

    def wake(self, now: float) -> None:
        if self.regathering_until is not None and now >= self.regathering_until:
            self.regathering_until = None
        for lane in [lane for lane in self._resting if not lane.rests(now)]:
            del self._resting[lane]
            lane.resting = False
            self.review(lane)

    def lanes(self) -> Iterator[Lane]:
        return (lane for worker in self.workers.values() for lane in worker.lanes)

    def roster(self, route: Route) -> Roster:
        roster = self._rosters.get(route)
        if roster is None:
            if len(self._rosters) >= _MAX_ROSTERS:
                del self._rosters[next(iter(self._rosters))]
            roster = self._rosters[route] = Roster()
            for lane in self.lanes():
                if _is_listed(lane, route):
                    roster.add(lane)
        return roster

    def serving(self, route: Route) -> list[Lane]:
        """The roster's own list, which changes with the fleet."""
        return self.roster(route).lanes

    def forget(self, run: str) -> None:
        self._rosters = {route: each for route, each in self._rosters.items() if route.run != run}
        self.free.forget_run(run)
        self.standby.forget_run(run)


def _is_listed(lane: Lane, route: Route) -> bool:
    left = lane.worker.left
    return lane.serves(route) and (left is None or left > route.started)
