"""The ledger: each attempt reserves the most that it could cost, and settles once for no more.

An attempt starts only if every limit that it draws on has room for its reservation, so no
interleaving can pass a limit. An attempt whose end nobody saw forfeits its whole reservation,
since its server may have billed all of that. It does no I/O and reads no clock.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from frlm_conductor.money.prices import spelt
from frlm_conductor.scheduling.fleet import Lane
from frlm_conductor.scheduling.jobs import AtRisk, Attempt, Job
from frlm_protocol.calls import MAX_REPLY_BYTES, Failure, Kind, Outcome, Reply, Usage
from frlm_protocol.money import FREE, Price, dollars

WARN_SHARE = 0.8
# Of what is left of a limit, the most that is reserved at once, and so that a crash can forfeit.
RESERVED_SHARE = 0.4
# Of a limit, the part within which calls may be asked ahead. The rest is for those that are needed.
AHEAD_SHARE = 0.8
# Of a limit, the most that can be lost to calls that are asked ahead and never needed.
AT_RISK_SHARE = 0.1
# No tokenizer makes more than a token of a byte, and this much covers a chat template.
TEMPLATE_TOKENS = 48
MIN_CAP_TOKENS = 16
_END_TOKENS = 4
_MAX_BYTES_PER_TOKEN = 16
_TYPICAL_REPLY_TOKENS = 128


class SpendingLimit(Struct, eq=False):
    name: str  # its flag, which is also what `stopped_by` says
    amount: int
    in_tokens: bool = False  # else in nanos
    spent: int = 0
    reserved: int = 0
    who: str | None = None  # the provider that it is for
    share: float = RESERVED_SHARE
    at_risk: AtRisk = field(default_factory=AtRisk)

    def has_room(self, need: int) -> bool:
        """An attempt that is alone may reserve all that is left."""
        left = self.amount - self.spent
        return self.reserved + need <= (left * self.share if self.reserved else left)

    def can_spare(self, need: int) -> bool:
        """Whether an early call may reserve this much. Half of what may be reserved stays free."""
        if self.share == 1:  # the limit is its call's own
            return self.has_room(need)
        if self.at_risk.amount + need > self.amount * AT_RISK_SHARE:
            return False
        held, left = self.reserved + need, self.amount - self.spent
        return self.spent + held <= self.amount * AHEAD_SHARE and held <= left * self.share / 2

    def __str__(self) -> str:
        amount = f"{self.amount:,}" if self.in_tokens else dollars(self.amount)
        return f"--{self.name} {self.who}={amount}" if self.who else f"--{self.name} {amount}"

    def warning(self) -> str | None:
        if not self.spent or self.spent < WARN_SHARE * self.amount:
            return None
        return f"{WARN_SHARE:.0%} of {self} is spent"


class _Reservation(NamedTuple):
    price: Price
    limits: Sequence[SpendingLimit]
    tight: SpendingLimit | None  # the limit for which the reply's cap was lowered


class CallBudget:
    """What one call may draw on. The scheduler asks it before every attempt."""

    def __init__(
        self,
        price: Callable[[Lane], Price | None],
        limits: Callable[[Lane], Sequence[SpendingLimit]],
        on_stop: Callable[[str], None] = lambda name: None,
    ) -> None:
        self._price = price
        self._limits = limits
        self._on_stop = on_stop
        self._held: dict[Attempt, _Reservation] = {}

    def price(self, lane: Lane) -> Price | None:
        return self._price(lane)

    def cap(self, job: Job, lane: Lane) -> int:
        """The cap on a reply that can be paid for just now, or 0."""
        wanted = lane.cap_tokens(job.request, job.prompt_tokens)
        price, limits = self._terms(lane)
        if not limits:
            return wanted if price else 0
        assert price
        if job.gives_way:
            cost, tokens = _most(job, price, wanted)
            needs = ((limit, tokens if limit.in_tokens else cost) for limit in limits)
            return wanted if all(not need or limit.can_spare(need) for limit, need in needs) else 0
        if not (short := _short(job, price, limits, wanted)):
            return wanted
        # Reservations mostly come back, so wait for those before settling for a shorter reply.
        if job.request.max_tokens or any(limit.reserved for limit in short):
            return 0
        caps = range(min(MIN_CAP_TOKENS, wanted), wanted)
        fitting = bisect_left(caps, True, key=lambda cap: bool(_short(job, price, limits, cap)))
        return caps[fitting - 1] if fitting else 0

    def can_pay(self, job: Job, lane: Lane) -> bool:
        """Whether it could, once every reservation has come back."""
        price, limits = self._terms(lane)
        return price is not None and not _exhausted(job, lane, price, limits)

    def likely_cost(self, job: Job, lane: Lane) -> int:
        price = self._price(lane) or FREE
        if price is FREE:
            return 0
        reply = min(job.request.max_tokens or _TYPICAL_REPLY_TOKENS, _TYPICAL_REPLY_TOKENS)
        if job.request.labels:
            reply = _END_TOKENS
        micros = int((lane.latency_s or 1) * 1e6)
        return price.cost(job.prompt_tokens, reply, job.size_bytes, micros)

    def refusal(self, job: Job, lanes: Iterable[Lane]) -> Failure | None:
        """Why none of these lanes could be paid, even if every reservation came back."""
        if job.gives_way:
            return None  # it waits until it is needed
        empty: SpendingLimit | None = None
        why = "no worker can be paid"
        for lane in lanes:
            price, limits = self._terms(lane)
            if price is None:
                why = unpriced(lane)
                continue
            short = _exhausted(job, lane, price, limits) if limits else ()
            if not short:
                return None
            empty = empty or short[0]
        return self._stop(job, empty) if empty else Failure(Kind.ACCOUNT, why)

    def reserve(self, attempt: Attempt) -> None:
        job, lane = attempt.job, attempt.lane
        price, limits = self._terms(lane)
        assert price
        if price is FREE and not limits:
            return
        cost, tokens = _most(job, price, attempt.cap)
        wanted = lane.cap_tokens(job.request, job.prompt_tokens)
        tight = _short(job, price, limits, wanted)[0] if attempt.cap < wanted else None
        for limit in limits:
            limit.reserved += (need := tokens if limit.in_tokens else cost)
            if job.tally:
                job.tally.risk(limit.at_risk, need)
        attempt.reserved_nanos, attempt.reserved_tokens = cost, tokens
        self._held[attempt] = _Reservation(price, limits, tight)

    def settle(self, attempt: Attempt, outcome: Outcome, now: float) -> Failure | None:
        """Sets the attempt's usage and cost. Gives a failure if the budget cut its reply short."""
        reply_bytes = len(outcome.text.encode()) if isinstance(outcome, Reply) else 0
        usage = attempt.usage = _believed(attempt, outcome, attempt.reply_bytes or reply_bytes)
        if attempt not in self._held:
            return None
        price, _, tight = self._held[attempt]
        tokens = usage.input_tokens + usage.output_tokens
        if tokens or isinstance(outcome, Reply):
            size_bytes = attempt.job.size_bytes + reply_bytes
            micros = int(max(0.0, now - attempt.started) * 1e6)
            cached = usage.cache_read_tokens, usage.cache_write_tokens
            cost = price.cost(usage.input_tokens, usage.output_tokens, size_bytes, micros, *cached)
            if price.listed and usage.billed_nanos is not None:
                cost = usage.billed_nanos
            attempt.cost_nanos = min(cost, attempt.reserved_nanos)
        self._release(attempt, attempt.cost_nanos, tokens)
        cut_short = isinstance(outcome, Failure) and outcome.kind is Kind.CUT_SHORT
        return self._stop(attempt.job, tight) if tight and cut_short else None

    def forfeit(self, attempt: Attempt) -> None:
        """For an attempt that has a reservation, and whose worker will never say what it used."""
        attempt.unconfirmed = True
        self._release(attempt, attempt.reserved_nanos, attempt.reserved_tokens)

    def _release(self, attempt: Attempt, spent_nanos: int, spent_tokens: int) -> None:
        for limit in self._held.pop(attempt).limits:
            held = attempt.reserved_tokens if limit.in_tokens else attempt.reserved_nanos
            spent = spent_tokens if limit.in_tokens else spent_nanos
            limit.reserved -= held
            limit.spent += spent
            if attempt.job.tally:
                attempt.job.tally.risk(limit.at_risk, spent - held)

    def _terms(self, lane: Lane) -> tuple[Price | None, Sequence[SpendingLimit]]:
        """The lane's price and the limits that it draws on. No price: it may not be used."""
        price, limits = self._price(lane), self._limits(lane)
        if price is None and lane.asking:
            return None, ()
        if price is None or price is FREE:
            limits = [limit for limit in limits if limit.in_tokens]
        return (price or FREE if limits else price), limits

    def _stop(self, job: Job, limit: SpendingLimit) -> Failure:
        if not job.optional:  # an audit that cannot be paid for is skipped, and stops nothing
            self._on_stop(limit.name)
        return Failure(
            Kind.LIMIT,
            f"the run reached {limit}: what is left "
            "does not cover the most that this call could cost",
        )


def unpriced(lane: Lane) -> str:
    if lane.asking:
        return (
            f"the worker {lane.worker.name} asks more than the conductor's price for it; to pay "
            f"that, give the conductor --price {lane.worker.operator}:{spelt(lane.asking)}"
        )
    if not (worker := lane.worker).trusted:
        return (
            f"the hosted model {lane.info.name} has no price on the untrusted worker "
            f"{worker.name}; give one, as in --price '{worker.operator}:input=1,output=4', "
            "or invite that worker with --trusted for the list price"
        )
    return (
        f"the hosted model {lane.info.name} has no known price; give one, as in "
        f"--price '{lane.info.name}:input=1,output=4', or a limit with --max-total-tokens"
    )


def _most_input_tokens(job: Job) -> int:
    return job.passes * (job.size_bytes + TEMPLATE_TOKENS)


def _most(job: Job, price: Price, cap: int) -> tuple[int, int]:
    """The most that an attempt could come to, in nanos and in tokens."""
    input_tokens = _most_input_tokens(job)
    size_bytes = job.size_bytes + min(cap * _MAX_BYTES_PER_TOKEN, MAX_REPLY_BYTES)
    used = input_tokens, cap, size_bytes, int(job.timeout_s * 1e6)
    cost = price.cost(*used)
    if price.cache_write:  # which can be dearer than plain input
        cost = max(cost, price.cost(*used, cache_write_tokens=input_tokens))
    return cost, input_tokens + cap


def _short(
    job: Job,
    price: Price,
    limits: Sequence[SpendingLimit],
    cap: int,
    *,
    count_reserved: bool = True,
) -> list[SpendingLimit]:
    cost, tokens = _most(job, price, cap)
    return [
        limit
        for limit in limits
        if (need := tokens if limit.in_tokens else cost)
        and (not limit.has_room(need) if count_reserved else limit.spent + need > limit.amount)
    ]


def _exhausted(
    job: Job, lane: Lane, price: Price, limits: Sequence[SpendingLimit]
) -> list[SpendingLimit]:
    """The limits that have too little left for even a short reply."""
    least = job.request.max_tokens or MIN_CAP_TOKENS
    least = min(least, lane.cap_tokens(job.request, job.prompt_tokens))
    return _short(job, price, limits, least, count_reserved=False)


def _believed(attempt: Attempt, outcome: Outcome, reply_bytes: int) -> Usage:
    """An untrusted worker is believed only as far as the bytes that the conductor saw."""
    usage = outcome.usage
    if attempt.lane.worker.trusted:
        return usage
    most_input = _most_input_tokens(attempt.job)
    most_output = min(attempt.cap, reply_bytes + _END_TOKENS) if reply_bytes else attempt.cap
    if usage.input_tokens <= most_input and usage.output_tokens <= most_output:
        return usage
    return Usage(min(usage.input_tokens, most_input), min(usage.output_tokens, most_output), True)
