"""Learns from real jobs how many a server takes at once. It does no I/O and reads no clock.

Two bounds apply. `Tolerance` follows the server's refusals. `ConcurrencyProbe` looks for the point
past which more calls only queue: it doubles or halves the calls in flight, and sees whether latency
follows. It compares each round only with the one before, so there is no baseline to go stale when
the jobs change size, and a wrong turn lasts only until the next probe.
"""

import math

from msgspec import Struct, field

from frlm_protocol.calls import Failure, Kind, Outcome, Reply

FIRST_SLOTS = 16
MAX_SLOTS = 512
# Calls that take this long could time out if there were twice as many.
MAX_GROWING_LATENCY_S = 60.0
# A server that has answered only a few of its first calls by now is queueing the rest.
STALL_S = 30.0
MAX_REST_ROUNDS = 32

# Latency goes as the calls in flight to this power: 0 with room to spare, and 1 in a queue.
_QUEUEING_POWER = 0.6
# So short a queue harms nothing, and lets messages, signatures and commits carry many calls each.
_INSTANT_S = 0.05
_MIN_ROUND_CALLS = 8
_CAREFUL_ROUND_CALLS = 32


class TimedCall(Struct, eq=False):
    started: float
    in_flight: int  # as it started, itself included


class _Round(Struct):
    """The first calls to start with the slots at least half full."""

    size: int
    open: set[TimedCall] = field(default_factory=set)
    done: list[tuple[TimedCall, float]] = field(default_factory=list)

    def measure(self, now: float) -> tuple[float, float]:
        """Mean logs of calls in flight and of latency."""
        # A call that is still open counts as a usual one, until it has taken longer than that.
        usual_s = sorted(latency_s for _, latency_s in self.done)[len(self.done) // 2]
        calls = self.done + [(call, max(now - call.started, usual_s)) for call in self.open]
        return (
            sum(math.log(call.in_flight) for call, _ in calls) / len(calls),
            sum(math.log(latency_s) for _, latency_s in calls) / len(calls),
        )


class ConcurrencyProbe:
    def __init__(self) -> None:
        self.slots = self._knee = FIRST_SLOTS
        self._rising = True
        self._round = _Round(_MIN_ROUND_CALLS)
        self._before: tuple[float, float] | None = None
        self._opening: list[float] | None = []  # latencies, until the first round ends
        self._rest_calls = 0
        self._rest_rounds = 0

    def start(self, call: TimedCall) -> None:
        round_ = self._round
        wanted = not self._rest_calls and len(round_.open) + len(round_.done) < round_.size
        if wanted and self.slots / 2 < call.in_flight <= self.slots:
            round_.open.add(call)

    def drop(self, call: TimedCall) -> None:
        self._round.open.discard(call)

    def answered(self, call: TimedCall, now: float) -> None:
        round_, latency_s = self._round, max(now - call.started, _INSTANT_S)
        if self._opening is not None and len(self._opening) < FIRST_SLOTS:
            self._opening.append(latency_s)
        if self._rest_calls:
            self._rest_calls -= 1
            if not self._rest_calls:
                self._try(self._knee)
        elif call in round_.open:
            round_.open.remove(call)
            round_.done.append((call, latency_s))
            if len(round_.done) >= round_.size * 3 / 4:
                self._conclude(*round_.measure(now))

    def cut_if_stalled(self, now: float) -> bool:
        """The first slots are a guess, and a slow server would take too long to refute it."""
        answers, waiting = self._opening, self._round.open
        if not answers or not waiting or len(answers) > FIRST_SLOTS / 4:
            return False
        if now - max(call.started for call in waiting) < max(STALL_S, 1.5 * answers[0]):
            return False
        self._opening = None
        self._knee = sum(latency_s < 1.5 * answers[0] for latency_s in answers)
        self._try(self._knee)
        return True

    def _conclude(self, load: float, latency: float) -> None:
        before, self._before = self._before, (load, latency)
        if self._opening:
            # Answers that came in waves suggest a queue, so look down before adding to it.
            self._rising = math.exp(latency) < 1.8 * min(self._opening)
            self._opening = None
        if before:
            rise = latency - before[1] if self._rising else before[1] - latency
            queueing = rise > _QUEUEING_POWER * max(abs(load - before[0]), math.log(1.5))
            if queueing == self._rising:
                self._rest()
                return
            self._knee = self.slots
            self._rest_rounds //= 2
        if self._rising and self.slots < MAX_SLOTS and math.exp(latency) < MAX_GROWING_LATENCY_S:
            self._try(min(2 * self.slots, MAX_SLOTS))
        elif not self._rising and self.slots > 1:
            self._try(self.slots // 2)
        else:
            self._rest()

    def _try(self, slots: int) -> None:
        self.slots = slots
        least = _CAREFUL_ROUND_CALLS if self._rest_rounds else _MIN_ROUND_CALLS
        self._round = _Round(max(least, slots // 2))

    def _rest(self) -> None:
        """Stays a little above the knee, so that the server never waits for its next call."""
        self._rest_rounds = min(2 * self._rest_rounds + 1, MAX_REST_ROUNDS)
        self._try(min(math.ceil(1.5 * self._knee), MAX_SLOTS))
        self._rest_calls = self._rest_rounds * max(self.slots, _MIN_ROUND_CALLS)
        self._rising, self._before = not self._rising, None


class Tolerance:
    """Each refusal takes one slot, which leaves as many as the server accepted.

    Rounds with no refusal give back one, then two, then four.
    """

    def __init__(self, most: int) -> None:
        self.slots = self._most = most
        self._step = 1
        self._answers = 0

    def refused(self, slots: int) -> None:
        self.slots, self._step, self._answers = max(1, slots - 1), 1, 0

    def answered(self, slots: int) -> None:
        self._answers += 1
        if self.slots < self._most and self._answers >= max(slots, _MIN_ROUND_CALLS):
            self.slots = min(self.slots + self._step, self._most)
            self._step, self._answers = 2 * self._step, 0


class Concurrency:
    def __init__(self, given: int | None) -> None:
        self.running = 0
        self._tolerance = Tolerance(given or MAX_SLOTS)
        self._probe = None if given else ConcurrencyProbe()

    @property
    def slots(self) -> int:
        tolerated = self._tolerance.slots
        return min(tolerated, self._probe.slots) if self._probe else tolerated

    def start(self, now: float) -> TimedCall:
        self.running += 1
        call = TimedCall(now, self.running)
        if self._probe:
            self._probe.start(call)
        return call

    def finish(self, call: TimedCall, outcome: Outcome | None, now: float) -> None:
        """The outcome is None for a call that was cancelled."""
        self.running -= 1
        if isinstance(outcome, Reply):
            self._tolerance.answered(self.slots)
            if self._probe:
                self._probe.answered(call, now)
            return
        if isinstance(outcome, Failure) and outcome.kind is Kind.BUSY:
            self._tolerance.refused(self.slots)
        if self._probe:
            self._probe.drop(call)

    def surplus(self, now: float) -> int:
        """How many of the newest calls to take back before they time out in the server's queue."""
        if self._probe and self._probe.cut_if_stalled(now):
            return max(0, self.running - self.slots)
        return 0
