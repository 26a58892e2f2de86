"""The scheduler: events in, commands out. It alone retries.

It does no I/O and reads no clock. Call its event methods, call `tick` a few times a second, and
carry out what `commands` gives.

While the backlog is long, a full lane is sent its next jobs early, on *standby*, so that its slots
do not wait a round trip. Their clocks, prices and hedges run only from when they begin.
"""

from collections import Counter
from random import Random

from frlm_conductor.scheduling import blame, placement, routing
from frlm_conductor.scheduling.attempts import FINAL, Attempts
from frlm_conductor.scheduling.backlog import Backlog, Line, line_of
from frlm_conductor.scheduling.breaker import MAX_REST_S
from frlm_conductor.scheduling.deadlines import Deadlines
from frlm_conductor.scheduling.finish_within import FinishWithin
from frlm_conductor.scheduling.fleet import Fleet, Lane, Route, Worker
from frlm_conductor.scheduling.hedging import Hedging
from frlm_conductor.scheduling.jobs import Abandoned, Attempt, Blame, Command, Job, State
from frlm_conductor.scheduling.misfits import Misfits
from frlm_protocol.calls import Failure, Kind, Outcome, Reply
from frlm_protocol.work import Offer

MAX_FAILURES = 4
MAX_LOSSES = 10
FIRST_PAUSE_S = 0.2
MAX_PAUSE_S = 30.0
# A run's own server may be out of reach for this long, which is enough for a quick restart.
OWN_SERVER_GRACE_S = 15.0
_QUIET_S = 2.0  # a run that has had an answer within this time is not said to wait for a delay

# Whose fault each kind is, and what follows. A worker may report these and no others.
#
#   the request's  REFUSED, CUT_SHORT   settles the job, unless another worker answers: see `blame`
#                  TOO_LONG             goes to a wider window, or else likewise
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
        self.finish_within: dict[str, FinishWithin] = {}  # for the runs that have that option
        self._random = random
        self._backlog = Backlog()
        self._hedging = Hedging(self.fleet)
        self._misfits = Misfits(self.fleet)
        self._now = 0.0  # at the last tick
        # For each run, so as to say what it waits for.
        self._answered: dict[str, float] = {}
        self._paused: dict[str, tuple[Job, Failure]] = {}
        # No id is used again after a restart, so no old signed result fits a new attempt.
        self._book = Attempts(self.fleet, self._backlog, self._hedging, random.getrandbits(62))
        self.attempts, self.recalled = self._book.open, self._book.recalled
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
        self._book.resized(worker)
        self._stirred = True

    def drain(self, ids: set[str]) -> None:
        self.fleet.drain(ids)
        self._stirred = True

    def leave(self, worker: Worker, now: float, *, for_good: bool = False) -> None:
        self.fleet.leave(worker, now, for_good=for_good)
        self._book.give_up_on_reports(now, lambda attempt: attempt.lane.worker is worker)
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
        lane, job = attempt.lane, attempt.job
        if attempt.waits:
            self._begin(attempt, now)
        if isinstance(outcome, Reply):
            self._answered[job.route.run], lane.unreachable_since = now, None
            if job.trial:
                job.trial.has_fitted = True
            if job.blames:
                self._weigh_blames(attempt, now)
            lane.breaker.succeeded()
            lane.measure(now - attempt.started)
            lane.worker.reputation.note_answer()
            lane.worker.completed += 1
            self._book.end(attempt, outcome, now)
            self._book.settle(attempt.job, outcome, now, attempt)
        elif limit := self._book.end(attempt, outcome, now):
            self._book.settle(attempt.job, limit, now, attempt)
        else:
            self._note_failure(attempt, outcome, now)
            self._retry(attempt, outcome, now)

    def report_recalled(self, attempt: Attempt, outcome: Outcome, now: float) -> None:
        """The outcome of one of the `recalled`, of which only the usage still matters."""
        self._book.charge(attempt, outcome, now)

    # Events from runs.

    def submit(self, job: Job, now: float) -> None:
        job.trial = None if job.gives_way else self._misfits.trial_of(job)
        if failure := self._hopeless(job, now):
            self._book.settle(job, failure, now)
            return
        self._backlog.add(job, now)
        self._stirred = True
        # A root turn or a check has one kind of worker to go to, and others wait for it.
        is_plain = not (job.urgent or job.route.root or job.route.validator)
        if (deadline := self.finish_within.get(job.route.run)) and is_plain:
            job.rationing = deadline
            if not deadline.has_plan(job.route):
                deadline.add(job, self.fleet, now)

    def promote(self, job: Job, now: float) -> None:
        """A job that gave way is now needed."""
        job.gives_way, job.trial = False, self._misfits.trial_of(job)
        if job.state is State.QUEUED and not self._reconsider(job, now):
            self._backlog.add(job, now, first=True)
            self._stirred = True

    def cancel(self, job: Job, failure: Failure, now: float) -> None:
        if job.state is not State.SETTLED:
            self._book.settle(job, failure, now)

    def forget(self, run: str, now: float) -> None:
        """The run is over, and its jobs have settled."""
        self._book.give_up_on_reports(now, lambda attempt: attempt.job.route.run == run)
        self._hedging.forget(run)
        self._misfits.forget(run)
        self.finish_within.pop(run, None)
        self._answered.pop(run, None)
        self._paused.pop(run, None)
        self._backlog.forget(run)
        self.fleet.forget(run)

    # Time, and what there is to tell.

    def tick(self, now: float) -> None:
        self._now = now
        self._deadlines.excuse_stall(now)
        self._book.give_up_on_reports(now)
        for worker in self._deadlines.fallen_silent(now):
            self._set_silent(worker, True)
            # Its attempts stay open, in case it finishes first.
            for attempt in self._book.held_by(worker):
                if attempt.waits:
                    self._book.drop(attempt, Kind.CANCELLED, "its worker fell silent", now)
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
        queued = self._backlog.depths(self.finish_within)
        for run, deadline in self.finish_within.items():
            heads = (job for job in self._backlog.heads(run) if job.rationing)
            deadline.revise(self.fleet, heads, queued, self.attempts.values(), now)
        # Only here may a job try every free lane.
        self._dispatch(now, most_tried=None)
        self._move_waiting(now)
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
        """What the run's calls are waiting for, unless it is just their answers."""
        jobs = [job for job in self._backlog.heads(run) if not job.gives_way]
        for job in jobs:
            if why := routing.obstacle(self.fleet, job):
                return why
        if self._now < self._answered.get(run, -_QUIET_S) + _QUIET_S:
            return None
        for job in jobs:
            if why := routing.delay(self.fleet, job):
                return why
        if self._backlog.in_flight(run):
            return None
        if run in self._paused and self._paused[run][0].state is State.PAUSED:
            return f"waiting to try again ({_brief(self._paused[run][1])})"
        return "waiting for its turn, as the workers are busy with other runs" if jobs else None

    # Starting attempts.

    def _set_silent(self, worker: Worker, silent: bool) -> None:
        worker.silent = silent
        for lane in worker.lanes:
            self.fleet.review(lane)
        self._stirred = True

    def _reconsider(self, job: Job, now: float) -> bool:
        """Acts on a queued job that changes in the fleet have stranded. True if it was."""
        may_give_up = job.optional or not job.attempts
        if may_give_up and (failure := self._hopeless(job, now)):
            self._book.settle(job, failure, now)
        elif job.shunned and not placement.has_healthy_lane(self.fleet, job):
            job.shunned = frozenset()
            self._backlog.add(job, now, first=True)
        else:
            return False
        return True

    def _hopeless(self, job: Job, now: float) -> Failure | None:
        if job.trial and job.trial.failure:
            return job.trial.failure
        if job.refusers and not blame.has_another_worker(self.fleet, job):
            return job.blames[-1].failure
        return routing.hopeless(self.fleet, job, now)

    def _dispatch(self, now: float, most_tried: int | None) -> None:
        self._stirred = False
        for attempt in self._book.due_to_begin():
            self._begin(attempt, now)
        self._fill_slots(now, most_tried)
        if self.fleet.standby.lanes:
            self._fill_standby(now)

    def _fill_slots(self, now: float, most_tried: int | None) -> None:
        blocked: set[Job] = set()
        kept: set[Lane] = set()  # for blocked jobs, whose turn came first
        while turns := self._backlog.turns(blocked, self.fleet.free):
            for job, line in turns:
                if job.trial and job.trial.failure:
                    self._book.settle(job, job.trial.failure, now)
                    break
                tiers = placement.open_tiers(self.fleet.free, job)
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

    def _fill_standby(self, now: float) -> None:
        """A job stays queued for each that runs, so that few stand by as the work runs out."""
        standby, blocked = self.fleet.standby, set[Job]()
        spare = self._backlog.size() - (len(self.attempts) - len(self._book.waiting))
        while spare > 0 and (turns := self._backlog.turns(blocked, standby)):
            job, line = turns[0]
            if job.gives_way or job.attempts or (job.trial and job.trial.failure):
                return  # it needs a free slot, and would get none if later jobs stood by for them
            if place := placement.choose(job, placement.open_tiers(standby, job)):
                job.become(State.WAITING, now)
                self._book.start(job, place, now, waits=True)
                spare -= 1
            elif not self._backlog.set_apart(job, line):
                blocked.add(job)

    def _begin(self, attempt: Attempt, now: float) -> None:
        self._book.begin(attempt, now)
        self._deadlines.run(attempt.job, now)

    def _move_waiting(self, now: float) -> None:
        """A job on standby goes to any lane that is free for it."""
        free, stuck = self.fleet.free, set[Line]()
        for attempt in list(self._book.waiting) if free.lanes else ():
            job = attempt.job
            if free.is_full(job.route, job.size_class) or (line := line_of(job)) in stuck:
                continue
            if place := placement.choose(job, placement.open_tiers(free, job)):
                self._book.drop(attempt, Kind.CANCELLED, "another worker was free first", now)
                self._deadlines.run(job, now)
                self._book.start(job, place, now)
            else:
                stuck.add(line)

    # After one has failed.

    def _note_failure(self, attempt: Attempt, failure: Failure, now: float) -> None:
        lane = attempt.lane
        if failure.kind is Kind.ACCOUNT:
            lane.disabled = failure.message
        elif failure.kind in WORKERS_FAULT:
            lane.trouble = _brief(failure)
            lane.breaker.failed(now)
            lane.worker.reputation.note("completed", False)
        elif failure.kind in (Kind.BUSY, Kind.DECLINED):
            asked_s, lane.trouble = failure.retry_after_s or 0.1, _brief(failure)
            if asked_s > MAX_REST_S:
                lane.trouble += f"; it asks for {asked_s:,.0f} s, and is tried every minute"
            lane.resting_until = max(lane.resting_until, now + min(asked_s, MAX_REST_S))
        if failure.kind is not Kind.UNREACHABLE:
            lane.unreachable_since = None
        elif lane.unreachable_since is None:
            lane.unreachable_since = now
        self.fleet.rest(lane, now)
        is_own = lane.worker.run and not lane.worker.buyer
        if is_own and (why := self._why_abandoned(attempt, failure, now)):
            self._book.commands.append(Abandoned(attempt.job, why))

    def _why_abandoned(self, attempt: Attempt, failure: Failure, now: float) -> str | None:
        """Nobody else will mend or replace a run's own server, so waiting for it is of no use."""
        lane, job = attempt.lane, attempt.job
        if lane.latency_s is None:
            keeps_failing = lane.breaker.openings > 1 and not lane.running
            beyond_hope = keeps_failing or failure.kind in (Kind.ACCOUNT, Kind.UNREACHABLE)
            return failure.message if beyond_hope else None
        since = lane.unreachable_since
        if since is None or now - since < OWN_SERVER_GRACE_S or lane.breaker.closed:
            return None
        if job.optional or blame.has_another_worker(self.fleet, job):
            return None
        return (
            f"the model {lane.info.name} has been out of reach for {now - since:.0f} s: "
            f"{failure.message.rstrip('.')}. Once it is back, go on with "
            f"`frlm resume {job.route.run}`."
        )

    def _weigh_blames(self, answer: Attempt, now: float) -> None:
        """Counts against the lanes that failed a request which has now been answered."""
        job, refuted = answer.job, []
        for each in job.blames:
            lane = each.attempt.lane
            if is_refuted := blame.is_refuted(each, answer):
                refuted.append(each)
                lane.worker.reputation.note("completed", False)
            # Whatever its model, a lane that refuses everything is of no use.
            if is_refuted or each.failure.kind is Kind.REFUSED:
                self._count_blame(each, now)
        job.blames = tuple(refuted)

    def _count_blame(self, each: Blame, now: float) -> None:
        lane = each.attempt.lane
        lane.trouble = f"it fails requests that other workers answer: {_brief(each.failure)}"
        lane.breaker.failed(now)
        self.fleet.rest(lane, now)

    def _retry(self, attempt: Attempt, failure: Failure, now: float) -> None:
        job, kind = attempt.job, failure.kind
        if kind is Kind.CUT_SHORT and job.request.labels and not job.request.max_tokens:
            attempt.lane.reasons = True
            if attempt.lane.cap_tokens(job.request, job.prompt_tokens) > attempt.cap:
                self._requeue(job, now)
                return
        if kind in blame.MAX_VERDICTS or kind is Kind.INVALID:
            job.blames += (Blame(attempt, failure),)
        is_verdict = kind in FINAL or (kind is Kind.TOO_LONG and not self._widen(attempt))
        if is_verdict:
            job.refusers |= {attempt.lane.worker.party}
        if kind in (Kind.BROKEN, Kind.INVALID):
            job.failures += 1
        if job.leased and job.failures < MAX_FAILURES:
            return
        if is_verdict and blame.deserves_another_try(self.fleet, job.blames[-1]):
            if not attempt.lane.breaker.closed:  # a probe, and the lane has yet to recover
                self._count_blame(job.blames[-1], now)
            self._requeue(job, now)
        elif is_verdict or job.failures >= MAX_FAILURES:
            if kind is Kind.INVALID:
                self._misfits.note(attempt, failure)
            self._book.settle(job, failure, now, attempt)
        elif kind in (Kind.TOO_LONG, Kind.DECLINED, Kind.ACCOUNT):
            self._requeue(job, now)
        else:
            self._pause(attempt, failure, now)

    def _widen(self, attempt: Attempt) -> bool:
        """Keeps its job to windows wider than the one that it did not fit, if there are any."""
        job, before = attempt.job, attempt.job.prompt_tokens
        job.resize(max(before, attempt.lane.info.window_tokens))
        if any(routing.fitting(self.fleet, job)):
            return True
        job.resize(before)
        return False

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
        self._paused[job.route.run] = job, failure

    def _requeue(self, job: Job, now: float) -> None:
        if job.state in (State.RUNNING, State.WAITING) and not job.leased:
            self._backlog.add(job, now, first=True)


def _brief(failure: Failure) -> str:
    return " ".join(failure.message[:200].split())


def _timeout(job: Job, last: Failure | None = None) -> Failure:
    cause = f"; the last attempt failed: {last.message}" if last else ""
    return Failure(Kind.TIMEOUT, f"no answer within --query-timeout {job.timeout_s:g} s{cause}")
