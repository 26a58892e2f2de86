"""Which lane a job should go to, and why a job has none."""

import math
from collections.abc import Container

from frlm_conductor.scheduling.fleet import Fleet, Lane, Route
from frlm_conductor.scheduling.jobs import Job
from frlm_protocol.calls import MARKET, STRANGERS, Failure, Kind, Venue

# Comparing a few lanes does nearly as well as comparing all, at a cost that no fleet raises.
# Some are taken from every price and venue, so the cheapest is always among them.
_LANES_COMPARED = 16
# At one price, a further venue must be this much quicker. No job waits for a nearer one.
_HANDICAPS: dict[Venue, float] = {"local": 1.0, "edge": 1.25, "datacenter": 1.5}
OPERATOR_GRACE_S = 15.0
_STRANGERS = f"swarm:{STRANGERS}"
_NO_OPERATOR = Failure(Kind.NO_WORKER, "no other operator has a worker for it")


def choose(fleet: Fleet, job: Job, kept: Container[Lane] = ()) -> Lane | None:
    """The cheapest free lane, and of equals the quickest. One not yet measured gets a try.

    Both count against the square of reputation: at half the score, it must be four times as good.
    """
    best, best_score = None, (0.0, 0.0)
    tiers = fleet.free_for(job.route, job.size_class, job.purse.price)
    for tier in tiers:
        left = max(_LANES_COMPARED // len(tiers), 2)
        for lane in tier:
            if lane in kept or not _suits(lane, job):
                continue
            if not (cap := job.purse.cap(job, lane)) or not lane.has_room(job.prompt_tokens + cap):
                continue
            time_s = (lane.latency_s or 1e-9) * (1 + lane.running / lane.slots)
            time_s *= _HANDICAPS[lane.worker.venue]
            weight = max(lane.worker.standing.score, 0.01) ** 2
            score = job.purse.likely_cost(job, lane) / weight, time_s / weight
            if lane.worker.operator == _STRANGERS:  # any provider that the user listed comes first
                score = math.inf, math.inf
            if best is None or score < best_score:
                best, best_score = lane, score
            if not (left := left - 1):
                break
    return best


def lane_to_keep(fleet: Fleet, job: Job) -> Lane | None:
    """A lane that lacks only pool tokens for the job, which smaller jobs would never leave it."""
    tiers = fleet.free_for(job.route, job.size_class, job.purse.price)
    lanes = (lane for tier in tiers for lane in tier if _suits(lane, job))
    affordable = (lane for lane in lanes if job.purse.cap(job, lane))
    return min(affordable, key=lambda lane: lane.tokens, default=None)


def has_healthy_lane(fleet: Fleet, job: Job) -> bool:
    lanes = (lane for lane in fleet.serving(job.route) if lane.present and lane.breaker.closed)
    return any(_suits(lane, job) and job.purse.cap(job, lane) for lane in lanes)


def hopeless(fleet: Fleet, job: Job, now: float) -> Failure | None:
    """Why no amount of waiting would get the job served, if that is so."""
    lanes = fleet.serving(job.route)
    if job.optional:
        lanes = [lane for lane in lanes if lane.present and lane.breaker.closed]
        if not any(_fits(lane, job) for lane in lanes):
            return _NO_OPERATOR
    elif fleet.regathering_until is not None:
        return None
    if not lanes:
        if job.route.model == MARKET:
            return _no_market(fleet, job.route)
        return None if job.route.patient else _unserved(fleet, job.route)
    widest = next((lane for lane in lanes if not lane.disabled), None)
    if widest is None:
        return Failure(Kind.ACCOUNT, lanes[0].disabled or "")
    if job.window_tokens > widest.info.window_tokens:
        reply = (
            f" and up to {job.request.max_tokens} for the reply" if job.request.max_tokens else ""
        )
        return Failure(
            Kind.TOO_LONG,
            f"the prompt is about {job.prompt_tokens} tokens{reply}, and the largest window is "
            f"{widest.info.window_tokens} tokens. Split it into smaller parts.",
        )
    if job.rivals:
        # With nobody there at all, the run waits like any other.
        if not any(lane.worker.left is None for lane in lanes):
            return None
        lanes = [lane for lane in lanes if _fits(lane, job) and is_expected(lane, now)]
        if not lanes:
            return _NO_OPERATOR
    return job.purse.refusal(job, (lane for lane in lanes if _fits(lane, job)))


def _no_market(fleet: Fleet, route: Route) -> Failure:
    why = "swarm_query shows text to strangers, so this run needs --swarm (in Python, swarm=True)"
    if any(worker.buyer and worker.run == route.run for worker in fleet.workers.values()):
        allowed = route.allows("edge", trusted=False)
        cause = "failed audits" if allowed else "--trusted-only or --venue"
        why = f"the swarm is ruled out for this run by {cause}"
    return Failure(Kind.NO_WORKER, why)


def _unserved(fleet: Fleet, route: Route) -> Failure:
    wanted = f"the model {route.model!r}" if route.model else "a model"
    others = fleet.serving(Route(route.client, route.run, route.started))
    names = {lane.info.name for lane in others}
    if route.venues:
        wanted += f" in the venue {' or '.join(route.venues)}"
        names = {f"{lane.info.name} ({lane.worker.venue})" for lane in others}
    return Failure(
        Kind.NO_WORKER,
        f"no worker that this run may use serves {wanted}"
        + (f"; there is {', '.join(sorted(names))}" if names else ""),
    )


def is_expected(lane: Lane, now: float) -> bool:
    """Whether an agreement may count on it: it is here, or has only just dropped out."""
    return lane.worker.left is None or now - lane.worker.left < OPERATOR_GRACE_S


def obstacle(fleet: Fleet, job: Job) -> str | None:
    """What a queued job is waiting for, unless it is just its turn."""
    lanes = [
        lane
        for lane in fleet.serving(job.route)
        if lane.info.window_tokens >= job.window_tokens and job.may_use(lane.worker.operator)
    ]
    lanes = [lane for lane in lanes if job.purse.cap(job, lane)] or lanes
    if any(lane.present and lane.breaker.closed for lane in lanes):
        return None
    if not lanes:
        return waiting_for(job.route)
    return f"waiting for a worker: {lanes[0].worker.name} is {condition(lanes[0])}"


def waiting_for(route: Route) -> str:
    wanted = "a trusted worker" if route.trusted_only else "a worker"
    if route.model:
        wanted += f" with the model {route.model}"
    if route.venues:
        wanted += f" in the venue {' or '.join(route.venues)}"
    return f"waiting for {wanted}; add one with `frlm worker $(frlm invite)`"


def condition(lane: Lane) -> str:
    worker = lane.worker
    if worker.standing.quarantined:
        return "quarantined"
    if worker.left is not None:
        return "offline"
    if worker.silent:
        return "silent"
    if lane.disabled:
        return "disabled"
    if worker.paused:
        return "paused"
    if not lane.breaker.closed:
        return "failing"
    return "busy" if lane.running else "idle"


def _fits(lane: Lane, job: Job) -> bool:
    wide = lane.info.window_tokens >= job.window_tokens
    return wide and not lane.disabled and job.may_use(lane.worker.operator)


def _suits(lane: Lane, job: Job) -> bool:
    return (
        _fits(lane, job)
        and (job.urgent or not lane.worker.standing.held_back)
        and lane.worker.id not in job.shunned
        and not (job.attempts and any(each.lane.worker is lane.worker for each in job.attempts))
    )
