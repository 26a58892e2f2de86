"""A seeded simulation of the conductor's real cores, on a virtual clock.

    world.py       the clock, the queue of events, and each call's history
    conductor.py   the cores, and what carries out their commands in place of sockets and tasks
    runs.py        runs and their programs, which crash, resume and replay
    journal.py     what a crash leaves of a run
    machines.py    workers and validators, their servers' bills, and all that goes wrong with them
    invariants.py  what must always hold
    casts.py       the world that a seed stands for

`python -m benchmarks.simulation` plays as many seeds as are wanted.
"""

import heapq
import itertools
from collections import defaultdict
from random import Random

from tests.simulation.conductor import Conductor

TICK_S = 0.5
REGATHER_S = 3


class Broken(AssertionError):
    """An invariant does not hold."""


class World:
    def __init__(self, seed, invariants, storm_s):
        """Faults happen until `storm_s`. Afterwards everything must finish."""
        self.seed, self.storm_s = seed, storm_s
        self.random = Random(seed)
        self.now = self.progressed = 0.0
        self.machines = {}  # by name, which is also the operator's
        self.runs = []
        self.unfinished = set()  # runs that are live, or are yet to be started or resumed
        self.saved_reputations = b"{}"
        self.histories = defaultdict(list)  # by call
        self._events = []
        self._order = itertools.count()
        self._watchers = defaultdict(list)
        for invariant in invariants:
            self.watch(invariant)
        self.conductor = Conductor(self)

    def watch(self, invariant):
        """Each of the class's public methods is called on the event of its name."""
        watcher = invariant(self)
        for name, member in vars(invariant).items():
            if name[0] != "_" and callable(member):
                self._watchers[name].append(getattr(watcher, name))
        return watcher

    def tell(self, event, *arguments):
        for method in self._watchers[event]:
            method(*arguments)

    @property
    def stormy(self):
        return self.now < self.storm_s

    def chance(self, probability):
        return self.random.random() < probability

    def after(self, delay_s, action, *arguments):
        heapq.heappush(self._events, (self.now + delay_s, next(self._order), action, arguments))

    def in_storm(self, action, *arguments):
        self.after(self.random.uniform(0.05, 1) * self.storm_s, action, *arguments)

    def freeze(self, duration_s):
        """The conductor stands still, and then finds that its clock has jumped."""
        self.now += duration_s
        self.progressed += duration_s

    def crash(self):
        """The conductor is killed, and started again."""
        if self.chance(0.5):
            self.conductor.save_reputations()
        self.conductor = Conductor(self)
        self.conductor.scheduler.fleet.regathering_until = self.now + REGATHER_S
        self.tell("crashed")
        for machine in self.machines.values():
            machine.lose_conductor()
        for run in self.runs:
            run.crash()

    def note(self, call, *words):
        self.histories[call].append((self.now, words))

    def story(self, call):
        lines = self.histories.get(call, ())
        return "".join(f"\n{at:10.3f}  {' '.join(map(str, words))}" for at, words in lines)

    def require(self, holds, complaint, call=None):
        if not holds:
            raise Broken(f"seed {self.seed}, at {self.now:.3f} s: {complaint}{self.story(call)}")

    def play(self, until=None):
        try:
            self.after(0, self._tick)
            while self.unfinished:
                at, _, action, arguments = heapq.heappop(self._events)
                self.now = max(self.now, at)
                action(*arguments)
                # The dispatcher often takes several messages before it asks for commands.
                if self.chance(0.7):
                    self.conductor.flush()
                if until and until():
                    return self
            self.tell("finish")
        except Exception as error:
            error.add_note(f"The seed is {self.seed}.")
            raise
        return self

    def _tick(self):
        for link in self.conductor.links.values():
            link.beat()
        self.conductor.scheduler.tick(self.now)
        self.conductor.flush()
        self.tell("ticked")
        self.after(TICK_S, self._tick)
