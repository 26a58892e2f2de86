"""Prices and limits for a world's runs, and what must hold of them."""

from collections import Counter
from functools import cache
from random import Random

from frlm_conductor.money.ledger import CallBudget, SpendingLimit
from frlm_conductor.scheduling.jobs import Charged, Ended, Started
from frlm_protocol.money import FREE, Price, nanos
from tests.conductor.scheduling.simulation.invariants import Invariant

PRICES = [
    FREE,
    Price(job=nanos(0.01)),
    Price(input=nanos(5), output=nanos(20)),
    Price(second=nanos(0.001), megabyte=nanos(1)),
]


class WithinBudgets(Invariant):
    """Gives each call, run, client and machine a pot, and keeps its own books from the commands."""

    def __init__(self, world):
        super().__init__(world)
        self.stops = set()
        self._random = Random(world.seed)
        self._price = cache(lambda machine: self._random.choice(PRICES))
        self._pots = {}
        self._draws = {}  # for each budget, what gives a lane's pots
        self._reserved, self._spent = Counter(), Counter()
        world.purse_for = self._budget

    def see(self, event):
        match event:
            case Started(attempt) | Ended(attempt, charged=True) | Charged(attempt):
                job = attempt.job
                self.require(attempt.cost_nanos <= attempt.reserved_nanos, "it is overpaid", job)
                for pot in self._draws[job.budget](attempt.lane):
                    self._book(pot, attempt, ended=not isinstance(event, Started))
                    held = self._spent[pot] + self._reserved[pot]
                    self.require(held <= pot.amount, f"{pot} is overdrawn", job)

    def finish(self):
        for pot in self._pots.values():
            self.require(pot.reserved == 0, f"a reservation of {pot} never came back")
            self.require(pot.spent == self._spent[pot], f"{pot} is not the sum of its attempts")

    def _book(self, pot, attempt, *, ended):
        if not pot.in_tokens:
            self._reserved[pot] += -attempt.reserved_nanos if ended else attempt.reserved_nanos
        if ended and attempt.unconfirmed:
            self._spent[pot] += attempt.reserved_tokens if pot.in_tokens else attempt.reserved_nanos
        elif ended:
            tokens = attempt.usage.input_tokens + attempt.usage.output_tokens
            self._spent[pot] += tokens if pot.in_tokens else attempt.cost_nanos

    def _pot(self, name, who, *limits, in_tokens=False):
        limit = self._random.choice(limits)
        pot = SpendingLimit(name, limit if in_tokens else nanos(limit), in_tokens)
        return self._pots.setdefault((name, who), pot)

    def _budget(self, route):
        shared = [
            self._pot("max-query-cost", object(), 0.02, 10, 10),
            self._pot("max-cost", route.run, 0, 0.1, 0.5, 10),
            self._pot("max-total-tokens", route.run, 20_000, 10**9, in_tokens=True),
            self._pot("quota", route.client, 0.3, 10),
        ]

        def pots(lane):
            who = route.run, lane.worker.name
            return [*shared, self._pot("max-provider-cost", who, 0.05, 10)]

        budget = CallBudget(lambda lane: self._price(lane.worker.name), pots, self.stops.add)
        self._draws[budget] = pots
        return budget
