"""The scheduler: events in, commands out. It alone retries.

It does no I/O and reads no clock. Call its event methods, call `tick` a few times a second, and
carry out what `commands` gives.
"""

from collections import Counter
from random import Random

from frlm_conductor.scheduling import placement, routing
from frlm_conductor.scheduling.attempts import FINAL, Attempts
from frlm_conductor.scheduling.backlog import Backlog
from frlm_conductor.scheduling.deadlines import Deadlines
from frlm_conductor.scheduling.fleet import Fleet, Lane, Route, Worker
from frlm_conductor.scheduling.hedging import Hedging
from frlm_conductor.scheduling.jobs import Abandoned, Attempt, Command, Job, State
from frlm_protocol.calls import Failure, Kind, Outcome, Reply
from frlm_protocol.work import Offer

MAX_FAILURES = 4
MAX_LOSSES = 10
FIRST_PAUSE_S = 0.2
MAX_PAUSE_S = 30.0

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
WORKERS_FAULT = (Kind.UNREACHABLE, Kind.BROKEN)
REPORTABLE = (
    *FINAL,
    *WORKERS_FAULT,
    *(Kind.TOO_LONG, Kind.INVALID, Kind.BUSY, Kind.DECLINED, Kind.ACCOUNT),
)


class Scheduler:
    def __init__(self, random: Random) -> None:
        self.fleet = Fleet()
        self._random = random
        self._backlog = Backlog()
        self._hedging = Hedging(self.fleet)
        # No id is used again after a restart, so no old signed result fits a new attempt.
        self._book = Attempts(self.fleet, self._backlog, self._hedging, random.getrandbits(62))
        self.attempts = self._book.open
        self._deadlines = Deadlines(self.fleet.workers.values(), self.attempts.values())
        self._stirred = False  # a queued job may start, though no command shows a change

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
        for attempt in self._book.held_by(worker):
            job = attempt.job
            lost = self._book.drop(attempt, Kind.LOST, f"the worker {worker.name} went away", now)
            job.losses += 1
            if job.losses >= MAX_LOSSES and not job.leased:
                self._book.settle(job, lost, now, attempt)
            else:
                self._requeue(job, now)

    def reconsider(self, worker: Worker, now: float) -> None:
        """Its operator's quarantine has ended, or else has begun, and its jobs go to others."""
        self.fleet.relist(worker)
        self._stirred = True
        for attempt in self._book.held_by(worker) if worker.reputation.quarantined else ():
            self._book.drop(attempt, Kind.CANCELLED, "its worker was quarantined", now)
            self._requeue(attempt.job, now)

    def heard(self, worker: Worker, now: float) -> None:
        worker.heard = now
        if worker.silent:
            self._set_silent(worker, False)
            for attempt in self._book.held_by(worker):
                if attempt.job.state is not State.RUNNING:
                    self._deadlines.run(attempt.job, now)

    def report(self, attempt: Attempt, outcome: Outcome, now: float) -> None:
        """The outcome of an attempt that is still open, from a worker that was just heard."""
        lane = attempt.lane
        if isinstance(outcome, Reply):
            lane.breaker.succeeded()
            lane.measure(now - attempt.started)
            lane.worker.reputation.note_answer()
            lane.worker.completed += 1
            self._book.end(attempt, outcome, now)
            self._book.settle(attempt.job, outcome, now, attempt)
        elif limit := self._book.end(attempt, outcome, now):
            self._book.settle(attempt.job, limit, now, attempt)
        else:
            self._blame(attempt, outcome, now)
            self._retry(attempt, outcome, now)

    # Events from runs.

    def submit(self, job: Job, now: float) -> None:
        if failure := routing.hopeless(self.fleet, job, now):
            self._book.settle(job, failure, now)
        else:
            self._backlog.add(job, now)
            self._stirred = True

    def cancel(self, job: Job, failure: Failure, now: float) -> None:
        if job.state is not State.SETTLED:
            self._book.settle(job, failure, now)

    def forget(self, run: str) -> None:
        """The run is over, and its jobs have settled."""
        self._hedging.forget(run)
        self._backlog.forget(run)
        self.fleet.forget(run)

    # Time, and what there is to tell.

    def tick(self, now: float) -> None:
        self._deadlines.excuse_stall(now)
        for worker in self._deadlines.fallen_silent(now):
            self._set_silent(worker, True)
            # Its attempts stay open, in case it finishes first.
            for attempt in self._book.held_by(worker):
                self._requeue(attempt.job, now)
        for job in self._deadlines.timed_out(now):
            for attempt in job.attempts:
                attempt.lane.note_late(now - attempt.started)
                job.release(attempt.lane.worker.operator, answered=True)
            self._book.settle(job, _timeout(job), now)
        while rested := self._deadlines.next_rested(now):
            self._backlog.add(rested, now, first=True)
        self.fleet.wake(now)
        while any([self._reconsider(job, now) for job in self._backlog.heads()]):  # noqa: C419
            pass
        # Only here may a job try every free lane.
        self._dispatch(now, most_tried=None)
        for job, place in self._hedging.due(now):
            self._book.start(job, place, now)

    def commands(self, now: float) -> list[Command]:
        if self._stirred or self._book.commands:
            self._dispatch(now, placement.LANES_TRIED)
        commands, self._book.commands = self._book.commands, []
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

    # Starting attempts.

    def _set_silent(self, worker: Worker, silent: bool) -> None:
        worker.silent = silent
        for lane in worker.lanes:
            self.fleet.review(lane)
        self._stirred = True

    def _reconsider(self, job: Job, now: float) -> bool:
        """Acts on a queued job that changes in the fleet have stranded. True if it was."""
        may_give_up = job.optional or not job.attempts
        if may_give_up and (failure := routing.hopeless(self.fleet, job, now)):
            self._book.settle(job, failure, now)
        elif job.shunned and not placement.has_healthy_lane(self.fleet, job):
            job.shunned = frozenset()
            self._backlog.add(job, now, first=True)
        else:
            return False
        return True

    def _dispatch(self, now: float, most_tried: int | None) -> None:
        self._stirred = False
        blocked: set[Job] = set()
        kept: set[Lane] = set()  # for blocked jobs, whose turn came first
        while turns := self._backlog.turns(blocked, self.fleet):
            for job, line in turns:
                tiers = placement.free_tiers(self.fleet, job)
                if place := placement.choose(job, tiers, kept, most_tried):
                    self._deadlines.run(job, now)
                    self._book.start(job, place, now)
                    break
                if self._backlog.set_apart(job, line):
                    break
                if lane := placement.lane_to_keep(job, tiers):
                    kept.add(lane)
                blocked.add(job)
            else:
                return

    # After one has failed.

    def _blame(self, attempt: Attempt, failure: Failure, now: float) -> None:
        lane = attempt.lane
        if failure.kind is Kind.ACCOUNT:
            lane.disabled = failure.message
        elif failure.kind in WORKERS_FAULT:
            lane.breaker.failed(now)
            lane.worker.reputation.note("completed", False)
        elif failure.kind in (Kind.BUSY, Kind.DECLINED):
            lane.resting_until = max(lane.resting_until, now + (failure.retry_after_s or 0.1))
        self.fleet.rest(lane, now)
        beyond_hope = failure.kind in (Kind.ACCOUNT, Kind.UNREACHABLE) or (
            lane.breaker.openings > 1 and not lane.running
        )
        if lane.worker.run and not lane.worker.buyer and lane.latency_s is None and beyond_hope:
            self._book.commands.append(Abandoned(attempt.job, failure.message))

    def _retry(self, attempt: Attempt, failure: Failure, now: float) -> None:
        job, kind = attempt.job, failure.kind
        if kind is Kind.TOO_LONG:
            job.resize(max(job.prompt_tokens, attempt.lane.info.window_tokens))
        if kind in (Kind.BROKEN, Kind.INVALID):
            job.failures += 1
        if job.leased and job.failures < MAX_FAILURES:
            return
        if kind is Kind.TOO_LONG and routing.hopeless(self.fleet, job, now):
            self._book.settle(job, failure, now, attempt)
        elif kind in (Kind.TOO_LONG, Kind.DECLINED, Kind.ACCOUNT):
            self._requeue(job, now)
        elif kind in FINAL or job.failures >= MAX_FAILURES:
            self._book.settle(job, failure, now, attempt)
        else:
            self._pause(attempt, failure, now)

    def _pause(self, attempt: Attempt, failure: Failure, now: float) -> None:
        job = attempt.job
        # Each pause is about as long as all before it, so they double.
        longest_s = min(FIRST_PAUSE_S + job.paused_s, MAX_PAUSE_S)
        pause_s = self._random.uniform(longest_s / 2, longest_s)
        job.paused_s += pause_s
        if job.elapsed_s(now) + pause_s >= job.timeout_s:
            self._book.settle(job, _timeout(job, failure), now, attempt)
            return
        if failure.kind is not Kind.BUSY:
            job.shunned |= {attempt.lane.worker.id}
        self._deadlines.pause(job, pause_s, now)

    def _requeue(self, job: Job, now: float) -> None:
        if job.state is State.RUNNING and not job.leased:
            self._backlog.add(job, now, first=True)


def _timeout(job: Job, last: Failure | None = None) -> Failure:
    cause = f"; the last attempt failed: {last.message}" if last else ""
    return Failure(Kind.TIMEOUT, f"no answer within --query-timeout {job.timeout_s:g} s{cause}")
