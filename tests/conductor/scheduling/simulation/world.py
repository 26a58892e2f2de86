"""The clock, the queue of events, and the cores under test.

The cast (machines.py, runs.py) acts on the cores through `World.after`. Each command goes first to
every invariant (invariants.py) and then to whom it concerns. To add a core such as a ledger or a
quorum, give it a place here, drive it from runs.py, and add a class to `INVARIANTS`.
"""

import heapq
import itertools
from collections import defaultdict
from random import Random

from frlm_conductor.scheduling.jobs import Ended, Settled, Started
from frlm_conductor.scheduling.sandbox_slots import SandboxSlots
from frlm_conductor.scheduling.scheduler import Scheduler
from tests.conductor.scheduling.stage import UNLIMITED

TICK_S = 0.25
STORM_S = 20  # faults happen until then; afterwards everything must finish
STUCK_AFTER_S = 300


class Broken(AssertionError):
    """An invariant does not hold."""


class World:
    def __init__(self, seed, invariants):
        self.seed = seed
        self.random = Random(seed)
        self.now = 0.0
        self.scheduler = Scheduler(Random(seed))
        self.seats = SandboxSlots()
        self.purse_for = lambda route: UNLIMITED  # budgets.py has one with limits
        self.invariants = [invariant(self) for invariant in invariants]
        self.links = {}  # for each worker that is connected
        self.callers = {}  # for each job that has not settled
        self.sessions = {}  # for each guest that has not left
        self.histories = defaultdict(list)
        self.progressed = 0.0
        self._events = []
        self._order = itertools.count()

    @property
    def stormy(self):
        return self.now < STORM_S

    def chance(self, probability):
        return self.random.random() < probability

    def after(self, delay_s, action, *arguments):
        heapq.heappush(self._events, (self.now + delay_s, next(self._order), action, arguments))

    def freeze(self, duration_s):
        """The conductor stands still, and then finds that its clock has jumped."""
        self.now += duration_s
        self.progressed += duration_s

    def note(self, job, text):
        self.histories[job].append((self.now, text))

    def require(self, holds, complaint, job=None):
        if not holds:
            story = "".join(f"\n{at:10.3f}  {text}" for at, text in self.histories.get(job, ()))
            raise Broken(f"seed {self.seed}, at {self.now:.3f} s: {complaint}{story}")

    def play(self):
        try:
            self._play()
        except Exception as error:
            error.add_note(f"The seed is {self.seed}.")
            raise

    def _play(self):
        self.after(0, self._tick)
        while self.stormy or self.sessions:
            at, _, action, arguments = heapq.heappop(self._events)
            self.now = max(self.now, at)
            action(*arguments)
            # The dispatcher often takes several messages before it asks for commands.
            if self.chance(0.7):
                self._flush()
        self._flush()
        for invariant in self.invariants:
            invariant.finish()

    def _tick(self):
        self.scheduler.tick(self.now)
        self._flush()
        for invariant in self.invariants:
            invariant.ticked()
        self.after(TICK_S, self._tick)

    def _flush(self):
        while True:
            guests, commands = self.seats.grant(), self.scheduler.commands(self.now)
            if not guests and not commands:
                return
            for command in commands:
                self._record(command)
                for invariant in self.invariants:
                    invariant.see(command)
            for guest in guests:
                for invariant in self.invariants:
                    invariant.see(guest)
                self.sessions[guest].begin()
            for command in commands:
                self._carry_out(command)

    def _record(self, command):
        match command:
            case Started(attempt):
                self.note(attempt.job, f"{_name(attempt)} starts")
            case Ended(attempt, outcome):
                self.note(
                    attempt.job, f"{_name(attempt)} ends: {getattr(outcome, 'kind', 'reply')}"
                )
            case Settled(job, outcome):
                self.note(job, f"settles: {getattr(outcome, 'kind', 'reply')}")
                self.progressed = max(self.progressed, self.now)

    def _carry_out(self, command):
        match command:
            case Started(attempt):
                self.links[attempt.lane.worker].assign(attempt)
            case Ended(attempt, _, True) if attempt.lane.worker in self.links:
                self.links[attempt.lane.worker].recall(attempt)
            case Settled(job):
                self.callers.pop(job).settled(job)


def _name(attempt):
    return f"attempt {attempt.id % 10_000} on {attempt.lane.worker.name}"
