"""Simulates the scheduler with fleets of up to 10,000 workers, and gives its CPU for each job.

    python -m benchmarks.scheduler [--sizes N...] [--jobs N] [--seed N]

The scheduler and the ledger are the real ones, on a virtual clock. Workers have one slot and take
about a second a call. Each second one in a hundred goes away, half of them without a word, and
comes back later. One call in a hundred fails, and three are audited by another operator. Only the
time inside the scheduler is counted: ticks, heartbeats and churn too. Every job must be answered.
"""

import argparse
import gc
import heapq
import itertools
import time
from collections.abc import Callable
from random import Random
from typing import Any

from frlm.cli import tune_process
from frlm_conductor.money.ledger import CallBudget, SpendingLimit
from frlm_conductor.nodes.dispatcher import TICK_S
from frlm_conductor.scheduling.fleet import Route, Worker
from frlm_conductor.scheduling.jobs import AntiAffinity, Attempt, Job, Settled, Started
from frlm_conductor.scheduling.reputation import Reputation
from frlm_conductor.scheduling.scheduler import Scheduler
from frlm_protocol.calls import Failure, Kind, ModelInfo, Reply, Request, Usage
from frlm_protocol.money import FREE, nanos
from frlm_protocol.work import HEARTBEAT_S, Offer, Served

CHURN_PER_S = 0.01
AWAY_S = (1, 10)
FAILING = 0.01
AUDITED = 0.03
RUNS = 4
OFFER = Offer((Served(ModelInfo("scripted", "scripted"), 1),))

# For each case: the jobs that are open for each worker, and the operator of each worker.
CASES: dict[str, tuple[float, Callable[[int, int], int]]] = {
    "a backlog, and an operator for each worker": (1.5, lambda number, size: number),
    "half idle, and an operator for each worker": (0.5, lambda number, size: number),
    "half idle, and one operator has nine in ten": (
        0.5,
        lambda number, size: number // (0.9 * size),
    ),
}


class Simulation:
    def __init__(self, size: int, jobs: int, seed: int, case: str) -> None:
        self.inside_s = self.longest_s = self.now = 0.0
        self.attempts = self.open = 0
        self._size, self._unasked = size, jobs
        self._load, self._operator_of = CASES[case]
        self._random = Random(seed)
        self._scheduler = Scheduler(Random(seed))
        self._routes = [Route("client", f"run{number}", -1.0) for number in range(RUNS)]
        pots = [SpendingLimit("max-cost", nanos(10))]
        self._budget = CallBudget(lambda lane: FREE, lambda lane: pots)
        self._standings: dict[str, Reputation] = {}
        self._alive: dict[int, Worker] = {}
        self._speaking: set[Worker] = set()
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = itertools.count()

    def play(self) -> None:
        for number in range(self._size):
            self._join(number)
        self._tick()
        self._churn()
        for _ in range(int(self._load * self._size)):
            self._after(self._random.random(), self._ask)
        while self._unasked or self.open:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
            while commands := self._timed(self._scheduler.commands):
                for command in commands:
                    if isinstance(command, Started):
                        self.attempts += 1
                        self._after(self._random.uniform(0.5, 1.5), self._answer, command.attempt)
                    elif isinstance(command, Settled):
                        self._settled(command)

    def _timed(self, event: Callable[..., Any], *arguments: object) -> Any:
        started = time.perf_counter()
        result = event(*arguments, self.now)
        taken_s = time.perf_counter() - started
        self.inside_s += taken_s
        self.longest_s = max(self.longest_s, taken_s)
        return result

    def _after(self, delay_s: float, action: Callable[..., None], *arguments: object) -> None:
        heapq.heappush(self._events, (self.now + delay_s, next(self._order), action, arguments))

    def _tick(self) -> None:
        self._timed(self._scheduler.tick)
        self._after(TICK_S, self._tick)

    def _join(self, number: int) -> None:
        operator = f"operator {self._operator_of(number, self._size)}"
        worker = self._alive[number] = Worker(str(number), str(number), operator, "edge", False)
        worker.reputation = self._standings.setdefault(operator, Reputation())
        self._speaking.add(worker)
        self._timed(self._scheduler.join, worker)
        self._timed(lambda now: self._scheduler.offer(worker, OFFER))
        self._after(self._random.uniform(0, HEARTBEAT_S), self._beat, worker)

    def _beat(self, worker: Worker) -> None:
        if worker in self._speaking:
            self._timed(self._scheduler.heard, worker)
            self._after(HEARTBEAT_S, self._beat, worker)

    def _churn(self) -> None:
        number = self._random.randrange(self._size)
        if worker := self._alive.pop(number, None):
            self._speaking.remove(worker)
            if self._random.random() < 0.5:
                self._timed(self._scheduler.leave, worker)
            self._after(self._random.uniform(*AWAY_S), self._join, number)
        self._after(self._random.expovariate(CHURN_PER_S * self._size), self._churn)

    def _ask(self) -> None:
        if self._unasked:
            self._unasked -= 1
            self._submit(self._random.choice(self._routes), Request(f"p {self._unasked}"), None)

    def _submit(self, route: Route, request: Request, apart: AntiAffinity | None) -> None:
        job = Job(route, request, 100, 300, 400, self._budget, apart)
        job.urgent = job.optional = apart is not None
        self.open += 1
        self._timed(self._scheduler.submit, job)

    def _answer(self, attempt: Attempt) -> None:
        if attempt.lane.worker in self._speaking and attempt.id in self._scheduler.attempts:
            failed = not attempt.job.failures and self._random.random() < FAILING
            reply = Reply(attempt.job.request.prompt, Usage(100, 3))
            outcome = Failure(Kind.BROKEN, "it failed") if failed else reply
            self._timed(self._scheduler.heard, attempt.lane.worker)
            self._timed(self._scheduler.report, attempt, outcome)

    def _settled(self, settled: Settled) -> None:
        job, outcome, attempt = settled.job, settled.outcome, settled.attempt
        if not (attempt and isinstance(outcome, Reply) and outcome.text == job.request.prompt):
            raise SystemExit(f"{job.request.prompt} came to {outcome}")
        self.open -= 1
        if not job.optional and self._random.random() < AUDITED:
            self._submit(job.route, job.request, {attempt.lane.worker.operator: None})
        else:
            self._ask()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=(100, 1000, 10_000))
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    tune_process()
    for case in CASES:
        print(case)
        for size in options.sizes:
            gc.collect()
            simulation = Simulation(size, options.jobs, options.seed, case)
            wall_s, cpu_s = time.perf_counter(), time.process_time()
            simulation.play()
            # The CPU clock is too dear to read around each event, so take off what others used.
            share = (time.process_time() - cpu_s) / (time.perf_counter() - wall_s)
            each_s = simulation.inside_s * share / simulation.attempts
            print(
                f"{size:>8,} workers: {each_s * 1e6:.0f} µs of CPU a decision; "
                f"the longest event took {simulation.longest_s * 1e3:.0f} ms",
                flush=True,
            )


if __name__ == "__main__":
    main()
