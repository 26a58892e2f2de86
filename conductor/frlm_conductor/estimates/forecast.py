"""The sums of a dry run: calls, tokens, cost and time, and what they leave unsure."""

from collections import Counter

from frlm_conductor.estimates.speeds import Speed, Speeds
from frlm_conductor.estimates.stand_ins import ROOT_TURNS, reply_tokens
from frlm_conductor.root.loop import Ending
from frlm_conductor.runs.executor import TracedCall
from frlm_conductor.runs.parts import RunParts, jobs_for
from frlm_conductor.scheduling.fleet import Lane, Route
from frlm_protocol.calls import BYTES_PER_TOKEN, estimate_tokens
from frlm_protocol.errors import UsageError
from frlm_protocol.money import NANOS_PER_USD
from frlm_protocol.runs import Estimate

MAX_DRY_RUN_S = 120


class Forecast:
    def __init__(self, run: RunParts, speeds: Speeds) -> None:
        self.too_long = 0  # prompts that no window holds
        self._run = run
        self._speeds = speeds
        self._stand_ins = 0
        self._calls = self._input_tokens = self._output_tokens = self._cost_nanos = 0
        self._unpriced: set[str] = set()
        self._timings: dict[Route, list[tuple[Lane, int, Speed]]] = {}
        # A round is the calls that a program makes before it reads an answer.
        self._rounds: list[tuple[float, float]] = []  # its longest call, and its time when spread
        self._round_began = self._asked = -1

    def count(self, call: TracedCall, lanes: list[Lane]) -> None:
        """A call that got a stand-in, where one of these lanes would have answered it."""
        self._stand_ins += 1
        size_bytes, written = call.request.size_bytes(), reply_tokens(call.request)
        read, copies = estimate_tokens(size_bytes), _copies(call)
        size_bytes += written * BYTES_PER_TOKEN
        if call.route not in self._timings:
            self._timings[call.route] = [
                (lane, lane.slots if lane.info.server else 1, self._speeds.of(lane.info))
                for lane in lanes
            ]
        # Each lane takes a share of the calls in proportion to how many it ends in a second.
        per_s = cost_per_s = slots_in_all = 0.0
        for lane, slots, speed in self._timings[call.route]:
            seconds = speed.seconds(read, written)
            per_s += slots / seconds
            slots_in_all += slots
            if price := self._run.account.price(lane):
                cost = price.cost(read, written, size_bytes, int(seconds * 1e6))
                cost_per_s += cost * slots / seconds
            else:
                self._unpriced.add(lane.info.name)
        self._calls += copies
        self._input_tokens += copies * read
        self._output_tokens += copies * written
        self._cost_nanos += copies * round(cost_per_s / per_s)
        if copies:
            self._take_time(call, slots_in_all / per_s, copies / per_s)

    def _take_time(self, call: TracedCall, alone_s: float, spread_s: float) -> None:
        # A large batch arrives in parts, but adds to `asked` only once.
        asked = self._run.state.asked + self._run.state.total("turns")
        is_later = asked != self._asked and self._run.journal.group != self._round_began
        if not self._rounds or (call.informed and is_later):
            self._rounds.append((0.0, 0.0))
            self._round_began = self._run.journal.group
        self._asked = asked
        longest_s, total_s = self._rounds[-1]
        self._rounds[-1] = max(longest_s, alone_s), total_s + spread_s

    def estimate(self, ending: Ending | None) -> Estimate:
        if ending and ending.error and not self._stand_ins:
            raise UsageError(f"the program failed before any call:\n{ending.error.rstrip()}")
        unsure = self._why_unsure(ending)
        return Estimate(
            calls=self._calls,
            cached=self._run.state.cached,
            input_tokens=self._input_tokens,
            output_tokens=self._output_tokens,
            cost=None if self._unpriced else self._cost_nanos / NANOS_PER_USD,
            seconds=round(sum(map(max, self._rounds)), 1),
            so_far=unsure is not None,
            notes=(*filter(None, [unsure]), *self._notes()),
        )

    def _why_unsure(self, ending: Ending | None) -> str | None:
        if ending is None:
            return f"This is the estimate so far: the dry run was stopped after {MAX_DRY_RUN_S} s."
        if self._run.state.stopped_by:
            return (
                f"This is the estimate so far: the run would reach --{self._run.state.stopped_by}."
            )
        if ending.error:  # which may quote a stand-in
            return "This is the estimate so far: the program could not go on without real answers."
        if self._run.state.total("turns"):
            return (
                "A root's program is not known beforehand. This is for one full read of the "
                f"context, and {ROOT_TURNS} turns."
            )
        if len(self._rounds) > 1:
            return (
                "This is the estimate so far: the program asks more after it has read answers, "
                "and real ones may lead it to ask more or less."
            )
        return None

    def _notes(self) -> list[str]:
        options, notes = self._run.spec.options, []
        if gaps := self._run.spec.manifest.gaps:
            notes.append(f"Gaps in the input, which `frlm inspect` lists: {len(gaps):,}.")
        if self.too_long:
            notes.append(f"Left out, as too long for the window: {self.too_long:,} prompts.")
        if self._unpriced:
            notes.append(f"No price is known for {', '.join(sorted(self._unpriced))}; see --price.")
        notes += self._run.account.unmatched()
        if self._cost_nanos > options.max_cost * NANOS_PER_USD:
            notes.append(f"The run would stop at --max-cost {options.max_cost:g}.")
        if self._input_tokens + self._output_tokens > (options.max_total_tokens or float("inf")):
            notes.append(f"The run would stop at --max-total-tokens {options.max_total_tokens}.")
        slots_of: Counter[tuple[str, str]] = Counter()
        for lane, slots, speed in {each for timings in self._timings.values() for each in timings}:
            slots_of[lane.info.name, speed.basis] += slots
        for (model, basis), slots in sorted(slots_of.items()):
            notes.append(f"Time for {model}: {slots:,} at a time, at {basis}.")
        return notes


def _copies(call: TracedCall) -> int:
    """The calls that its tier takes if all goes well. `verify` has one answer already."""
    is_agreed = call.policy and call.policy.tier == "redundant"
    return jobs_for(call.policy) - (call.claimed is not None and not is_agreed)
