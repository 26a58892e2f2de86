"""The fleet's lanes as one route sees them, kept up to date a lane at a time.

Neither a call nor a worker that comes or goes has to look through the fleet. Both indexes group
lanes by operator, so that a job which is barred from a large one passes over it in one step.
"""

import itertools
from bisect import bisect_left, insort
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from frlm_protocol.calls import Venue
from frlm_protocol.money import Price

if TYPE_CHECKING:
    from frlm_conductor.scheduling.fleet import Lane, Route

# The free lanes of one price and venue, by operator. The longest unused come first.
Tier = OrderedDict[str, OrderedDict["Lane", None]]


class Offering(NamedTuple):
    name: str
    identity: str
    venue: Venue


class Roster:
    """The lanes that serve a route, here or expected back."""

    def __init__(self) -> None:
        self.lanes: list[Lane] = []  # the widest window first, and of equals those that are here
        self.operators: dict[str, dict[Lane, None]] = {}
        self.models: Counter[Offering] = Counter()
        self.origins: dict[str, dict[Lane, None]] = {}
        self._places: dict[Lane, tuple[int, bool, int]] = {}
        self._arrivals = itertools.count()

    def add(self, lane: "Lane") -> None:
        away = lane.worker.left is not None
        self._places[lane] = -lane.info.window_tokens, away, next(self._arrivals)
        insort(self.lanes, lane, key=self._places.__getitem__)
        self.operators.setdefault(lane.worker.operator, {})[lane] = None
        self.origins.setdefault(lane.origin, {})[lane] = None
        self.models[_offering(lane)] += 1

    def discard(self, lane: "Lane") -> None:
        if lane not in self._places:
            return
        offering = _offering(lane)
        del self.lanes[bisect_left(self.lanes, self._places[lane], key=self._places.__getitem__)]
        del self._places[lane]
        for index, name in (self.operators, lane.worker.operator), (self.origins, lane.origin):
            del index[name][lane]
            if not index[name]:
                del index[name]
        self.models[offering] -= 1
        if not self.models[offering]:
            del self.models[offering]


class Vacancies:
    """The free lanes that serve a route, and whose windows exceed a size class."""

    def __init__(
        self, route: "Route", size_class: int, price: Callable[["Lane"], Price | None]
    ) -> None:
        self.tiers: dict[tuple[Price | None, Venue], Tier] = {}
        self._route = route
        self._size_class = size_class
        self._price = price  # a route is one run's, so its prices never change
        self._tier_of: dict[Lane, Tier] = {}

    def add(self, lane: "Lane") -> None:
        tier = self._tier_of.get(lane)
        if tier is None:
            if lane.info.window_tokens <= self._size_class or not lane.serves(self._route):
                return
            terms = self._price(lane), lane.worker.venue
            tier = self._tier_of[lane] = self.tiers.setdefault(terms, OrderedDict())
        if (lanes := tier.get(lane.worker.operator)) is None:
            lanes = tier[lane.worker.operator] = OrderedDict()
        lanes[lane] = None

    def send_to_back(self, lane: "Lane") -> None:
        if tier := self._tier_of.get(lane):
            tier.move_to_end(lane.worker.operator)
            tier[lane.worker.operator].move_to_end(lane)

    def remove(self, lane: "Lane") -> None:
        if tier := self._tier_of.get(lane):
            lanes = tier[lane.worker.operator]
            del lanes[lane]
            if not lanes:
                del tier[lane.worker.operator]

    def forget(self, lane: "Lane") -> None:
        self._tier_of.pop(lane, None)


class Openings:
    """The lanes that can take one more job, with an index for each route that has asked."""

    def __init__(self) -> None:
        self.lanes: OrderedDict[Lane, None] = OrderedDict()  # the longest unused first
        self._vacancies: dict[tuple[Route, int], Vacancies] = {}

    def set(self, lane: "Lane", is_open: bool) -> None:
        if is_open == (lane in self.lanes):
            return
        if is_open:
            self.lanes[lane] = None
            for vacancies in self._vacancies.values():
                vacancies.add(lane)
        else:
            del self.lanes[lane]
            for vacancies in self._vacancies.values():
                vacancies.remove(lane)

    def send_to_back(self, lane: "Lane") -> None:
        self.lanes.move_to_end(lane)
        for vacancies in self._vacancies.values():
            vacancies.send_to_back(lane)

    def tiers(
        self, route: "Route", size_class: int, price: Callable[["Lane"], Price | None]
    ) -> list[Tier]:
        vacancies = self._vacancies.get((route, size_class))
        if vacancies is None:
            vacancies = self._vacancies[route, size_class] = Vacancies(route, size_class, price)
            for lane in self.lanes:
                vacancies.add(lane)
        return list(filter(None, vacancies.tiers.values()))

    def is_full(self, route: "Route", size_class: int) -> bool:
        """True only if `tiers` would give nothing."""
        vacancies = self._vacancies.get((route, size_class))
        return vacancies is not None and not any(vacancies.tiers.values())

    def forget_lane(self, lane: "Lane") -> None:
        for vacancies in self._vacancies.values():
            vacancies.forget(lane)

    def forget_run(self, run: str) -> None:
        self._vacancies = {key: each for key, each in self._vacancies.items() if key[0].run != run}


def _offering(lane: "Lane") -> Offering:
    return Offering(lane.info.name, lane.info.identity, lane.worker.venue)
