"""The attempts that are open: all that one holds is taken and given back here, once.

One that is recalled gives back its slot at once, and its reservation only when it is `Charged`.
One on standby begins when a slot of its lane is next free, as that is when its worker starts it.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator

from frlm_conductor.scheduling.backlog import Backlog
from frlm_conductor.scheduling.fleet import Fleet, Lane, Worker
from frlm_conductor.scheduling.hedging import Hedging
from frlm_conductor.scheduling.jobs import (
    Attempt,
    Charged,
    Command,
    Ended,
    Job,
    Settled,
    Started,
    State,
)
from frlm_conductor.scheduling.placement import Place
from frlm_protocol.calls import Failure, Kind, Outcome, Reply, Usage, estimate_tokens

# Failures that are the model's last word on a request.
FINAL = (Kind.REFUSED, Kind.CUT_SHORT)
REPORT_WAIT_S = 3.0  # for a worker to say what a recalled attempt had used


class Attempts:
    def __init__(self, fleet: Fleet, backlog: Backlog, hedging: Hedging, first_id: int) -> None:
        self.open: dict[int, Attempt] = {}
        self.recalled: dict[int, Attempt] = {}  # those that still hold a reservation
        self.waiting: dict[Attempt, None] = {}  # the open ones that are on standby
        self.commands: list[Command] = []
        self._queues: dict[Lane, dict[Attempt, None]] = {}  # the same, in each lane's order
        self._may_begin: dict[Lane, None] = {}
        self._fleet = fleet
        self._backlog = backlog
        self._hedging = hedging
        self._report_due: dict[Attempt, float] = {}
        self._ids = itertools.count(first_id)
        self._held: dict[Worker, dict[Attempt, None]] = defaultdict(dict)

    def held_by(self, worker: Worker) -> list[Attempt]:
        return list(self._held.get(worker, ()))

    def start(self, job: Job, place: Place, now: float, *, waits: bool = False) -> None:
        lane, cap = place
        hedge = bool(job.attempts)
        attempt = Attempt(next(self._ids), job, lane, cap, job.pool_tokens(lane, cap), now, hedge)
        self.open[attempt.id] = attempt
        self._held[lane.worker][attempt] = None
        job.attempts.append(attempt)
        job.budget.reserve(attempt)
        if job.rationing:
            job.rationing.started(job, lane)
        if job.apart is not None:
            job.apart[lane.worker.operator] = job
        if waits:
            attempt.waits = True
            self.waiting[attempt] = self._queues.setdefault(lane, {})[attempt] = None
            lane.waiting += 1
            self._fleet.standby.send_to_back(lane)
            self._fleet.review(lane)
        else:
            self._hedging.started(attempt)
            self._fleet.occupy(lane, attempt.tokens)
        self._backlog.count(job.route, +1)
        self.commands.append(Started(attempt))

    def resized(self, worker: Worker) -> None:
        self._may_begin |= dict.fromkeys(lane for lane in worker.lanes if lane.waiting)

    def due_to_begin(self) -> Iterator[Attempt]:
        """The caller has each `begin` before it asks for the next."""
        while self._may_begin:
            lane, _ = self._may_begin.popitem()
            while lane.waiting and lane.running < lane.slots:
                yield next(iter(self._queues[lane]))

    def begin(self, attempt: Attempt, now: float) -> None:
        lane = attempt.lane
        attempt.waits, attempt.waited_s, attempt.started = False, now - attempt.started, now
        lane.running, lane.tokens = lane.running + 1, lane.tokens + attempt.tokens
        self._leave_standby(attempt)
        self._hedging.started(attempt)

    def _leave_standby(self, attempt: Attempt) -> None:
        lane = attempt.lane
        del self.waiting[attempt], self._queues[lane][attempt]
        lane.waiting -= 1
        if not lane.waiting:
            del self._queues[lane]
        self._fleet.review(lane)

    def end(self, attempt: Attempt, outcome: Outcome, now: float) -> Failure | None:
        """Gives a failure for the whole job, if the budget is what cut this attempt short."""
        self._close(Ended(attempt, outcome, recall=False))
        return attempt.job.budget.settle(attempt, outcome, now)

    def drop(self, attempt: Attempt, kind: Kind, why: str, now: float) -> Failure:
        """Ends one that has not reported, and that has probably had its prompt read."""
        read = Usage(estimate_tokens(attempt.job.size_bytes), estimated=True)
        failure = Failure(kind, why, Usage() if attempt.waits else read)
        recall = kind is Kind.CANCELLED
        self._close(Ended(attempt, failure, recall, charged=not attempt.reserved_tokens))
        if not attempt.reserved_tokens:
            attempt.job.budget.settle(attempt, failure, now)
            return failure
        self.recalled[attempt.id], self._report_due[attempt] = attempt, now + REPORT_WAIT_S
        if not recall:
            self.charge(attempt, None, now)
        return failure

    def charge(self, attempt: Attempt, report: Outcome | None, now: float) -> None:
        """Settles a recalled attempt by its worker's report. With none, it forfeits."""
        del self.recalled[attempt.id], self._report_due[attempt]
        if report is None:
            attempt.job.budget.forfeit(attempt)
        else:
            attempt.job.budget.settle(attempt, Failure(Kind.CANCELLED, "", report.usage), now)
        self.commands.append(Charged(attempt))

    def give_up_on_reports(self, now: float, of: Callable[[Attempt], bool] | None = None) -> None:
        """On those that are overdue, and on any for which `of` is true."""
        for attempt, due in list(self._report_due.items()):
            if now >= due or (of and of(attempt)):
                self.charge(attempt, None, now)

    def _close(self, ended: Ended) -> None:
        attempt, outcome = ended.attempt, ended.outcome
        job, worker = attempt.job, attempt.lane.worker
        held = self._held[worker]
        del self.open[attempt.id], held[attempt]
        if not held:
            del self._held[worker]
        job.attempts.remove(attempt)
        if job.apart:
            answered = isinstance(outcome, Reply) or outcome.kind in FINAL
            job.release(worker.operator, answered=answered)
        if attempt.waits:
            self._leave_standby(attempt)
        else:
            self._hedging.ended(attempt)
            self._fleet.vacate(attempt.lane, attempt.tokens)
            if attempt.lane.waiting:
                self._may_begin[attempt.lane] = None
        self._backlog.count(job.route, -1)
        self.commands.append(ended)

    def settle(self, job: Job, outcome: Outcome, now: float, by: Attempt | None = None) -> None:
        """Gives the job its one outcome, and recalls whatever is still at work on it."""
        while job.attempts:
            loser = job.attempts[0]
            if by is not None and loser.started < by.started:
                loser.lane.note_late(now - loser.started)
            self.drop(loser, Kind.CANCELLED, "no longer needed", now)
        job.become(State.SETTLED, now)
        self.commands.append(Settled(job, outcome, by))
