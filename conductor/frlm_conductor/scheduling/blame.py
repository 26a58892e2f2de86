"""A worker that blames a request may be at fault itself, so others are asked before it stands."""

from frlm_conductor.scheduling.fleet import Fleet
from frlm_conductor.scheduling.jobs import Attempt, Blame, Job
from frlm_conductor.scheduling.routing import fitting
from frlm_protocol.calls import Kind

# How many workers may give each verdict on a request. A reply that is cut short is paid for.
MAX_VERDICTS = {Kind.REFUSED: 3, Kind.TOO_LONG: 3, Kind.CUT_SHORT: 2}


def deserves_another_try(fleet: Fleet, blame: Blame) -> bool:
    attempt, failure = blame
    job, worker = attempt.job, attempt.lane.worker
    if worker.buyer:
        return False  # each try on the market is paid for, and shown to strangers
    if worker.trusted and failure.usage.output_tokens >= attempt.cap:
        return False  # the model did write all that it was allowed
    return len(job.refusers) < MAX_VERDICTS[failure.kind] and has_another_worker(fleet, job)


def has_another_worker(fleet: Fleet, job: Job) -> bool:
    return any(lane.healthy for lane in fitting(fleet, job))


def is_refuted(blame: Blame, answer: Attempt) -> bool:
    """Whether another worker answered with the same model, and with no more room to do it in."""
    attempt, failure = blame
    lane, other = attempt.lane, answer.lane
    if lane.info.identity != other.info.identity or lane.worker.party == other.worker.party:
        return False
    if failure.kind is Kind.TOO_LONG:
        return other.info.window_tokens <= lane.info.window_tokens
    if failure.kind is Kind.REFUSED:
        return True
    # The length and the form of a sample are a matter of luck.
    temperature = attempt.job.request.temperature
    is_sampled = lane.info.hosted if temperature is None else temperature > 0
    return not is_sampled and answer.cap <= attempt.cap
