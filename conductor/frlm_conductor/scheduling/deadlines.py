"""What falls due as time passes: leases, timeouts and the ends of pauses.

Leases and timeouts are looked through only when the earliest of them may have come, so neither a
heartbeat nor an answer has anything to take off a heap.
"""

import heapq
import itertools
import math
from collections.abc import Collection

from frlm_conductor.scheduling.fleet import Worker
from frlm_conductor.scheduling.jobs import Attempt, Job, State

LEASE_S = 4.0
# A longer gap between ticks means that the conductor itself stood still.
_MAX_TICK_GAP_S = 2.0


class Deadlines:
    def __init__(self, workers: Collection[Worker], attempts: Collection[Attempt]) -> None:
        """Both are live views."""
        self._workers = workers
        self._attempts = attempts
        self._paused: list[tuple[float, int, Job]] = []
        self._order = itertools.count()
        self._oldest_heard = -math.inf  # no worker with leases was last heard before this
        self._first_timeout = math.inf  # no running job times out before this
        self._ticked = math.inf

    def run(self, job: Job, now: float) -> None:
        job.become(State.RUNNING, now)
        self._first_timeout = min(self._first_timeout, now + job.timeout_s - job.spent_s)

    def pause(self, job: Job, pause_s: float, now: float) -> None:
        job.become(State.PAUSED, now)
        job.paused_until = now + pause_s
        heapq.heappush(self._paused, (job.paused_until, next(self._order), job))

    def excuse_stall(self, now: float) -> None:
        """Time in which the conductor could hear nobody counts against no worker and no job."""
        stall_s, self._ticked = now - self._ticked - _MAX_TICK_GAP_S, now
        if stall_s <= 0:
            return
        for worker in self._workers:
            worker.heard = now
        jobs = {job for _, _, job in self._paused}
        for attempt in self._attempts:
            attempt.started = min(attempt.started + stall_s, now)
            jobs.add(attempt.job)
        for job in jobs:
            job.since = min(job.since + stall_s, now)

    def fallen_silent(self, now: float) -> list[Worker]:
        if now - self._oldest_heard <= LEASE_S:
            return []
        self._oldest_heard, silent = now, []
        for worker in self._workers:
            if worker.silent or worker.left is not None:
                continue
            if now - worker.heard > LEASE_S:
                silent.append(worker)
            elif worker.heard < self._oldest_heard:
                self._oldest_heard = worker.heard
        return silent

    def timed_out(self, now: float) -> list[Job]:
        if now < self._first_timeout:
            return []
        self._first_timeout, late = math.inf, []
        for job in dict.fromkeys(attempt.job for attempt in self._attempts):
            if job.state is not State.RUNNING:
                continue
            if (left_s := job.timeout_s - job.elapsed_s(now)) > 0:
                self._first_timeout = min(self._first_timeout, now + left_s)
            else:
                late.append(job)
        return late

    def next_rested(self, now: float) -> Job | None:
        while self._paused and self._paused[0][0] <= now:
            job = heapq.heappop(self._paused)[2]
            if job.state is State.PAUSED and job.paused_until <= now:
                return job
        return None
