"""Queued jobs, and whose turn is next.

Jobs that the same lanes can serve stand in one line, so a job that must wait holds up only its
like. The next turn goes to the client, and then the run, with the fewest attempts in flight.
A job that gives way has its turn after all others, of whichever client.

A job that avoids some worker or operator gets a line apart only once that has held it up. Or else
a large fleet's audits and retries would make a line each, and every turn looks at all lines.
"""

import itertools
from collections import Counter, deque
from collections.abc import Container

from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.indexes import Openings
from frlm_conductor.scheduling.jobs import Job, State

# The two sets are the workers or parties, and the operators, that its jobs avoid.
Line = tuple[Route, int, bool, bool, bool, frozenset[str], frozenset[str]]

_NOBODY: frozenset[str] = frozenset()


def line_of(job: Job) -> Line:
    apart = frozenset(op for op, holder in (job.apart or {}).items() if holder is not job)
    avoided = job.shunned | job.refusers
    return job.route, job.size_class, job.urgent, job.optional, job.gives_way, avoided, apart


class Backlog:
    def __init__(self) -> None:
        # A job that leaves the queue stays in its line, with a stale ticket, until it comes first.
        self._lines: dict[Line, deque[tuple[int, Job]]] = {}
        self._tickets = itertools.count(1)
        self._clients: Counter[str] = Counter()
        self._runs: Counter[str] = Counter()
        self._last_turn: dict[str, int] = {}

    def add(self, job: Job, now: float, *, first: bool = False) -> None:
        if job.state is not State.QUEUED:
            job.become(State.QUEUED, now)
        line = self._line(
            (job.route, job.size_class, job.urgent, job.optional, job.gives_way, _NOBODY, _NOBODY)
        )
        if first:
            job.ticket = -next(self._tickets)
            line.appendleft((job.ticket, job))
        else:
            job.ticket = next(self._tickets)
            line.append((job.ticket, job))

    def set_apart(self, head: Job, key: Line) -> bool:
        """Moves a line's first job to the line of those that avoid whom it does, unless it is."""
        if (own := line_of(head)) == key:
            return False
        self._line(own).append(self._lines[key].popleft())
        return True

    def heads(self, run: str | None = None) -> list[Job]:
        """The first job of each line, or of each of that run's."""
        keys = [key for key in self._lines if run is None or key[0].run == run]
        return list(filter(None, map(self._head, keys)))

    def size(self) -> int:
        """About how many jobs are queued, of those that do not give way."""
        return sum(len(line) for key, line in self._lines.items() if not key[4])

    def depths(self, runs: Container[str] | None = None) -> Counter[Route]:
        """How many jobs are queued on each route, of those runs or of all. It reads each job."""
        depths: Counter[Route] = Counter()
        for key, line in self._lines.items():
            if runs is None or key[0].run in runs:
                depths[key[0]] += sum(
                    job.ticket == ticket and job.state is State.QUEUED for ticket, job in line
                )
        return depths

    def turns(self, blocked: Container[Job], openings: Openings) -> list[tuple[Job, Line]]:
        """The heads that may find a lane, in an order that holds until an attempt starts."""
        hopeful = [key for key in self._lines if not openings.is_full(key[0], key[1])]
        turns = [(job, key) for key in hopeful if (job := self._head(key)) and job not in blocked]
        return turns if len(turns) < 2 else sorted(turns, key=self._rank)

    def count(self, route: Route, attempts: int) -> None:
        """Notes that attempts have started, or if negative, ended."""
        self._clients[route.client] += attempts
        self._runs[route.run] += attempts
        if attempts > 0:
            self._last_turn[route.run] = next(self._tickets)

    def in_flight(self, run: str) -> int:
        return self._runs[run]

    def forget(self, run: str) -> None:
        del self._runs[run]
        self._last_turn.pop(run, None)

    def _line(self, key: Line) -> deque[tuple[int, Job]]:
        if (line := self._lines.get(key)) is None:
            line = self._lines[key] = deque()
        return line

    def _head(self, key: Line) -> Job | None:
        line = self._lines[key]
        while line:
            ticket, job = line[0]
            if job.ticket == ticket and job.state is State.QUEUED:
                return job
            line.popleft()
        del self._lines[key]
        return None

    def _rank(self, turn: tuple[Job, Line]) -> tuple[bool, int, int, int, bool, int]:
        job = turn[0]
        client, run = job.route.client, job.route.run
        last = self._last_turn.get(run, 0)
        return (
            job.gives_way,
            self._clients[client],
            self._runs[run],
            last,
            not job.urgent,
            job.ticket,
        )
