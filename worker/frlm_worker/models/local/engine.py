"""Shares one network among many calls. It is synchronous, and does a bounded round at a time.

A round is one pass. It takes the next token of every reply, and as much of the oldest prompts as
fits, so short rows go through together. A beginning that several share is read by the first alone.
"""

from collections import deque
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from frlm_protocol.calls import Failure, Request
from frlm_worker.models.inprocess.arrays import Floats
from frlm_worker.models.inprocess.thread import Finish, Wanted
from frlm_worker.models.local.decoding import Plan, Planner
from frlm_worker.models.local.manifest import Manifest
from frlm_worker.models.local.network import Network, TokenSpan, shared_length
from frlm_worker.models.local.query import Query

CHUNK_TOKENS = 256  # bounds a pass's memory, and how long a cancelled call goes on
SHARED_TOKENS = 16  # a call waits a round rather than read this much that another is reading
# A token that is read alone is rounded in another way, which int8 magnifies. No prompt's token is,
# so an answer does not depend on how its prompt was cut, or on how much of it was remembered.
LEAST_TOKENS = 2


@dataclass
class _Job:
    plan: Plan
    query: Query
    finish: Finish
    wanted: Wanted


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
        self, request: Request, finish: Finish, wanted: Wanted, claimed: str | None = None
    ) -> None:
        """With a `claimed` answer, the call ends in a `Score` of that answer."""
        plan = self._planner.plan(request, claimed)
        if isinstance(plan, Failure):
            finish(plan)
        else:
            self._waiting.append(_Job(plan, next(plan.steps), finish, wanted))

    def advance(self) -> None:
        self._waiting = deque(job for job in self._waiting if job.wanted())
        self._running = {lane: job for lane, job in self._running.items() if job.wanted()}
        pieces: dict[int, TokenSpan] = {}
        room = CHUNK_TOKENS
        admitted = iter(lambda: self._admit() if room > 0 else None, None)
        for lane in chain(list(self._running), admitted):
            if piece := self._next_piece(lane, room):
                pieces[lane] = piece
                room -= len(piece.tokens)
        if pieces:
            for lane, rows in self._network.read(pieces).items():
                if len(rows):
                    self._resume(lane, rows)

    def _next_piece(self, lane: int, room: int) -> TokenSpan | None:
        query = self._running[lane].query
        unread = query.tokens[len(self._network.lanes[lane]) :]
        ending = max(query.positions, LEAST_TOKENS)  # these are never cut apart
        if len(unread) <= max(room, 1) or (room > 0 and len(unread) < ending + LEAST_TOKENS):
            return TokenSpan(unread, query.positions)
        size = min(room, len(unread) - ending)
        return TokenSpan(unread[:size], 0) if size >= LEAST_TOKENS else None

    def _admit(self) -> int | None:
        """Gives a lane to the call at the head of the queue, if it can start now."""
        if not self._waiting:
            return None
        network, job = self._network, self._waiting[0]
        if not self._running:
            network.divide(job.plan.longest_tokens)
        free = [lane for lane in range(len(network.lanes)) if lane not in self._running]
        # A call that needs longer lanes waits at the head of the queue until all have emptied.
        if not free or job.plan.longest_tokens > network.lane_tokens:
            return None
        known = job.query.tokens[: -max(job.query.positions, LEAST_TOKENS)]
        held = max(shared_length(tokens, known) for tokens in network.lanes)
        for other in self._running.values():
            if shared_length(other.query.tokens, known) >= held + SHARED_TOKENS:
                return None
        self._running[free[0]] = self._waiting.popleft()
        network.recall(free[0], known)
        return free[0]

    def _resume(self, lane: int, log_probabilities: Floats) -> None:
        job = self._running[lane]
        try:
            job.query = job.plan.steps.send(log_probabilities)
        except StopIteration as end:
            del self._running[lane]
            job.finish(end.value)
        else:
            known = job.query.tokens[: -job.query.positions]
            if known != self._network.lanes[lane]:
                self._network.recall(lane, known)
