"""Stops paying for calls whose labels or schema no reply ever fits."""

from collections import defaultdict
from collections.abc import Hashable

from frlm_conductor.scheduling.fleet import Fleet
from frlm_conductor.scheduling.jobs import Attempt, Job, Trial
from frlm_protocol.calls import Failure, Kind

# This many calls must have used up their tries, with no reply that fits, before the rest stop.
MAX_MISFITS = 16
_MAX_TRIALS = 256  # of one run


class Misfits:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._trials: defaultdict[str, dict[Hashable, Trial]] = defaultdict(dict)

    def trial_of(self, job: Job) -> Trial | None:
        """After a stop, a call with another prompt begins a new trial: it may be a better one."""
        request = job.request
        if not (request.labels or request.schema):
            return None
        trials, key = self._trials[job.route.run], (job.route, request.labels, request.schema)
        trial = trials.get(key)
        if trial is None or (trial.failure and request.prompt not in trial.prompts):
            if len(trials) >= _MAX_TRIALS:
                del trials[next(iter(trials))]
            trial = trials[key] = Trial()
        return trial

    def note(self, last: Attempt, failure: Failure) -> None:
        """The job of that attempt has used up its tries."""
        job, trial = last.job, last.job.trial
        if trial is None or trial.has_fitted or trial.failure:
            return
        trial.misfits += 1
        trial.prompts.add(job.request.prompt)
        trial.parties.update(attempt.lane.worker.party for attempt, _ in job.blames)
        if trial.misfits < MAX_MISFITS:
            return
        # One quick worker that talks nonsense must not stop what a slower one would answer.
        lanes = [lane for lane in self._fleet.serving(job.route) if lane.healthy]
        if all(lane.worker.party in trial.parties for lane in lanes):
            why = f"stopped early, since no reply to the first {trial.misfits} such calls fitted"
            trial.failure = Failure(Kind.INVALID, f"{why}. In the last, {failure.message}")

    def forget(self, run: str) -> None:
        self._trials.pop(run, None)
