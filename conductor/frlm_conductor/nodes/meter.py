"""Running totals of the attempts that have ended since the conductor started."""

from bisect import bisect_left
from collections import Counter
from typing import get_args

from msgspec import Struct, field

from frlm_conductor.scheduling.jobs import Attempt
from frlm_protocol.calls import Outcome, Reply, Venue

ANSWERED = "answered"
LATENCY_BOUNDS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Totals(Struct):
    outcomes: Counter[str] = field(default_factory=Counter)  # ANSWERED, or a failure's kind
    input_tokens: int = 0
    output_tokens: int = 0
    cost_nanos: int = 0
    # Of answers: how many fell within each bound and not the one before, then beyond the last.
    latencies: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS_S) + 1))
    latency_s: float = 0.0


class Meter:
    def __init__(self) -> None:
        self.venues: dict[Venue, Totals] = {venue: Totals() for venue in get_args(Venue)}

    def note(self, attempt: Attempt, outcome: Outcome, now: float) -> None:
        totals = self.venues[attempt.lane.worker.venue]
        totals.input_tokens += attempt.usage.input_tokens
        totals.output_tokens += attempt.usage.output_tokens
        totals.cost_nanos += attempt.cost_nanos
        if isinstance(outcome, Reply):
            totals.outcomes[ANSWERED] += 1
            totals.latencies[bisect_left(LATENCY_BOUNDS_S, now - attempt.started)] += 1
            totals.latency_s += now - attempt.started
        else:
            totals.outcomes[outcome.kind.value] += 1
