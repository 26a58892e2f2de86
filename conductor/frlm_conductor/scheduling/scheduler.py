"""The scheduler: events in, commands out. It alone retries.

It does no I/O and reads no clock. Call its event methods, call `tick` a few times a second, and
carry out what `commands` gives.
"""

import heapq
import itertools
import math
from collections import Counter
from random import Random

from frlm_conductor.scheduling import routing
from frlm_conductor.scheduling.backlog import Backlog, line_of
from frlm_conductor.scheduling.fleet import Fleet, Lane, Route, Worker
from frlm_conductor.scheduling.hedging import Hedging
from frlm_conductor.scheduling.jobs import (
    Abandoned,
    Attempt,
    Command,
    Ended,
    Job,
    Settled,
    Started,
    State,
)
from frlm_protocol.calls import Failure, Kind, Outcome, Reply, Usage, estimate_tokens
from frlm_protocol.work import Offer

LEASE_S = 4.0
MAX_FAILURES = 4
MAX_LOSSES = 10
FIRST_PAUSE_S = 0.2
MAX_PAUSE_S = 30.0
# A longer gap between ticks means that the conductor itself stood still.
_MAX_TICK_GAP_S = 2.0

# Whose fault each kind is, and what follows. A worker may report these and no others.
#
#   the request's  REFUSED, CUT_SHORT   settles the job
#                  TOO_LONG             goes to a wider window, if there is one
#                  INVALID              is tried again up to MAX_FAILURES
#   the load's     BUSY                 rests the lane; is tried again until the job's timeout
#                  DECLINED             goes elsewhere at no cost
#   the account's  ACCOUNT              disables the lane, and goes elsewhere
#   the worker's   UNREACHABLE          counts for the breaker; is tried again until the timeout
#                  BROKEN               counts for the breaker; is tried again up to MAX_FAILURES
FINAL = (Kind.REFUSED, Kind.CUT_SHORT)
WORKERS_FAULT = (Kind.UNREACHABLE, Kind.BROKEN)
REPORTABLE = (
    *FINAL,
    *WORKERS_FAULT,
    *(Kind.TOO_LONG, Kind.INVALID, Kind.BUSY, Kind.DECLINED, Kind.ACCOUNT),
)


class Scheduler:
    def __init__(self, random: Random) -> None:
        self.fleet = Fleet()
        self.attempts: dict[int, Attempt] = {}
        self._held: dict[Worker, dict[Attempt, None]] = {}
        self._random = random
        # No id is used again after a restart, so no old signed result fits a new attempt.
        self._ids = itertools.count(random.getrandbits(62))
        self._backlog = Backlog()
        self._paused: list[tuple[float, int, Job]] = []
        self._hedging = Hedging(self.fleet)
        self._first_timeout = math.inf  # no running job times out before this
        self._stirred = False  # something has happened that may let a queued job start
        self._commands: list[Command] = []
        self._ticked: float | None = None

    # Events from workers.

    def join(self, worker: Worker, now: float) -> None:
        earlier = self.fleet.workers.get(worker.id)
        if earlier and earlier.left is None:
            self.leave(earlier, now)
        worker.heard = now
        self.fleet.join(worker)

    def offer(self, worker: Worker, offer: Offer) -> None:
        worker.paused = offer.paused
        self.fleet.offer(worker, offer.models)
        self._stirred = True

    def leave(self, worker: Worker, now: float, *, for_good: bool = False) -> None:
        self.fleet.leave(worker, now, for_good=for_good)
        for attempt in self._held_by(worker):
            job = attempt.job
            failure = Failure(Kind.LOST, f"the worker {worker.name} went away", _guess(attempt))
            self._end(attempt, failure, now)
            job.losses += 1
            if job.losses >= MAX_LOSSES and not _leased(job):
                self._settle(job, failure, now, attempt)
            else:
                self._requeue(job, now)
        self._held.pop(worker, None)

    def bar(self, worker: Worker, now: float) -> None:
        """Its operator has been quarantined, so its jobs go to others."""
        self.fleet.bar(worker)
        for attempt in self._held_by(worker):
            barred = Failure(Kind.CANCELLED, "its worker was quarantined", _guess(attempt))
            self._end(attempt, barred, now, recall=True)
            self._requeue(attempt.job, now)

    def heard(self, worker: Worker, now: float) -> None:
        worker.heard = now
        if worker.silent:
            self._set_silent(worker, False)
            for attempt in self._held_by(worker):
                if attempt.job.state is not State.RUNNING:
                    self._run(attempt.job, now)

    def report(self, attempt: Attempt, outcome: Outcome, now: float) -> None:
        """The outcome of an attempt that is still open, from a worker that was just heard."""
        lane = attempt.lane
        if isinstance(outcome, Reply):
            lane.breaker.succeeded()
            lane.worker.standing.note("completed", True)
            lane.worker.standing.note("on time", True)
            self._end(attempt, outcome, now)
            lane.measure(now - attempt.started)
            lane.worker.completed += 1
            self._settle(attempt.job, outcome, now, attempt)
        elif limit := self._end(attempt, outcome, now):
            self._settle(attempt.job, limit, now, attempt)
        else:
            self._blame(attempt, outcome, now)
            self._retry(attempt, outcome, now)

    # Events from runs.

    def submit(self, job: Job, now: float) -> None:
        if failure := routing.hopeless(self.fleet, job, now):
            self._settle(job, failure, now)
        else:
            job.become(State.QUEUED, now)
            self._backlog.add(job)
            self._stirred = True

    def cancel(self, job: Job, failure: Failure, now: float) -> None:
        if job.state is not State.SETTLED:
            self._settle(job, failure, now)

    def forget(self, run: str) -> None:
        """The run is over, and its jobs have settled."""
        self._hedging.forget(run)
        self._backlog.forget(run)
        self.fleet.forget(run)

    # Time.

    def tick(self, now: float) -> None:
        if self._ticked is not None and now - self._ticked > _MAX_TICK_GAP_S:
            self._excuse_stall(now - self._ticked - _MAX_TICK_GAP_S, now)
        self._ticked = now
        self._expire_leases(now)
        if now >= self._first_timeout:
            self._time_out(now)
        while self._paused and self._paused[0][0] <= now:
            job = heapq.heappop(self._paused)[2]
            if job.state is State.PAUSED and job.paused_until <= now:
                job.become(State.QUEUED, now)
                self._backlog.add(job, first=True)
        self.fleet.wake(now)
        while any([self._reconsider(job, now) for job in self._backlog.heads()]):  # noqa: C419
            pass
        self._dispatch(now)
        for job, lane in self._hedging.due(now):
            self._start(job, lane, now)

    def commands(self, now: float) -> list[Command]:
        if self._stirred:
            self._dispatch(now)
        commands, self._commands = self._commands, []
        return commands

    def wanted_models(self) -> set[str | None]:
        """Those that queued jobs name. None stands for any."""
        return {job.route.model for job in self._backlog.heads()}

    def queued(self) -> Counter[Route]:
        """How many jobs wait for a lane. This looks at each, so it is for reports only."""
        return self._backlog.depths()

    def obstacle(self, run: str) -> str | None:
        jobs = (job for job in self._backlog.heads() if job.route.run == run)
        return next(filter(None, (routing.obstacle(self.fleet, job) for job in jobs)), None)

    def _excuse_stall(self, stall_s: float, now: float) -> None:
        """Time in which the conductor could hear nobody counts against no worker and no job."""
        for worker in self.fleet.workers.values():
            worker.heard = now
        jobs = {job for _, _, job in self._paused}
        for attempt in self.attempts.values():
            attempt.started = min(attempt.started + stall_s, now)
            jobs.add(attempt.job)
        for job in jobs:
            job.since = min(job.since + stall_s, now)

    def _expire_leases(self, now: float) -> None:
        """A silent worker's jobs queue again. Its attempts stay open, in case it finishes first."""
        for worker in self.fleet.workers.values():
            if now - worker.heard > LEASE_S and not worker.silent and worker.left is None:
                self._set_silent(worker, True)
                for attempt in self._held_by(worker):
                    self._requeue(attempt.job, now)

    def _set_silent(self, worker: Worker, silent: bool) -> None:
        worker.silent = silent
        for lane in worker.lanes:
            self.fleet.review(lane)
        self._stirred = True

    def _time_out(self, now: float) -> None:
        self._first_timeout = math.inf
        for job in [attempt.job for attempt in self.attempts.values()]:
            if job.state is not State.RUNNING:
                continue
            if (left_s := job.timeout_s - job.elapsed_s(now)) > 0:
                self._first_timeout = min(self._first_timeout, now + left_s)
                continue
            # Or else a lane that never answers would stay unmeasured, and so the first choice.
            for attempt in job.attempts:
                attempt.lane.measure(now - attempt.started)
                attempt.lane.worker.standing.note("on time", False)
                job.release(attempt.lane.worker.operator, answered=True)
            self._settle(job, _timeout(job), now)

    def _reconsider(self, job: Job, now: float) -> bool:
        """Acts on a queued job that changes in the fleet have stranded. True if it was."""
        may_give_up = job.optional or not job.attempts
        if may_give_up and (failure := routing.hopeless(self.fleet, job, now)):
            self._settle(job, failure, now)
        elif job.shunned and not routing.has_healthy_lane(self.fleet, job):
            job.shunned = frozenset()
            self._backlog.add(job, first=True)
        else:
            return False
        return True

    # Starting attempts.

    def _dispatch(self, now: float) -> None:
        self._stirred = False
        blocked: set[Job] = set()
        kept: set[Lane] = set()  # for blocked jobs, whose turn came first
        while self.fleet.free and (job := self._backlog.next(blocked)):
            if lane := routing.choose(self.fleet, job, kept):
                self._run(job, now)
                self._start(job, lane, now)
            elif job.rivals and job.line != line_of(job):
                # A replica that its twin has barred from these lanes must not hold up its line.
                self._backlog.add(job, first=True)
            else:
                blocked.add(job)
                if lane := routing.lane_to_keep(self.fleet, job):
                    kept.add(lane)

    def _run(self, job: Job, now: float) -> None:
        job.become(State.RUNNING, now)
        self._first_timeout = min(self._first_timeout, now + job.timeout_s - job.spent_s)

    def _start(self, job: Job, lane: Lane, now: float) -> None:
        cap = job.purse.cap(job, lane)
        hedge = bool(job.attempts)
        attempt = Attempt(next(self._ids), job, lane, cap, job.prompt_tokens + cap, now, hedge)
        self.attempts[attempt.id] = attempt
        job.purse.reserve(attempt)
        if job.rivals is not None:
            job.rivals[lane.worker.operator] = job
        self._held.setdefault(lane.worker, {})[attempt] = None
        self._hedging.started(attempt)
        job.attempts.append(attempt)
        self._occupy(attempt, +1)
        self._commands.append(Started(attempt))

    # Ending them.

    def _end(
        self, attempt: Attempt, outcome: Outcome, now: float, *, recall: bool = False
    ) -> Failure | None:
        """Gives a failure for the whole job, if the budget is what cut this attempt short."""
        job = attempt.job
        del self.attempts[attempt.id]
        del self._held[attempt.lane.worker][attempt]
        self._hedging.ended(attempt)
        self._stirred = True
        job.attempts.remove(attempt)
        answered = isinstance(outcome, Reply) or outcome.kind in FINAL
        job.release(attempt.lane.worker.operator, answered=answered)
        self._occupy(attempt, -1)
        self._commands.append(Ended(attempt, outcome, recall))
        return job.purse.settle(attempt, outcome, now)

    def _occupy(self, attempt: Attempt, sign: int) -> None:
        attempt.lane.running += sign
        attempt.lane.tokens += sign * attempt.tokens
        self.fleet.review(attempt.lane)
        self._backlog.count(attempt.job.route, sign)

    def _settle(self, job: Job, outcome: Outcome, now: float, by: Attempt | None = None) -> None:
        for loser in list(job.attempts):
            if by is not None and loser.started < by.started:
                loser.lane.measure(now - loser.started)
                loser.lane.worker.standing.note("on time", False)
            recalled = Failure(Kind.CANCELLED, "no longer needed", _guess(loser))
            self._end(loser, recalled, now, recall=True)
        job.become(State.SETTLED, now)
        self._stirred = True
        self._commands.append(Settled(job, outcome, by))

    def _blame(self, attempt: Attempt, failure: Failure, now: float) -> None:
        lane = attempt.lane
        if failure.kind is Kind.ACCOUNT:
            lane.disabled = failure.message
        elif failure.kind in WORKERS_FAULT:
            lane.breaker.failed(now)
            lane.worker.standing.note("completed", False)
        elif failure.kind in (Kind.BUSY, Kind.DECLINED):
            lane.resting_until = max(lane.resting_until, now + (failure.retry_after_s or 0.1))
        self.fleet.rest(lane, now)
        beyond_hope = failure.kind in (Kind.ACCOUNT, Kind.UNREACHABLE) or (
            lane.breaker.openings > 1 and not lane.running
        )
        if lane.worker.run and not lane.worker.buyer and lane.latency_s is None and beyond_hope:
            self._commands.append(Abandoned(attempt.job, failure.message))

    def _retry(self, attempt: Attempt, failure: Failure, now: float) -> None:
        job, kind = attempt.job, failure.kind
        if kind is Kind.TOO_LONG:
            job.prompt_tokens = max(job.prompt_tokens, attempt.lane.info.window_tokens)
        if kind in (Kind.BROKEN, Kind.INVALID):
            job.failures += 1
        if _leased(job) and job.failures < MAX_FAILURES:
            return
        if kind is Kind.TOO_LONG and routing.hopeless(self.fleet, job, now):
            self._settle(job, failure, now, attempt)
        elif kind in (Kind.TOO_LONG, Kind.DECLINED, Kind.ACCOUNT):
            self._requeue(job, now)
        elif kind in FINAL or job.failures >= MAX_FAILURES:
            self._settle(job, failure, now, attempt)
        else:
            self._pause(attempt, failure, now)

    def _pause(self, attempt: Attempt, failure: Failure, now: float) -> None:
        job = attempt.job
        # Each pause is about as long as all before it, so they double.
        longest_s = min(FIRST_PAUSE_S + job.paused_s, MAX_PAUSE_S)
        pause_s = self._random.uniform(longest_s / 2, longest_s)
        job.paused_s += pause_s
        if job.elapsed_s(now) + pause_s >= job.timeout_s:
            self._settle(job, _timeout(job, failure), now, attempt)
            return
        if failure.kind is not Kind.BUSY:
            job.shunned |= {attempt.lane.worker.id}
        job.become(State.PAUSED, now)
        job.paused_until = now + pause_s
        heapq.heappush(self._paused, (job.paused_until, attempt.id, job))

    def _requeue(self, job: Job, now: float) -> None:
        if job.state is State.RUNNING and not _leased(job):
            job.become(State.QUEUED, now)
            self._backlog.add(job, first=True)

    def _held_by(self, worker: Worker) -> list[Attempt]:
        return list(self._held.get(worker, ()))


def _leased(job: Job) -> bool:
    workers = (attempt.lane.worker for attempt in job.attempts)
    return any(not worker.silent and worker.left is None for worker in workers)


def _guess(attempt: Attempt) -> Usage:
    """An attempt that never reports has probably had its prompt read."""
    return Usage(estimate_tokens(attempt.job.size_bytes), estimated=True)


def _timeout(job: Job, last: Failure | None = None) -> Failure:
    cause = f"; the last attempt failed: {last.message}" if last else ""
    return Failure(Kind.TIMEOUT, f"no answer within --query-timeout {job.timeout_s:g} s{cause}")
