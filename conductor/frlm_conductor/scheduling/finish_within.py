"""`--finish-within`: which lanes a run may use, so as to end in time for the least money.

A few times a second, the calls that are left are shared out over the time that is left, the
cheapest lanes first. A dearer price is paid only for the calls that the cheaper ones leave over.
It does no I/O and reads no clock.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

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
_NEARLY_TIMED_OUT = 0.75  # of a job's timeout, after which an answer matters more than its price
_LEAST_LATENCY_S = 0.001


class _Allowance(Struct):
    """How many more attempts the lanes of one price may start."""

    calls: float


class _Plan(Struct):
    typical: Job
    began: float
    calls: float = 1
    usable: list[Lane] = field(default_factory=list)
    lanes: dict[Lane, _Allowance] = field(default_factory=dict)
    # For jobs that only these lanes can take, such as a second replica or a long prompt.
    narrower: dict[tuple[Lane, ...], dict[Lane, _Allowance]] = field(default_factory=dict)


class FinishWithin:
    def __init__(self, started: float, duration_s: float, held: Callable[[], int]) -> None:
        """`held` counts the calls that the program has asked for, and are not yet jobs."""
        self.is_out_of_reach = False  # at some time, not even every lane at work was enough
        self._end = started + duration_s
        self._duration_s = duration_s
        self._held = held
        self._plans: dict[Route, _Plan] = {}
        self._now = started
        self._ours: Counter[Lane] = Counter()  # the run's attempts on each lane
        self._stuck: set[Lane] = set()  # all of those have nearly timed out

    def has_plan(self, route: Route) -> bool:
        return route in self._plans

    def allows(self, job: Job, lane: Lane) -> bool:
        """A job that none of the planned lanes can take has a plan among those that can."""
        plan = self._plans[job.route]
        if _is_open(plan.lanes, lane) or self._has_nearly_timed_out(job):
            return True
        if _has_place(plan.lanes, job):
            return False
        able = tuple(each for each in plan.usable if _can_take(job, each))
        if able not in plan.narrower:
            plan.narrower[able] = self._share_out(plan, able)[0]
        return _is_open(plan.narrower[able], lane) or not _has_place(plan.narrower[able], job)

    def started(self, job: Job, lane: Lane) -> None:
        plan = self._plans[job.route]
        for lanes in (plan.lanes, *plan.narrower.values()):
            if allowance := lanes.get(lane):
                allowance.calls -= 1

    def add(self, job: Job, fleet: Fleet, now: float) -> None:
        """The first job of its route."""
        self._now, self._plans[job.route] = now, _Plan(job, now)
        self._renew(self._plans[job.route], fleet)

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
        self._now, self._ours = now, Counter()
        lively: set[Lane] = set()
        for attempt in attempts:
            if attempt.job.route in self._plans:
                self._ours[attempt.lane] += 1
                if now - attempt.started < _NEARLY_TIMED_OUT * attempt.job.timeout_s:
                    lively.add(attempt.lane)
                usual_s = attempt.lane.latency_s or math.inf
                is_overdue = now - attempt.started > _OVERDUE * usual_s or now > self._last_start
                calls[attempt.job.route] += is_overdue
        self._stuck = self._ours.keys() - lively
        for route, plan in self._plans.items():
            plan.calls = calls[route]
            self._renew(plan, fleet)

    @property
    def _last_start(self) -> float:
        return self._end - _KEPT_SHARE * self._duration_s

    def _has_nearly_timed_out(self, job: Job) -> bool:
        return job.elapsed_s(self._now) >= _NEARLY_TIMED_OUT * job.timeout_s

    def _renew(self, plan: _Plan, fleet: Fleet) -> None:
        job = plan.typical
        lanes = (each for each in fleet.serving(job.route) if each not in self._stuck)
        plan.usable = [each for each in lanes if each.healthy and job.budget.can_pay(job, each)]
        plan.lanes, is_out_of_reach = self._share_out(plan, plan.usable)
        plan.narrower = {}
        self.is_out_of_reach |= is_out_of_reach

    def _share_out(self, plan: _Plan, lanes: Sequence[Lane]) -> tuple[dict[Lane, _Allowance], bool]:
        """Also gives whether those lanes are known to be too slow for the plan's calls."""
        job, calls, ours, now = plan.typical, plan.calls, self._ours, self._now
        measured = sorted(lane.latency_s for lane in lanes if lane.latency_s)
        # Until a lane answers it is taken for an average one, or for as slow as the wait so far.
        assumed_s = measured[len(measured) // 2] if measured else now - plan.began
        by_cost: defaultdict[int, list[Lane]] = defaultdict(list)
        for lane in lanes:
            by_cost[job.budget.likely_cost(job, lane)].append(lane)

        left, rate, allowed = calls, 0.0, dict[Lane, _Allowance]()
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
            if not allowed:  # nothing is cheaper
                allowed = dict.fromkeys(in_time, _Allowance(math.inf))
            elif left > _NEEDED_SHARE * capacity:
                allowed |= dict.fromkeys(in_time, _Allowance(left))
            left -= _COUNTED_SHARE * capacity
        is_too_many = calls > max(0.0, rate * (self._end - now))
        if left > 0:  # price no longer matters, but a slow lane must not get one of the last calls
            longest_s = 0.0 if is_too_many else (self._end - now) / _SLOWEST
            quick = [lane for lane in lanes if (lane.latency_s or assumed_s) <= longest_s]
            allowed = dict.fromkeys(quick, _Allowance(math.inf))
        return allowed, is_too_many and bool(measured)


def _is_open(allowed: dict[Lane, _Allowance], lane: Lane) -> bool:
    return lane in allowed and allowed[lane].calls > 0


def _has_place(allowed: dict[Lane, _Allowance], job: Job) -> bool:
    return any(_is_open(allowed, each) and _can_take(job, each) for each in allowed)


def _can_take(job: Job, lane: Lane) -> bool:
    is_able = lane.healthy and job.fits(lane) and lane.worker.id not in job.shunned
    return is_able and job.budget.can_pay(job, lane)
