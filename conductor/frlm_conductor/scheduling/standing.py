"""An operator's record: its reputation, how often it is audited, and whether it is a cheat.

Audits disagree with honest workers now and then, so no single one convicts. Each adds to or takes
from a running sum of suspicion that never goes below 0 (a CUSUM test). Its steps are log-likelihood
ratios, so an honest operator reaches `PROOF` about once in e^PROOF audits or less.
"""

from typing import Literal

from msgspec import Struct, field

PROOF = 9.0
PROBATION_AUDITS = 8
HALF_LIFE_S = 7 * 86_400
_KEPT = 1 - 1 / 200  # a measure forgets what lies further back than about 200 events
_FULL_SLOTS_FROM = 0.5

Measure = Literal["completed", "agreed", "passed", "on time"]
Evidence = Literal["prefill", "same model", "other model"]

# What a failed and a passed audit each do to suspicion. Another model is often simply different.
_STEPS: dict[Evidence, tuple[float, float]] = {
    "prefill": (3.0, -0.8),
    "same model": (1.8, -0.8),
    "other model": (0.6, -2.0),
}
# Where each measure starts, as (good, all). Only passing checks is not taken on trust.
_PRIORS: dict[Measure, tuple[float, float]] = {
    "completed": (4, 4),
    "agreed": (4, 4),
    "passed": (3, 4),
    "on time": (4, 4),
}


class Standing(Struct, eq=False):
    trusted: bool = False
    counts: dict[Measure, tuple[float, float]] = field(default_factory=dict)
    suspicion: float = 0.0
    audits: float = 0.0  # those begun
    quarantined: str | None = None  # why
    aged: float = 0.0  # when decay was last applied, by the wall clock
    score: float = 1.0
    awaiting: int = 0  # audits under way; not kept across a restart

    def __post_init__(self) -> None:
        self._rescore()

    def note(self, measure: Measure, good: bool) -> None:
        self._count(measure, good)
        if not good or self.score < 1:
            self._rescore()

    def note_answer(self) -> None:
        self._count("completed", True)
        self.note("on time", True)

    def weigh(self, evidence: Evidence, passed: bool, why: str) -> bool:
        """Takes an audit's finding. True if that proves the operator a cheat."""
        self.note("passed", passed)
        self.suspicion = max(0.0, self.suspicion + _STEPS[evidence][passed])
        if self.suspicion < PROOF - 0.01 or self.trusted or self.quarantined:
            return False
        self.quarantined = why
        self._rescore()
        return True

    def audit_rate(self, settled_rate: float) -> float:
        if self.trusted or not settled_rate:
            return 0.0
        if self.suspicion:
            return 1.0
        return max(settled_rate, min(1.0, PROBATION_AUDITS / (self.audits + 1)))

    @property
    def held_back(self) -> bool:
        """Whether it must wait for its audits, so that a fast liar cannot outrun them."""
        if self.awaiting < PROBATION_AUDITS:
            return False
        return bool(self.suspicion) or self.audits - self.awaiting < PROBATION_AUDITS

    def slots(self, offered: int) -> int:
        if self.trusted or self.score >= _FULL_SLOTS_FROM:
            return offered
        return max(1, int(offered * self.score / _FULL_SLOTS_FROM))

    def age(self, now: float) -> None:
        """Good and bad fade alike, back to a newcomer's record. Quarantine does not."""
        keep = 0.5 ** (max(0.0, now - self.aged) / HALF_LIFE_S) if self.aged else 1.0
        self.counts = {name: (g * keep, t * keep) for name, (g, t) in self.counts.items()}
        self.suspicion *= keep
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

    def _count(self, measure: Measure, good: bool) -> None:
        goods, total = self.counts.get(measure, (0.0, 0.0))
        self.counts[measure] = goods * _KEPT + good, total * _KEPT + 1

    def _rescore(self) -> None:
        rates = self.rates()
        # Being slow is a lesser fault than being wrong, and costs half the score at most.
        score = rates["completed"] * rates["agreed"] * rates["passed"] * (1 + rates["on time"]) / 2
        self.score = 0.0 if self.quarantined else score
