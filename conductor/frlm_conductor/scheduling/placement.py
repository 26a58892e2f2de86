"""Which free lane a job should go to."""

import math
from collections.abc import Container, Iterator
from itertools import islice

from frlm_conductor.scheduling.fleet import Fleet, Lane
from frlm_conductor.scheduling.indexes import Openings, Tier
from frlm_conductor.scheduling.jobs import Job
from frlm_conductor.scheduling.routing import fitting
from frlm_protocol.calls import STRANGERS, Venue

# Comparing a few lanes does nearly as well as comparing all, at a cost that no fleet raises.
# Some are taken from every price and venue, so the cheapest is always among them.
_LANES_COMPARED = 16
# Of each price and venue, for a job that lanes turn down for want of money, pool or window.
LANES_TRIED = 64
# At one price, a further venue must be this much quicker. No job waits for a nearer one.
_HANDICAPS: dict[Venue, float] = {"local": 1.0, "edge": 1.25, "datacenter": 1.5}
_STRANGERS = f"swarm:{STRANGERS}"

Place = tuple[Lane, int]  # with the cap on the reply that can be paid for there


def choose(
    job: Job, tiers: list[Tier], kept: Container[Lane] = (), most_tried: int | None = LANES_TRIED
) -> Place | None:
    """The cheapest free lane, and of equals the quickest. One not yet measured gets a try."""
    best, best_score = None, (0.0, 0.0)
    for tier in tiers:
        left = max(_LANES_COMPARED // len(tiers), 2)
        for lane in islice(_open_to(job, tier), most_tried):
            score = _score(job, lane)
            # These checks cost more than a score does, so only a lane that would win gets them.
            if best is None or score < best_score:
                if lane in kept or not (cap := _cap(job, lane)):
                    continue
                if job.rationing and not job.rationing.allows(job, lane):
                    continue
                if not lane.has_room(job.pool_tokens(lane, cap)):
                    continue
                best, best_score = (lane, cap), score
            if not (left := left - 1):
                break
    return best


def open_tiers(openings: Openings, job: Job) -> list[Tier]:
    return openings.tiers(job.route, job.size_class, job.budget.price)


def lane_to_keep(job: Job, tiers: list[Tier]) -> Lane | None:
    """A lane that lacks only pool tokens for the job, which smaller jobs would never leave it."""
    lanes = (lane for tier in tiers for lane in islice(_open_to(job, tier), LANES_TRIED))
    affordable = (lane for lane in lanes if _cap(job, lane))
    if rationing := job.rationing:
        affordable = (lane for lane in affordable if rationing.allows(job, lane))
    return min(affordable, key=lambda lane: lane.tokens, default=None)


def has_healthy_lane(fleet: Fleet, job: Job) -> bool:
    lanes = (lane for lane in fitting(fleet, job) if lane.healthy)
    return any(not job.is_held_back(lane) and _cap(job, lane) for lane in lanes)


def _open_to(job: Job, tier: Tier) -> Iterator[Lane]:
    for operator, lanes in tier.items():
        if job.may_use(operator):
            for lane in lanes:
                if job.is_held_back(lane):
                    break
                yield lane


def _score(job: Job, lane: Lane) -> tuple[float, float]:
    """Cost and time, over the square of reputation: at half, it must be four times as good."""
    worker = lane.worker
    if worker.operator == _STRANGERS:  # any provider that the user listed comes first
        return math.inf, math.inf
    time_s = (lane.latency_s or 1e-9) * (1 + lane.running / lane.slots) * _HANDICAPS[worker.venue]
    weight = max(worker.reputation.score, 0.01) ** 2
    return job.budget.likely_cost(job, lane) / weight, time_s / weight


def _cap(job: Job, lane: Lane) -> int:
    """0 if the job may not go there, or cannot be paid for just now."""
    if not job.fits(lane) or lane.worker.id in job.shunned:
        return 0
    if job.attempts and any(each.lane.worker is lane.worker for each in job.attempts):
        return 0
    return job.budget.cap(job, lane)
