"""Which stragglers get a second attempt, on lanes that no queued job can use."""

import itertools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator

from frlm_conductor.scheduling.backlog import Line, line_of
from frlm_conductor.scheduling.fleet import Fleet, Route, Worker
from frlm_conductor.scheduling.jobs import Attempt, Job, State
from frlm_conductor.scheduling.placement import Place, choose, open_tiers

# An attempt is hedged once it has taken this many times what a free lane usually takes.
HEDGE_AFTER = 3
MIN_HEDGE_AFTER_S = 0.5
# A run's first hedge is free. Each further one is earned by this many ordinary attempts.
ATTEMPTS_PER_HEDGE = 20
# Of each route's attempts in one tick, so that a tick's cost does not grow with those in flight.
_OLDEST_EXAMINED = 128


class Hedging:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._credit: Counter[str] = Counter()  # for each run, in attempts
        self._unhedged: dict[Route, OrderedDict[Attempt, None]] = defaultdict(OrderedDict)

    def started(self, attempt: Attempt) -> None:
        job = attempt.job
        if job.route.root:
            return
        self._credit[job.route.run] += 1
        # A second attempt at a job that has failed would only use up its tries the sooner.
        if not job.failures:
            self._unhedged[job.route][attempt] = None

    def ended(self, attempt: Attempt) -> None:
        if attempts := self._unhedged.get(attempt.job.route):
            attempts.pop(attempt, None)

    def forget(self, run: str) -> None:
        del self._credit[run]
        for route in [route for route in self._unhedged if route.run == run]:
            del self._unhedged[route]

    def due(self, now: float) -> Iterator[tuple[Job, Place]]:
        """The caller starts each hedge before it asks for the next."""
        for route, attempts in self._unhedged.items():
            # A job cannot be hedged on its own worker. Once older jobs of a line on two workers
            # have found no lane quick enough, there is none for the rest of that line.
            missed: dict[Line, set[Worker]] = {}
            for attempt in list(itertools.islice(attempts, _OLDEST_EXAMINED)):
                job, taken_s = attempt.job, now - attempt.started
                if taken_s < MIN_HEDGE_AFTER_S or self._credit[route.run] <= 0:
                    break
                if job.state is not State.RUNNING or len(job.attempts) > 1 or job.failures:
                    continue
                if job.gives_way or self._fleet.free.is_full(route, job.size_class):
                    continue
                workers = missed.setdefault(line_of(job), set())
                if len(workers) == 2 or attempt.lane.worker in workers:
                    continue
                place = choose(job, open_tiers(self._fleet.free, job))
                usual_s = place and (place[0].latency_s or attempt.lane.latency_s)
                if place and usual_s and taken_s > HEDGE_AFTER * usual_s:
                    del attempts[attempt]
                    # One more, as the hedge itself earns nothing.
                    self._credit[route.run] -= ATTEMPTS_PER_HEDGE + 1
                    yield job, place
                else:
                    workers.add(attempt.lane.worker)
