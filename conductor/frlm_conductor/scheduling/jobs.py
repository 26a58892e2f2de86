"""Jobs, their attempts, and the commands that the scheduler gives about them.

A job's life:

    QUEUED   waiting for a lane; its clock stands still
    WAITING  on standby at a worker, for its next free slot; its clock stands still
    RUNNING  at least one attempt holds a lease
    PAUSED   backing off after a failed attempt
    SETTLED  it has its one outcome

A job can be RUNNING again without a new attempt, when a silent worker speaks up, and can
settle from any state, by a late result, a cancellation or a timeout.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

import msgspec
from msgspec import Struct

from frlm_conductor.scheduling.fleet import Lane, Route
from frlm_protocol.calls import Failure, Outcome, Request, Usage
from frlm_protocol.money import Price
from frlm_protocol.tokens import cautious_tokens

_SMALLEST_CLASS_TOKENS = 512
_NOTHING = Usage()


class State(StrEnum):
    NEW = "new"
    QUEUED = "queued"
    WAITING = "waiting"
    RUNNING = "running"
    PAUSED = "paused"
    SETTLED = "settled"


_NEXT = {
    State.NEW: (State.QUEUED, State.SETTLED),
    State.QUEUED: (State.WAITING, State.RUNNING, State.SETTLED),
    State.WAITING: (State.QUEUED, State.RUNNING, State.SETTLED),
    State.RUNNING: (State.QUEUED, State.PAUSED, State.SETTLED),
    State.PAUSED: (State.QUEUED, State.RUNNING, State.SETTLED),
    State.SETTLED: (),
}
_TICKING = (State.RUNNING, State.PAUSED)


class Budget(Protocol):
    """What pays for a job. `money.ledger` has the one that there is."""

    def price(self, lane: Lane) -> Price | None: ...
    def cap(self, job: "Job", lane: Lane) -> int: ...
    def can_pay(self, job: "Job", lane: Lane) -> bool: ...
    def likely_cost(self, job: "Job", lane: Lane) -> int: ...
    def refusal(self, job: "Job", lanes: Iterable[Lane]) -> Failure | None: ...
    def reserve(self, attempt: "Attempt") -> None: ...
    def settle(self, attempt: "Attempt", outcome: Outcome, now: float) -> Failure | None: ...
    def forfeit(self, attempt: "Attempt") -> None: ...


class Rationing(Protocol):
    """What keeps a job from dear lanes. `finish_within` has the one that there is."""

    def allows(self, job: "Job", lane: Lane) -> bool: ...
    def started(self, job: "Job", lane: Lane) -> None: ...


# Shared by replicas: each operator that has one of them, or that may have none.
AntiAffinity = dict[str, "Job | None"]


class Blame(NamedTuple):
    """An attempt that failed in a way that says that the request is at fault."""

    attempt: "Attempt"
    failure: Failure


class Trial(Struct, eq=False):
    """How a run's calls with the same labels or schema have fared: see `misfits`."""

    has_fitted: bool = False
    misfits: int = 0
    prompts: set[str] = msgspec.field(default_factory=set)  # of the misfits
    parties: set[str] = msgspec.field(default_factory=set)  # that gave them
    failure: Failure | None = None  # with which the rest are stopped


class AtRisk(Struct, eq=False):
    """What is spent or reserved, of one limit, on calls that no program has needed so far."""

    amount: int = 0


class Tally(Struct, eq=False):
    """What the jobs of a call that was asked ahead have come to."""

    calls: int = 0
    cost_nanos: int = 0
    is_unused: bool = False  # the program never asked it
    risked: Counter[AtRisk] | None = msgspec.field(default_factory=Counter)  # None: it is needed

    def risk(self, at_risk: AtRisk, amount: int) -> None:
        if self.risked is not None:
            self.risked[at_risk] += amount
            at_risk.amount += amount

    def note_needed(self) -> None:
        for at_risk, amount in (self.risked or {}).items():
            at_risk.amount -= amount
        self.risked = None


@dataclass(eq=False, slots=True)
class Job:
    route: Route
    request: Request
    prompt_tokens: int  # an estimate
    timeout_s: float
    size_bytes: int
    budget: Budget
    apart: AntiAffinity | None = None
    urgent: bool = False  # an answer that is already in hand waits for it
    optional: bool = False  # an audit, which waits for no worker to wake
    passes: int = 1  # how many times a model may read it
    gives_way: bool = False  # nobody needs it yet: it gets only spare slots and spare money
    tally: Tally | None = None
    state: State = State.NEW
    attempts: list["Attempt"] = field(default_factory=list)  # those still open
    ticket: int = 0  # its place in the backlog
    failures: int = 0
    losses: int = 0
    shunned: frozenset[str] = frozenset()  # workers that failed it, avoided while others exist
    blames: tuple[Blame, ...] = ()  # once it is answered, only those that the answer refutes
    refusers: frozenset[str] = frozenset()  # parties that have turned it down for good
    trial: Trial | None = None
    rationing: Rationing | None = None
    spent_s: float = 0.0  # of its timeout, until `since`
    since: float = 0.0
    paused_s: float = 0.0
    paused_until: float = 0.0
    window_tokens: int = field(init=False)  # the smallest window that it fits
    # The largest power of two that it does not fit, as windows mostly come in those sizes.
    size_class: int = field(init=False)

    _cautious_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.request.picture:  # whether it is a first answer, a replica or a check
            self.route = self.route.with_picture
        self.resize(self.prompt_tokens)

    def pool_tokens(self, lane: Lane, cap: int) -> int:
        """What it takes of the lane's pool. An overflow fails every call there, so err high."""
        if lane.info.pool_tokens and self._cautious_tokens is None:
            turns = self.request.chat()
            self._cautious_tokens = sum(cautious_tokens(turn.content.encode()) for turn in turns)
        return max(self.prompt_tokens, self._cautious_tokens or 0) + cap

    def resize(self, prompt_tokens: int) -> None:
        self.prompt_tokens = prompt_tokens
        tokens = self.window_tokens = prompt_tokens + (self.request.max_tokens or 1)
        is_small = tokens <= _SMALLEST_CLASS_TOKENS
        self.size_class = 0 if is_small else 1 << ((tokens - 1).bit_length() - 1)

    def become(self, state: State, now: float) -> None:
        assert state in _NEXT[self.state], f"{self} cannot become {state}"
        self.spent_s = self.elapsed_s(now)
        self.state, self.since = state, now

    def elapsed_s(self, now: float) -> float:
        return self.spent_s + (now - self.since if self.state in _TICKING else 0.0)

    def fits(self, lane: Lane) -> bool:
        if self.refusers and lane.worker.party in self.refusers:
            return False
        wide = lane.info.window_tokens >= self.window_tokens
        return wide and not lane.disabled and self.may_use(lane.worker.operator)

    def is_held_back(self, lane: Lane) -> bool:
        return lane.worker.reputation.held_back and not self.urgent

    def may_use(self, operator: str) -> bool:
        return not self.apart or self.apart.get(operator, self) is self

    def release(self, operator: str, *, answered: bool) -> None:
        """An operator whose attempt has ended may take another replica, unless it had its say."""
        if not self.apart or self.apart.get(operator) is not self:
            return
        if answered:
            self.apart[operator] = None
        elif all(attempt.lane.worker.operator != operator for attempt in self.attempts):
            del self.apart[operator]

    @property
    def leased(self) -> bool:
        workers = (attempt.lane.worker for attempt in self.attempts)
        return any(not worker.silent and worker.left is None for worker in workers)


class Attempt(Struct, eq=False):
    id: int
    job: Job
    lane: Lane
    cap: int  # on the reply, in tokens
    tokens: int  # what it takes of the lane's pool
    started: float
    hedge: bool
    waits: bool = False  # it is on standby, and `started` is when it was sent
    waited_s: float = 0.0
    span_id: int = 0
    reply_bytes: int = 0  # as the worker sent it
    reserved_nanos: int = 0
    reserved_tokens: int = 0  # 0 if it has no price and no limit
    # As settled.
    usage: Usage = _NOTHING
    cost_nanos: int = 0
    unconfirmed: bool = False  # nobody saw its end, so it forfeited its reservation


class Started(Struct):
    """Send this attempt to its worker."""

    attempt: Attempt


class Ended(Struct):
    """Each attempt ends once. If `recall`, its worker is still at it and must be told to stop."""

    attempt: Attempt
    outcome: Outcome
    recall: bool
    charged: bool = True  # else a `Charged` follows, perhaps after its job has settled


class Charged(Struct):
    """An attempt that was dropped has given back or forfeited its reservation."""

    attempt: Attempt


class Settled(Struct):
    """Each job settles once, after all of its attempts have ended."""

    job: Job
    outcome: Outcome
    attempt: Attempt | None  # the one that decided it


class Abandoned(Struct):
    """The run's own model does not answer, and is not going to."""

    job: Job
    reason: str


Command = Started | Ended | Charged | Settled | Abandoned
