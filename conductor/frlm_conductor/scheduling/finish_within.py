"""`--finish-within`: which lanes a run may use, so as to end in time for the least money.

A few times a second, the calls that are left are shared out over the time that is left, the
cheapest lanes first. A dearer price is paid only for the calls that the cheaper ones leave over.
It does no I/O and reads no clock.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from msgspec import Struct, field

from frlm_conductor.scheduling.fleet import Fleet, Lane, Route
from frlm_conductor.scheduling.jobs import Attempt, Job

# Of the whole duration. It is kept for stragglers, and for calls that follow from these answers.
_KEPT_SHARE = 0.02
# Of what the cheaper lanes could still do. The rest allows for some of them leaving.
_COUNTED_SHARE = 0.93
# A price is first paid once its lanes are needed for this share of the time that is left. Until
# then, a cheaper worker may yet join.
_NEEDED_SHARE = 0.1
_SLOWEST = 1.5  # times its usual time, which a lane must still have once every price is paid
_OVERDUE = 3  # times its lane's usual time, after which an attempt counts as still to be made
_LEAST_LATENCY_S = 0.001


class _Allowance(Struct):
    """How many more attempts the lanes of one price may start."""

    calls: float


class _Plan(Struct):
    typical: Job
    began: float
    lanes: dict[Lane, _Allowance] = field(default_factory=dict)


class FinishWithin:
    def __init__(self, started: float, duration_s: float, held: Callable[[], int]) -> None:
        """`held` counts the calls that the program has asked for, and are not yet jobs."""
        self.is_out_of_reach = False  # at some time, not even every lane at work was enough
        self._end = started + duration_s
        self._duration_s = duration_s
        self._held = held
        self._plans: dict[Route, _Plan] = {}

    def has_plan(self, route: Route) -> bool:
        return route in self._plans

    def allows(self, job: Job, lane: Lane) -> bool:
        """A job that none of the planned lanes can take may go anywhere."""
        lanes = self._plans[job.route].lanes
        if lane in lanes and lanes[lane].calls > 0:
            return True
        return not any(
            allowance.calls > 0 and each.healthy and _can_take(job, each)
            for each, allowance in lanes.items()
        )

    def started(self, job: Job, lane: Lane) -> None:
        if allowance := self._plans[job.route].lanes.get(lane):
            allowance.calls -= 1

    def add(self, job: Job, fleet: Fleet, now: float) -> None:
        """The first job of its route."""
        self._plans[job.route] = plan = _Plan(job, now)
        self._share_out(plan, 1, Counter(), fleet, now)

    def revise(
        self,
        fleet: Fleet,
        heads: Iterable[Job],
        queued: Counter[Route],
        attempts: Iterable[Attempt],
        now: float,
    ) -> None:
        calls = Counter({route: queued[route] for route in self._plans})
        for route, _ in calls.most_common(1):
            calls[route] += max(0, self._held())
        for job in heads:
            self._plans[job.route].typical = job
        ours: Counter[Lane] = Counter()
        for attempt in attempts:
            if attempt.job.route in self._plans:
                ours[attempt.lane] += 1
                usual_s = attempt.lane.latency_s or math.inf
                is_overdue = now - attempt.started > _OVERDUE * usual_s or now > self._last_start
                calls[attempt.job.route] += is_overdue
        for route, plan in self._plans.items():
            self._share_out(plan, calls[route], ours, fleet, now)

    @property
    def _last_start(self) -> float:
        return self._end - _KEPT_SHARE * self._duration_s

    def _share_out(
        self, plan: _Plan, calls: float, ours: Counter[Lane], fleet: Fleet, now: float
    ) -> None:
        job = plan.typical
        lanes = [each for each in fleet.serving(job.route) if each.healthy]
        lanes = [each for each in lanes if job.budget.can_pay(job, each)]
        measured = sorted(lane.latency_s for lane in lanes if lane.latency_s)
        # Until a lane answers it is taken for an average one, or for as slow as the wait so far.
        assumed_s = measured[len(measured) // 2] if measured else now - plan.began
        by_cost: defaultdict[int, list[Lane]] = defaultdict(list)
        for lane in lanes:
            by_cost[job.budget.likely_cost(job, lane)].append(lane)

        left, rate, plan.lanes = calls, 0.0, {}
        for cost in sorted(by_cost):
            capacity, in_time = 0.0, []
            for lane in by_cost[cost]:
                latency_s = max(lane.latency_s or assumed_s, _LEAST_LATENCY_S)
                # Other runs keep the slots that they have, up to half.
                slots = lane.slots - min(max(0, lane.running - ours[lane]), lane.slots / 2)
                rate += slots / latency_s
                if (rounds := (self._last_start - now) / latency_s) >= 1:
                    # What is running is half done, and so is the round that the time cuts off.
                    capacity += max(0.0, slots * (rounds - 0.5) - ours[lane] / 2)
                    in_time.append(lane)
            if not plan.lanes:  # nothing is cheaper
                plan.lanes = dict.fromkeys(in_time, _Allowance(math.inf))
            elif left > _NEEDED_SHARE * capacity:
                plan.lanes |= dict.fromkeys(in_time, _Allowance(left))
            left -= _COUNTED_SHARE * capacity
        is_too_many = calls > max(0.0, rate * (self._end - now))
        self.is_out_of_reach |= is_too_many and bool(measured)
        if left > 0:  # price no longer matters, but a slow lane must not get one of the last calls
            longest_s = 0.0 if is_too_many else (self._end - now) / _SLOWEST
            quick = [lane for lane in lanes if (lane.latency_s or assumed_s) <= longest_s]
            plan.lanes = dict.fromkeys(quick, _Allowance(math.inf))


def _can_take(job: Job, lane: Lane) -> bool:
    is_open = job.fits(lane) and lane.worker.id not in job.shunned
    return is_open and job.budget.can_pay(job, lane)
