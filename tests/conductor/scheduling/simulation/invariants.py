"""What must always hold. Each keeps its own count from the commands, and trusts no core's."""

from collections import Counter, defaultdict

from frlm_conductor.scheduling.hedging import ATTEMPTS_PER_HEDGE
from frlm_conductor.scheduling.jobs import Ended, Settled, Started
from frlm_conductor.scheduling.sandbox_slots import SandboxRequest
from frlm_conductor.scheduling.scheduler import MAX_FAILURES
from frlm_protocol.calls import Kind, Reply
from tests.conductor.scheduling.simulation.world import STUCK_AFTER_S


class Invariant:
    def __init__(self, world):
        self.world, self.require = world, world.require

    def see(self, event):
        """A command, or a guest who has just been seated."""

    def ticked(self):
        pass

    def finish(self):
        pass


class ExactlyOnce(Invariant):
    def __init__(self, world):
        super().__init__(world)
        self._open = defaultdict(set)
        self._settled = set()

    def see(self, event):
        match event:
            case Started(attempt):
                self.require(attempt.job not in self._settled, "a settled job starts", attempt.job)
                self._open[attempt.job].add(attempt)
            case Ended(attempt):
                self.require(attempt in self._open[attempt.job], "it ends twice", attempt.job)
                self._open[attempt.job].remove(attempt)
            case Settled(job, outcome):
                self.require(job not in self._settled, "a job settles twice", job)
                self.require(not self._open[job], "a job settles with an attempt open", job)
                if isinstance(outcome, Reply):
                    self.require(outcome.text == job.request.prompt, "it is another's reply", job)
                self._settled.add(job)

    def finish(self):
        for job in self.world.histories:
            self.require(job in self._settled, "a job never settles", job)


class WithinLanes(Invariant):
    def __init__(self, world):
        super().__init__(world)
        self._held = defaultdict(dict)

    def see(self, event):
        match event:
            case Started(attempt):
                self._held[attempt.lane][attempt] = attempt.job.prompt_tokens + attempt.cap
                self._check(attempt.job, attempt.lane, self._held[attempt.lane])
            case Ended(attempt):
                del self._held[attempt.lane][attempt]

    def _check(self, job, lane, held):
        link, info, route = self.world.links.get(lane.worker), lane.info, job.route
        self.require(link and not link.paused, "its worker is gone or paused", job)
        self.require(not lane.worker.silent, "its worker is silent", job)
        self.require(len(held) <= link.slots, "a lane has more attempts than slots", job)
        if info.pool_tokens and len(held) > 1:
            self.require(sum(held.values()) <= info.pool_tokens, "a pool overflows", job)
        self.require(job.window_tokens <= info.window_tokens, "the window is too small", job)
        self.require(route.model in (None, info.name), "the model is wrong", job)
        self.require(route.venues in ((), (lane.worker.venue,)), "the venue is wrong", job)


class WithinTries(Invariant):
    def __init__(self, world):
        super().__init__(world)
        self._failures = Counter()

    def see(self, event):
        match event:
            case Started(attempt):
                job = attempt.job
                self.require(self._failures[job] < MAX_FAILURES, "a job has too many tries", job)
            case Ended(attempt, outcome) if not isinstance(outcome, Reply):
                self._failures[attempt.job] += outcome.kind in (Kind.BROKEN, Kind.INVALID)


class WithinHedgeBudget(Invariant):
    """A hedge is an attempt at a job that another attempt still holds a lease on."""

    def __init__(self, world):
        super().__init__(world)
        self._open = defaultdict(list)
        self._ordinary, self.hedges = Counter(), Counter()

    def see(self, event):
        match event:
            case Started(attempt):
                job, run = attempt.job, attempt.job.route.run
                workers = [other.lane.worker for other in self._open[job]]
                self.require(attempt.lane.worker not in workers, "a worker has it twice", job)
                if any(not worker.silent for worker in workers):
                    earned = self.hedges[run] * ATTEMPTS_PER_HEDGE < self._ordinary[run]
                    self.require(earned, "a run hedges beyond its budget", job)
                    self.hedges[run] += 1
                else:
                    self._ordinary[run] += 1
                self._open[job].append(attempt)
            case Ended(attempt):
                self._open[attempt.job].remove(attempt)


class WithinSeats(Invariant):
    def __init__(self, world):
        super().__init__(world)
        self._guests = defaultdict(list)

    def see(self, event):
        if isinstance(event, SandboxRequest):
            stayed = [guest for guest in self._guests[event.host] if guest in self.world.sessions]
            self._guests[event.host] = [*stayed, event]
            machines = (link.machine for link in self.world.links.values())
            seats = sum(machine.seats for machine in machines if machine.name == event.host)
            self.require(len(stayed) < seats, f"{event.host} has more guests than seats")


class OneVoteEach(Invariant):
    def __init__(self, world):
        super().__init__(world)
        self._votes = set()

    def see(self, event):
        match event:
            case Settled(job, Reply(), attempt) if job.apart is not None:
                vote = id(job.apart), attempt.lane.worker.operator
                self.require(vote not in self._votes, "an operator answers two replicas", job)
                self._votes.add(vote)


class NeverStuck(Invariant):
    def ticked(self):
        world = self.world
        if world.now - world.progressed > STUCK_AFTER_S:
            complaint = f"{len(world.callers)} jobs and {len(world.sessions)} sessions are stuck"
            self.require(False, complaint, next(iter(world.callers), None))


INVARIANTS = [
    ExactlyOnce,
    WithinLanes,
    WithinTries,
    WithinHedgeBudget,
    WithinSeats,
    OneVoteEach,
    NeverStuck,
]
