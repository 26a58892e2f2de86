"""One operator's record: its score, how often it is audited, and the evidence against it.

Audits disagree with honest workers now and then, so no single one proves anything. Each adds to or
takes from a running sum that never goes below 0 (a CUSUM test), and only a sum of `PROOF` counts.
There are three such sums:

    suspicion   its answers are found wrong far more often than an honest worker's
    drift       they are found wrong now and then, which counts only if others' never are
    doubt       a peer contradicts them, and nobody could say which of the two is wrong
"""

from typing import Literal

from msgspec import Struct, field

PROOF = 9.0
PROBATION_AUDITS = 8
HALF_LIFE_S = 7 * 86_400
_KEPT = 1 - 1 / 200  # a measure forgets what lies further back than about 200 events
_FULL_SLOTS_FROM = 0.5
_MAX_WITNESSES = 32

Measure = Literal["completed", "agreed", "passed", "on time"]
Evidence = Literal["prefill", "same model", "other model"]

# What a failed and a passed audit each add. They are log-likelihood ratios: for the same model,
# of failing 55% of audits against 25%. Another model is often simply different.
_STEPS: dict[Evidence, tuple[float, float]] = {
    "prefill": (3.0, -0.8),
    "same model": (0.8, -0.5),
    "other model": (0.6, -2.0),
}
# For a failure by the same model, while the operator has yet to pass a single audit.
_NEWCOMER_STEP = 1.8
_DRIFT_STEPS = (1.9, -0.09)  # of failing 10% against 1.5%
# Where each measure starts, as (good, all). Only passing checks is not taken on trust.
_PRIORS: dict[Measure, tuple[float, float]] = {
    "completed": (4, 4),
    "agreed": (4, 4),
    "passed": (3, 4),
    "on time": (4, 4),
}


class Reputation(Struct, eq=False):
    """It is stored as JSON under these field names."""

    trusted: bool = False
    counts: dict[Measure, tuple[float, float]] = field(default_factory=dict)
    suspicion: float = 0.0
    drift: float = 0.0
    doubt: float = 0.0
    audits: float = 0.0  # those begun
    quarantined: str | None = None  # why
    disputed_with: list[str] = field(default_factory=list)  # operators
    # Other untrusted operators: how many audits each has passed it in, and which have outvoted it.
    witnesses: dict[str, int] = field(default_factory=dict)
    accusers: list[str] = field(default_factory=list)
    aged: float = 0.0  # when decay was last applied, by the wall clock
    score: float = 1.0
    awaiting: int = 0  # audits under way; not kept across a restart
    owed: int = 0  # answers still to be audited, so that a suspect can be compared with it

    def __post_init__(self) -> None:
        self._rescore()

    def note(self, measure: Measure, good: bool) -> None:
        self._count(measure, good)
        if not good or self.score < 1:
            self._rescore()

    def note_answer(self) -> None:
        self._count("completed", True)
        self.note("on time", True)

    def note_audit(self, evidence: Evidence, passed: bool) -> bool:
        """True if its suspicion now amounts to proof."""
        self.suspicion = self._stepped(self.suspicion, evidence, passed)
        if passed:
            self.doubt = self._stepped(self.doubt, evidence, passed)
        if not self.suspicion:
            self.accusers = []
        self.note("passed", passed)
        return self.suspicion >= PROOF

    def note_drift(self, passed: bool) -> bool:
        """For an audit by an arbiter with the same model. True if the drift amounts to proof."""
        self.drift = min(max(0.0, self.drift + _DRIFT_STEPS[passed]), PROOF)
        return self.drift >= PROOF

    def note_contradiction(self, evidence: Evidence) -> bool:
        """For one that nobody could settle. True if the doubt now amounts to a dispute."""
        self.doubt = self._stepped(self.doubt, evidence, False)
        return self.doubt >= PROOF

    def note_witness(self, operator: str) -> None:
        self.witnesses[operator] = self.witnesses.pop(operator, 0) + 1
        if len(self.witnesses) > _MAX_WITNESSES:
            del self.witnesses[next(iter(self.witnesses))]

    def quarantine(self, why: str) -> None:
        self.quarantined = why
        self._rescore()

    def release(self) -> None:
        """Lifts a quarantine that rested on liars' word. It starts again as a newcomer."""
        self.quarantined, self.accusers, self.counts = None, [], {}
        self.suspicion = self.drift = self.doubt = self.audits = 0.0
        self._rescore()

    @property
    def is_suspect(self) -> bool:
        return bool(self.suspicion or self.drift or self.doubt)

    @property
    def on_probation(self) -> bool:
        """Whether its first audits have yet to come back."""
        return self.audits - self.awaiting < PROBATION_AUDITS

    def audit_rate(self, settled_rate: float) -> float:
        if self.trusted or not (settled_rate or self.disputed_with):
            return 0.0
        if self.is_suspect or self.owed:
            return 1.0
        return max(settled_rate, min(1.0, PROBATION_AUDITS / (self.audits + 1)))

    @property
    def held_back(self) -> bool:
        """Whether it must wait for its audits, so that a fast liar cannot outrun them."""
        return self.awaiting >= PROBATION_AUDITS and bool(self.suspicion or self.on_probation)

    def slots(self, offered: int) -> int:
        if self.trusted or self.score >= _FULL_SLOTS_FROM:
            return offered
        return max(1, int(offered * self.score / _FULL_SLOTS_FROM))

    def age(self, now: float) -> None:
        """Good and bad fade alike, back to a newcomer's record. Quarantine and disputes do not."""
        keep = 0.5 ** (max(0.0, now - self.aged) / HALF_LIFE_S) if self.aged else 1.0
        self.counts = {name: (g * keep, t * keep) for name, (g, t) in self.counts.items()}
        self.suspicion *= keep
        self.drift *= keep
        self.audits *= keep
        self.aged = now
        self._rescore()

    def rates(self) -> dict[Measure, float]:
        rates = {}
        for name, (prior_good, prior_total) in _PRIORS.items():
            goods, total = self.counts.get(name, (0.0, 0.0))
            start = prior_total if self.trusted else prior_good
            rates[name] = (goods + start) / (total + prior_total)
        return rates

    def _stepped(self, total: float, evidence: Evidence, passed: bool) -> float:
        step = _STEPS[evidence][passed]
        if evidence == "same model" and not passed and not self.counts.get("passed", (0, 0))[0]:
            step = _NEWCOMER_STEP
        total += step
        # Sums of such steps miss their round figures by a little.
        return PROOF if total > PROOF - 0.01 else total if total > 0.01 else 0.0

    def _count(self, measure: Measure, good: bool) -> None:
        goods, total = self.counts.get(measure, (0.0, 0.0))
        self.counts[measure] = goods * _KEPT + good, total * _KEPT + 1

    def _rescore(self) -> None:
        rates = self.rates()
        # Being slow is a lesser fault than being wrong, and costs half the score at most.
        score = rates["completed"] * rates["agreed"] * rates["passed"] * (1 + rates["on time"]) / 2
        self.score = 0.0 if self.quarantined else score
