"""Whether any lane could ever serve a job, and what a job that waits is waiting for.

These are asked of every job, so each stops at the first lane that settles the question.
"""

from collections.abc import Iterator
from itertools import chain

from frlm_conductor.scheduling.fleet import Fleet, Lane, Route
from frlm_conductor.scheduling.jobs import Job
from frlm_protocol.calls import MARKET, TOOL_PREFIX, Failure, Kind
from frlm_protocol.names import NAMES

OPERATOR_GRACE_S = 15.0
_NO_OPERATOR = Failure(Kind.NO_WORKER, "no other operator has a worker for it")


def hopeless(fleet: Fleet, job: Job, now: float) -> Failure | None:
    """Why no amount of waiting would get the job served, if that is so."""
    if job.optional:
        return _refusal(job, (lane for lane in fitting(fleet, job) if lane.healthy))
    if fleet.regathering_until is not None:
        return None
    lanes = fleet.serving(job.route)
    if not lanes:
        if job.route.model == MARKET:
            return _no_market(fleet, job.route)
        may_wait = job.route.patient or _is_before_any_worker(fleet, job.route)
        return None if may_wait else _unserved(fleet, job.route)
    if not job.fits(lanes[0]) and (failure := _unfit(job, lanes)):
        return failure
    if not job.apart:
        return job.budget.refusal(job, filter(job.fits, lanes))
    # With nobody there at all, the run waits like any other.
    if not any(lane.worker.left is None for lane in lanes):
        return None
    return _refusal(job, (lane for lane in fitting(fleet, job) if is_expected(lane, now)))


def _is_before_any_worker(fleet: Fleet, route: Route) -> bool:
    """A program learns from a tool which models it has, and an empty swarm cannot yet tell it."""
    if route.validator or route.model == NAMES or not (route.model or "").startswith(TOOL_PREFIX):
        return False
    return not any(
        lane.info.name != NAMES
        for worker in fleet.workers.values()
        if not worker.validator and (not worker.run or worker.run == route.run)
        if worker.left is None or worker.left > route.started
        for lane in worker.lanes
    )


def fitting(fleet: Fleet, job: Job) -> Iterator[Lane]:
    return filter(job.fits, _open_to(fleet, job))


def _open_to(fleet: Fleet, job: Job) -> Iterator[Lane]:
    roster = fleet.roster(job.route)
    if not job.apart:
        return iter(roster.lanes)
    operators = roster.operators.items()
    return chain.from_iterable(lanes for operator, lanes in operators if job.may_use(operator))


def _refusal(job: Job, lanes: Iterator[Lane]) -> Failure | None:
    first = next(lanes, None)
    return job.budget.refusal(job, chain([first], lanes)) if first else _NO_OPERATOR


def _unfit(job: Job, lanes: list[Lane]) -> Failure | None:
    widest = next((lane for lane in lanes if not lane.disabled), None)
    if widest is None:
        return Failure(Kind.ACCOUNT, lanes[0].disabled or "")
    if job.window_tokens <= widest.info.window_tokens:
        return None
    reply = f" and up to {job.request.max_tokens} for the reply" if job.request.max_tokens else ""
    return Failure(
        Kind.TOO_LONG,
        f"the prompt is about {job.prompt_tokens} tokens{reply}, and the largest window is "
        f"{widest.info.window_tokens} tokens. Split it into smaller parts.",
    )


def _no_market(fleet: Fleet, route: Route) -> Failure:
    why = "swarm_query shows text to strangers, so this run needs --swarm (in Python, swarm=True)"
    if any(worker.buyer and worker.run == route.run for worker in fleet.workers.values()):
        allowed = route.allows("edge", trusted=False)
        cause = "failed audits" if allowed else "--trusted-only or --venue"
        why = f"the swarm is ruled out for this run by {cause}"
    return Failure(Kind.NO_WORKER, why)


def _unserved(fleet: Fleet, route: Route) -> Failure:
    wanted = f"the model {route.model!r}" if route.model else "a model"
    others = [model for model in fleet.roster(route.unrestricted).models if model.name != NAMES]
    names = {model.name for model in others}
    wanted += " that takes pictures" * route.sees
    if route.private:
        return Failure(
            Kind.NO_WORKER,
            f"--mask cannot mask this call, and no trusted worker serves {wanted} by itself, "
            "without a hosted service",
        )
    if route.venues:
        wanted += f" in the venue {' or '.join(route.venues)}"
        names = {f"{model.name} ({model.venue})" for model in others}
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
    if any(lane.healthy and job.budget.cap(job, lane) for lane in fitting(fleet, job)):
        return None
    lanes = [lane for lane in _open_to(fleet, job) if lane.info.window_tokens >= job.window_tokens]
    lanes = [lane for lane in lanes if job.budget.cap(job, lane)] or lanes
    if any(lane.healthy for lane in lanes):
        return None
    if not lanes:
        caught = [each.name for each in fleet.workers.values() if each.reputation.quarantined]
        return waiting_for(job.route) + f" (quarantined: {', '.join(caught):.200})" * bool(caught)
    return _waiting_for_lane(lanes[0])


def delay(fleet: Fleet, job: Job) -> str | None:
    """What keeps a queued job from every healthy lane that has a free slot. It passes by itself."""
    lanes = (lane for lane in fitting(fleet, job) if lane.healthy and lane.running < lane.slots)
    why = None
    for lane in lanes:
        if lane.resting:
            why = why or _waiting_for_lane(lane)
        elif job.is_held_back(lane):
            why = why or f"waiting for the audits of {lane.worker.name} to come back"
        elif not job.budget.cap(job, lane):
            why = why or "waiting for calls in flight, which have reserved the rest of the budget"
        else:
            return None
    return why


def _waiting_for_lane(lane: Lane) -> str:
    why = f" ({cause})" if (cause := trouble(lane)) else ""
    return f"waiting for a worker: {lane.worker.name} is {condition(lane)}{why}"


def trouble(lane: Lane) -> str | None:
    """Why it is disabled, failing or resting."""
    if lane.disabled:
        return lane.disabled
    return lane.trouble if lane.present and (lane.resting or not lane.breaker.closed) else None


def waiting_for(route: Route) -> str:
    wanted = "a trusted worker" if route.trusted_only or route.private else "a worker"
    if route.model:
        wanted += f" with the model {route.model}"
    if route.venues:
        wanted += f" in the venue {' or '.join(route.venues)}"
    return f"waiting for {wanted}; add one with `frlm worker $(frlm invite)`"


def condition(lane: Lane) -> str:
    worker = lane.worker
    if worker.reputation.quarantined:
        return "quarantined"
    if worker.left is not None:
        return "offline"
    if worker.drained:
        return "draining" if lane.running else "drained"
    if worker.silent:
        return "silent"
    if lane.disabled:
        return "disabled"
    if worker.paused:
        return "paused"
    if not lane.breaker.closed:
        return "failing"
    if lane.running:
        return "busy"
    return "resting" if lane.resting else "idle"
