"""A scheduler on a virtual clock, which writes down each command as a line of a transcript."""

from random import Random

from frlm_conductor.money.ledger import CallBudget
from frlm_conductor.scheduling.fleet import Route, Worker
from frlm_conductor.scheduling.jobs import Abandoned, Ended, Job, Settled, Started
from frlm_conductor.scheduling.scheduler import Scheduler
from frlm_protocol.calls import Failure, ModelInfo, Reply, Request
from frlm_protocol.money import FREE
from frlm_protocol.work import Offer, Served

ROUTE = Route("alice", "run", 0.0)
TICKS_PER_S = 10

UNLIMITED = CallBudget(lambda lane: FREE, lambda lane: ())


class Stage:
    def __init__(self, seed=0):
        self.scheduler = Scheduler(Random(seed))
        self.now = 0.0
        self.workers = {}
        self.muted = set()  # the names of workers that send no heartbeats
        self.jobs = {}
        self.outcomes = {}
        self.starts = []  # the time of each attempt
        self._lines = []

    def join(
        self, name, slots=1, *, model="m", venue="edge", run=None, root=False, standby=0, **info
    ):
        worker = self.workers[name] = Worker(name, name, "alice", venue, True, run)
        self.scheduler.join(worker, self.now)
        served = Served(ModelInfo(model, model, **info), slots, root, standby)
        self.scheduler.offer(worker, Offer((served,)))
        self._flush()
        return worker.lanes[0]

    def leave(self, name):
        self.scheduler.leave(self.workers.pop(name), self.now)
        self._flush()

    def submit(self, *names, route=ROUTE, tokens=10, timeout_s=300):
        for name in names:
            self.jobs[name] = Job(
                route, Request(name, max_tokens=10), tokens, timeout_s, 4 * tokens, UNLIMITED
            )
            self.scheduler.submit(self.jobs[name], self.now)
        self._flush()

    def cancel(self, name, kind):
        self.scheduler.cancel(self.jobs[name], Failure(kind, "stopped"), self.now)
        self._flush()

    def answer(self, name, by=None):
        self._report(name, by, Reply("yes"))

    def fail(self, name, kind, by=None, **more):
        self._report(name, by, Failure(kind, "it went wrong", **more))

    def running(self):
        return [attempt.job.request.prompt for attempt in self.scheduler.attempts.values()]

    def wait(self, seconds):
        for _ in range(round(seconds * TICKS_PER_S)):
            self.now = round(self.now + 1 / TICKS_PER_S, 6)
            for name, worker in self.workers.items():
                if name not in self.muted:
                    self.scheduler.heard(worker, self.now)
            self.tick()

    def wait_for_an_attempt(self):
        began = self.now
        while not self.scheduler.attempts:
            assert self.now - began < 1000
            self.wait(0.1)
        return round(self.now - began, 6)

    def tick(self):
        self.scheduler.tick(self.now)
        self._flush()

    def said(self):
        """The transcript since this was last called."""
        lines, self._lines = self._lines, []
        return lines

    def _report(self, name, by, outcome):
        (attempt,) = (a for a in self.jobs[name].attempts if by in (None, a.lane.worker.name))
        self.scheduler.heard(attempt.lane.worker, self.now)
        self.scheduler.report(attempt, outcome, self.now)
        self._flush()

    def _flush(self):
        for command in self.scheduler.commands(self.now):
            match command:
                case Started(attempt):
                    self.starts.append(self.now)
                    verb = "also goes to" if attempt.hedge else "goes to"
                    self._note(attempt, "stands by at" if attempt.waits else verb)
                case Ended(attempt, _, True):
                    self._note(attempt, "is recalled from")
                case Settled(job, outcome):
                    self.outcomes[job.request.prompt] = outcome
                    how = "answered" if isinstance(outcome, Reply) else f"failed: {outcome.kind}"
                    self._lines.append(f"{job.request.prompt} {how}")
                case Abandoned(job):
                    self._lines.append(f"{job.route.run} is abandoned")

    def _note(self, attempt, verb):
        self._lines.append(f"{attempt.job.request.prompt} {verb} {attempt.lane.worker.name}")


def names(count, prefix="q"):
    return [f"{prefix}{number}" for number in range(count)]
