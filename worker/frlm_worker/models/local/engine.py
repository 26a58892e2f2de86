"""Shares one network among many calls. It is synchronous, and does a bounded round at a time.

A round reads one chunk of one prompt, then advances every reply by a token in a single pass.
Prompts are read one after another, so each can reuse what it shares with the one before.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from frlm_protocol.calls import Failure, Outcome, Request
from frlm_worker.models.backend import Score
from frlm_worker.models.local.decoding import Plan, Planner
from frlm_worker.models.local.manifest import Manifest
from frlm_worker.models.local.network import Network
from frlm_worker.models.local.quantise import Floats
from frlm_worker.models.local.query import Query

CHUNK_TOKENS = 256  # bounds a pass's memory, and how long a cancelled call goes on


@dataclass
class _Job:
    plan: Plan
    query: Query
    finish: Callable[[Outcome | Score], None]
    wanted: Callable[[], bool]


class Engine:
    def __init__(self, folder: Path, manifest: Manifest, window_tokens: int) -> None:
        self._folder = folder
        self._manifest = manifest
        self._planner = Planner(folder, manifest, window_tokens)
        self._waiting: deque[_Job] = deque()
        self._running: dict[int, _Job] = {}  # by lane, oldest first

    @cached_property
    def _network(self) -> Network:
        return Network(self._folder, self._manifest.architecture)

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def submit(
        self,
        request: Request,
        finish: Callable[[Outcome | Score], None],
        wanted: Callable[[], bool],
        claimed: str | None = None,
    ) -> None:
        """`finish` is called once, unless `wanted` turns false first."""
        plan = self._planner.plan(request, claimed)
        if isinstance(plan, Failure):
            finish(plan)
        else:
            self._waiting.append(_Job(plan, next(plan.steps), finish, wanted))

    def advance(self) -> None:
        self._waiting = deque(job for job in self._waiting if job.wanted())
        self._running = {lane: job for lane, job in self._running.items() if job.wanted()}
        if self._waiting and not self._reading():
            self._admit()
        if reading := self._reading():
            self._read(reading[0])
        unread = {lane: self._unread(lane) for lane in self._running}
        if singles := {lane: tokens[0] for lane, tokens in unread.items() if len(tokens) == 1}:
            for lane, row in zip(singles, self._network.step(singles), strict=True):
                self._resume(lane, row[None])

    def _unread(self, lane: int) -> list[int]:
        return self._running[lane].query.tokens[len(self._network.lanes[lane]) :]

    def _reading(self) -> list[int]:
        return [lane for lane in self._running if len(self._unread(lane)) > 1]

    def _admit(self) -> None:
        network, longest_tokens = self._network, self._waiting[0].plan.longest_tokens
        if not self._running:
            network.divide(longest_tokens)
        free = [lane for lane in range(len(network.lanes)) if lane not in self._running]
        # A call that needs longer lanes waits at the head of the queue until all have emptied.
        if free and longest_tokens <= network.lane_tokens:
            self._running[free[0]] = self._waiting.popleft()
            self._recall(free[0])

    def _recall(self, lane: int) -> None:
        query = self._running[lane].query
        self._network.recall(lane, query.tokens[: -query.positions])

    def _read(self, lane: int) -> None:
        unread, positions = self._unread(lane), self._running[lane].query.positions
        if len(unread) > CHUNK_TOKENS + positions:
            self._network.read(lane, unread[:CHUNK_TOKENS], rows=[0])
        else:
            rows = range(len(unread) - positions, len(unread))
            self._resume(lane, self._network.read(lane, unread, rows))

    def _resume(self, lane: int, log_probabilities: Floats) -> None:
        job = self._running[lane]
        try:
            job.query = job.plan.steps.send(log_probabilities)
        except StopIteration as end:
            del self._running[lane]
            job.finish(end.value)
        else:
            if job.query.tokens[: -job.query.positions] != self._network.lanes[lane]:
                self._recall(lane)
