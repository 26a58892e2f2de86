"""The scheduler: events in, commands out. It alone retries.

It does no I/O and reads no clock. Call its event methods, call `tick` a few times a second, and
carry out what `commands` gives.
"""

import heapq
import itertools
from collections import Counter
from random import Random

from frlm_conductor.scheduling import routing
from frlm_conductor.scheduling.backlog import Backlog
from frlm_conductor.scheduling.fleet import Fleet, Lane, Worker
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
from frlm_protocol.calls import Failure, Kind, Outcome, Reply, Usage
from frlm_protocol.work import Offer

LEASE_S = 4.0
MAX_FAILURES = 4
MAX_LOSSES = 10
FIRST_PAUSE_S = 0.2
MAX_PAUSE_S = 30.0
# An attempt is hedged once it has taken this many times what a free lane usually takes.
HEDGE_AFTER = 3
MIN_HEDGE_AFTER_S = 0.5
HEDGE_SHARE = 0.05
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
        self._random = random
        # No id is used again after a restart, so no old signed result fits a new attempt.
        self._ids = itertools.count(random.getrandbits(62))
        self._backlog = Backlog()
        self._paused: list[tuple[float, int, Job]] = []
        self._hedge_credit: Counter[str] = Counter()  # for each run, in jobs started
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

    def leave(self, worker: Worker, now: float, *, for_good: bool = False) -> None:
        self.fleet.leave(worker, now, for_good=for_good)
        for attempt in self._held_by(worker):
            job = attempt.job
            failure = Failure(Kind.LOST, f"the worker {worker.name} went away", _guess(attempt))
            self._end(attempt, failure)
            job.losses += 1
            if job.losses >= MAX_LOSSES:
                self._settle(job, failure, now, attempt)
            else:
                self._requeue(job, now)

    def heard(self, worker: Worker, now: float) -> None:
        worker.heard = now
        if worker.silent:
            worker.silent = False
            for attempt in self._held_by(worker):
                if attempt.job.state is not State.RUNNING:
                    attempt.job.become(State.RUNNING, now)

    def report(self, attempt: Attempt, outcome: Outcome, now: float) -> None:
        """The outcome of an attempt that is still open, from a worker that was just heard."""
        lane = attempt.lane
        self._end(attempt, outcome)
        if isinstance(outcome, Reply):
            lane.measure(now - attempt.started)
            lane.breaker.succeeded()
            lane.worker.completed += 1
            self._settle(attempt.job, outcome, now, attempt)
        else:
            self._blame(attempt, outcome, now)
            self._retry(attempt, outcome, now)

    # Events from runs.

    def submit(self, job: Job, now: float) -> None:
        if failure := routing.hopeless(self.fleet, job):
            self._settle(job, failure, now)
        else:
            job.become(State.QUEUED, now)
            self._backlog.add(job)

    def cancel(self, job: Job, failure: Failure, now: float) -> None:
        if job.state is not State.SETTLED:
            self._settle(job, failure, now)

    def forget(self, run: str) -> None:
        """The run is over, and its jobs have settled."""
        del self._hedge_credit[run]
        self._backlog.forget(run)
        self.fleet.forget(run)

    # Time.

    def tick(self, now: float) -> None:
        self._expire_leases(now)
        for attempt in list(self.attempts.values()):
            job = attempt.job
            if job.state is State.RUNNING and job.elapsed_s(now) >= job.timeout_s:
                self._settle(job, _timeout(job), now)
        while self._paused and self._paused[0][0] <= now:
            job = heapq.heappop(self._paused)[2]
            if job.state is State.PAUSED:
                job.become(State.QUEUED, now)
                self._backlog.add(job)
        while any([self._reconsider(job, now) for job in self._backlog.heads()]):  # noqa: C419
            pass
        self._dispatch(now)
        self._hedge(now)

    def commands(self, now: float) -> list[Command]:
        self._dispatch(now)
        commands, self._commands = self._commands, []
        return commands

    def obstacle(self, run: str) -> str | None:
        jobs = (job for job in self._backlog.heads() if job.route.run == run)
        return next(filter(None, (routing.obstacle(self.fleet, job) for job in jobs)), None)

    def _expire_leases(self, now: float) -> None:
        """A silent worker's jobs queue again. Its attempts stay open, in case it finishes first."""
        gap_s = 0.0 if self._ticked is None else now - self._ticked
        self._ticked = now
        for worker in self.fleet.workers.values():
            if gap_s > _MAX_TICK_GAP_S:
                worker.heard = now
            elif now - worker.heard > LEASE_S and not worker.silent and worker.left is None:
                worker.silent = True
                for attempt in self._held_by(worker):
                    self._requeue(attempt.job, now)

    def _reconsider(self, job: Job, now: float) -> bool:
        """Acts on a queued job that changes in the fleet have stranded. True if it was."""
        if not job.attempts and (failure := routing.hopeless(self.fleet, job)):
            self._settle(job, failure, now)
        elif job.shunned and not routing.has_healthy_lane(self.fleet, job):
            job.shunned = frozenset()
            self._backlog.add(job)
        else:
            return False
        return True

    # Starting attempts.

    def _dispatch(self, now: float) -> None:
        blocked: set[Job] = set()
        while self.fleet.free and (job := self._backlog.next(blocked)):
            if lane := routing.choose(self.fleet, job, now):
                job.become(State.RUNNING, now)
                self._hedge_credit[job.route.run] += 1
                self._start(job, lane, now)
            else:
                blocked.add(job)

    def _hedge(self, now: float) -> None:
        """Lanes that no queued job can use take a second copy of the oldest stragglers."""
        no_lane = set()
        for attempt in list(self.attempts.values()):
            job, taken_s = attempt.job, now - attempt.started
            if taken_s < MIN_HEDGE_AFTER_S or not self.fleet.free:
                break
            kind = (job.route, attempt.lane)
            if job.state is not State.RUNNING or len(job.attempts) > 1 or job.route.root:
                continue
            if kind in no_lane or self._hedge_credit[job.route.run] <= 0:
                continue
            lane = routing.choose(self.fleet, job, now)
            if lane and lane.latency_s is not None and taken_s > HEDGE_AFTER * lane.latency_s:
                self._hedge_credit[job.route.run] -= round(1 / HEDGE_SHARE)
                self._start(job, lane, now)
            else:
                no_lane.add(kind)

    def _start(self, job: Job, lane: Lane, now: float) -> None:
        cap = lane.cap_tokens(job.request, job.prompt_tokens)
        hedge = bool(job.attempts)
        attempt = Attempt(next(self._ids), job, lane, cap, job.prompt_tokens + cap, now, hedge)
        self.attempts[attempt.id] = attempt
        job.attempts.append(attempt)
        self._occupy(attempt, +1)
        self._commands.append(Started(attempt))

    # Ending them.

    def _end(self, attempt: Attempt, outcome: Outcome, *, recall: bool = False) -> None:
        del self.attempts[attempt.id]
        attempt.job.attempts.remove(attempt)
        self._occupy(attempt, -1)
        self._commands.append(Ended(attempt, outcome, recall))

    def _occupy(self, attempt: Attempt, sign: int) -> None:
        attempt.lane.running += sign
        attempt.lane.tokens += sign * attempt.tokens
        self.fleet.review(attempt.lane)
        self._backlog.count(attempt.job.route, sign)

    def _settle(self, job: Job, outcome: Outcome, now: float, by: Attempt | None = None) -> None:
        for loser in list(job.attempts):
            if by is not None and loser.started < by.started:
                loser.lane.measure(now - loser.started)
            recalled = Failure(Kind.CANCELLED, "no longer needed", _guess(loser))
            self._end(loser, recalled, recall=True)
        job.become(State.SETTLED, now)
        self._commands.append(Settled(job, outcome, by))

    def _blame(self, attempt: Attempt, failure: Failure, now: float) -> None:
        lane = attempt.lane
        if failure.kind is Kind.ACCOUNT:
            lane.disabled = failure.message
        elif failure.kind in WORKERS_FAULT:
            lane.breaker.failed(now)
            lane.worker.faults += 1
        elif failure.kind in (Kind.BUSY, Kind.DECLINED):
            lane.resting_until = max(lane.resting_until, now + (failure.retry_after_s or 0.1))
        beyond_hope = failure.kind in (Kind.ACCOUNT, Kind.UNREACHABLE) or (
            lane.breaker.openings > 1 and not lane.running
        )
        if lane.worker.run and lane.latency_s is None and beyond_hope:
            self._commands.append(Abandoned(attempt.job, failure.message))

    def _retry(self, attempt: Attempt, failure: Failure, now: float) -> None:
        job, kind = attempt.job, failure.kind
        if kind is Kind.TOO_LONG:
            job.prompt_tokens = max(job.prompt_tokens, attempt.lane.info.window_tokens)
        if kind in (Kind.BROKEN, Kind.INVALID):
            job.failures += 1
        if _leased(job):
            return
        if kind is Kind.TOO_LONG and routing.hopeless(self.fleet, job):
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
        heapq.heappush(self._paused, (now + pause_s, attempt.id, job))

    def _requeue(self, job: Job, now: float) -> None:
        if job.state is State.RUNNING and not _leased(job):
            job.become(State.QUEUED, now)
            self._backlog.add(job, first=True)

    def _held_by(self, worker: Worker) -> list[Attempt]:
        if not any(lane.running for lane in worker.lanes):
            return []
        return [attempt for attempt in self.attempts.values() if attempt.lane.worker is worker]


def _leased(job: Job) -> bool:
    workers = (attempt.lane.worker for attempt in job.attempts)
    return any(not worker.silent and worker.left is None for worker in workers)


def _guess(attempt: Attempt) -> Usage:
    """An attempt that never reports has probably had its prompt read."""
    return Usage(attempt.job.prompt_tokens, estimated=True)


def _timeout(job: Job, last: Failure | None = None) -> Failure:
    cause = f"; the last attempt failed: {last.message}" if last else ""
    return Failure(Kind.TIMEOUT, f"no answer within --query-timeout {job.timeout_s:g} s{cause}")
