"""One run under `--finish-within`, on the real scheduler and a virtual clock.

A seed stands for 4 to 24 workers of mixed prices, speeds and slots. A third of them come late,
leave early or drop out for a while. The run has 10% to 95% of the calls that they could make.
"""

import heapq
import itertools
import math
from dataclasses import dataclass
from random import Random

from frlm_conductor.money.ledger import CallBudget
from frlm_conductor.scheduling.finish_within import FinishWithin
from frlm_conductor.scheduling.fleet import Route, Worker
from frlm_conductor.scheduling.jobs import Job, Settled, Started
from frlm_conductor.scheduling.scheduler import Scheduler
from frlm_protocol.calls import ModelInfo, Reply, Request, Usage
from frlm_protocol.money import FREE, Price
from frlm_protocol.work import Offer, Served

DURATION_S = 120.0
TICK_S = 0.5


@dataclass
class Machine:
    price: int  # of a job, in nanos
    latency_s: float  # the mean; a call takes half to one and a half times that
    slots: int = 1
    stays: tuple = ((0.0, math.inf),)

    def capacity(self):
        spans_s = (max(0.0, min(end, DURATION_S) - start) for start, end in self.stays)
        return sum(self.slots * int(span_s / self.latency_s) for span_s in spans_s)


def mixed_market(seed):
    """Its machines, and the run's number of calls."""
    random = Random(seed)

    def machine():
        at, away_s = random.uniform(0, DURATION_S), random.uniform(2, 30)
        comes, leaves = ((at, math.inf),), ((0.0, at),)
        churn = random.choice([comes, leaves, ((0.0, at), (at + away_s, math.inf))])
        price = 0 if random.random() < 0.25 else int(10 ** random.uniform(5, 6.3))
        stays = churn if random.random() < 1 / 3 else ((0.0, math.inf),)
        return Machine(price, 10 ** random.uniform(0, 0.8), random.choice([1, 1, 2, 4]), stays)

    machines = [machine() for _ in range(random.randint(4, 24))]
    return machines, int(random.uniform(0.1, 0.95) * sum(each.capacity() for each in machines))


def best_cost(machines, calls):
    """With every machine's speed, coming and going known beforehand."""
    cost = 0
    for machine in sorted(machines, key=lambda each: each.price):
        taken = min(calls, machine.capacity())
        cost, calls = cost + taken * machine.price, calls - taken
    return cost


class Market:
    def __init__(self, machines, calls, seed=0, *, deadline=True, replicas=1, timeout_s=300):
        self.cost = self.now = self.answered = 0
        self._replicas, self._timeout_s = replicas, timeout_s
        self.warned_at = None
        self._random, self._left = Random(seed), calls * replicas
        self._scheduler = Scheduler(Random(seed))
        self._deadline = FinishWithin(0.0, DURATION_S, lambda: 0)
        self._events, self._order, self._machines = [], itertools.count(), {}
        if deadline:
            self._scheduler.finish_within["run"] = self._deadline
        for number, machine in enumerate(machines):
            for start, end in machine.stays:
                self._at(start, self._join, str(number), machine, end)
        self._at(0, self._submit, calls)
        self._at(TICK_S, self._tick)

    def play(self):
        while self._left and self.now < 10 * DURATION_S:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
            while commands := self._scheduler.commands(self.now):
                for command in commands:
                    if isinstance(command, Settled):
                        self._left -= 1
                        self.answered += isinstance(command.outcome, Reply)
                    if isinstance(command, Started):
                        usual_s = self._machines[command.attempt.lane.worker].latency_s
                        due = self.now + usual_s * self._random.uniform(0.5, 1.5)
                        self._at(due, self._answer, command.attempt)
        return self

    def _at(self, time, action, *arguments):
        heapq.heappush(self._events, (time, next(self._order), action, arguments))

    def _submit(self, calls):
        route = Route("client", "run", -1.0)
        budget = CallBudget(lambda lane: lane.asking, lambda lane: ())
        for _ in range(calls):
            apart = {} if self._replicas > 1 else None
            for _ in range(self._replicas):
                job = Job(route, Request("?"), 1, self._timeout_s, 1, budget, apart)
                self._scheduler.submit(job, self.now)

    def _join(self, name, machine, until):
        worker = Worker(name, name, name, "edge", trusted=True)
        self._machines[worker] = machine
        price = Price(job=machine.price) if machine.price else FREE
        self._scheduler.join(worker, self.now)
        served = Served(ModelInfo("scripted", "scripted"), machine.slots, price=price)
        self._scheduler.offer(worker, Offer((served,)))
        self._at(until, lambda: self._scheduler.leave(worker, self.now))

    def _answer(self, attempt):
        if attempt.lane.worker.left is None:  # one that was recalled is paid for too
            self.cost += attempt.lane.asking.job
        if attempt.id in self._scheduler.attempts:
            self._scheduler.report(attempt, Reply("!", Usage(1, 1)), self.now)

    def _tick(self):
        for worker in self._machines:
            self._scheduler.heard(worker, self.now)
        self._scheduler.tick(self.now)
        if self._deadline.is_out_of_reach and self.warned_at is None:
            self.warned_at = self.now
        self._at(self.now + TICK_S, self._tick)
