"""Queued jobs, and whose turn is next.

Jobs that the same lanes can serve stand in one line, so a job that must wait holds up only its
like. The next turn goes to the client, and then the run, with the fewest attempts in flight.
"""

import itertools
from collections import Counter, deque
from collections.abc import Container

from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.jobs import Job, State

Line = tuple[Route, int, frozenset[str], frozenset[str], bool, bool]


def line_of(job: Job) -> Line:
    rivals = frozenset(op for op, holder in (job.rivals or {}).items() if holder is not job)
    return job.route, job.size_class, job.shunned, rivals, job.urgent, job.optional


class Backlog:
    def __init__(self) -> None:
        # A job that leaves the queue stays in its line, with a stale ticket, until it comes first.
        self._lines: dict[Line, deque[tuple[int, Job]]] = {}
        self._tickets = itertools.count(1)
        self._clients: Counter[str] = Counter()
        self._runs: Counter[str] = Counter()
        self._last_turn: dict[str, int] = {}

    def add(self, job: Job, *, first: bool = False) -> None:
        job.line = key = line_of(job)
        line = self._lines.setdefault(key, deque())
        if first:
            job.ticket = -next(self._tickets)
            line.appendleft((job.ticket, job))
        else:
            job.ticket = next(self._tickets)
            line.append((job.ticket, job))

    def heads(self) -> list[Job]:
        """The first job of each line."""
        heads = []
        for key, line in list(self._lines.items()):
            while line and (
                line[0][1].state is not State.QUEUED or line[0][1].ticket != line[0][0]
            ):
                line.popleft()
            if line:
                heads.append(line[0][1])
            else:
                del self._lines[key]
        return heads

    def depths(self) -> Counter[Route]:
        depths: Counter[Route] = Counter()
        for key, line in self._lines.items():
            depths[key[0]] += sum(
                job.ticket == ticket and job.state is State.QUEUED for ticket, job in line
            )
        return depths

    def next(self, blocked: Container[Job]) -> Job | None:
        ready = [job for job in self.heads() if job not in blocked]
        return ready[0] if len(ready) == 1 else min(ready, key=self._rank, default=None)

    def count(self, route: Route, attempts: int) -> None:
        """Notes that attempts have started, or if negative, ended."""
        self._clients[route.client] += attempts
        self._runs[route.run] += attempts
        if attempts > 0:
            self._last_turn[route.run] = next(self._tickets)

    def forget(self, run: str) -> None:
        del self._runs[run]
        self._last_turn.pop(run, None)

    def _rank(self, job: Job) -> tuple[int, int, int, bool, int]:
        client, run = job.route.client, job.route.run
        turn = self._last_turn.get(run, 0)
        return self._clients[client], self._runs[run], turn, not job.urgent, job.ticket
