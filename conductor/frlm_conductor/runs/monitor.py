"""Looks at all live runs on one timer, so that a run which only waits wakes no task of its own.

It tells clients of progress, and keeps the markers through which other processes see a run.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import trio
from msgspec import Struct, field

from frlm_conductor.runs.run import Run
from frlm_protocol.codec import encode
from frlm_protocol.control import Progress
from frlm_traces.run_lock import RunLock, asked_for
from frlm_traces.store import Store
from frlm_traces.totals import RUN_CANCELLED

PROGRESS_S = 0.2
MARKER_S = 0.5
# Progress is repeated for a while after it last changed, since a display skips what comes too soon.
_ACTIVE_S = 3.0
_QUIET_LOOK_S = 1.0
_QUIET_REPEAT_S = 10.0


class _Watched(Struct):
    run_lock: RunLock
    progress: Progress
    changed_at: float
    looked_at: float = 0.0
    told_at: float = 0.0
    posted: Progress | None = None  # in the run_lock
    due: trio.Event = field(default_factory=trio.Event)


class RunMonitor:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._runs: dict[Run, _Watched] = {}

    @contextmanager
    def watching(self, run: Run) -> Iterator[None]:
        run_lock = RunLock(self._store, run.id)
        self._runs[run] = _Watched(run_lock, run.progress(), trio.current_time())
        try:
            yield
        finally:
            self._runs.pop(run).due.set()

    async def wait_for_progress(self, run: Run) -> None:
        """Returns when its clients are to be told of it again, or it has ended."""
        if run in self._runs:
            await self._runs[run].due.wait()
        else:  # a replay
            with trio.move_on_after(PROGRESS_S):
                await run.ended.wait()

    async def keep_progress(self) -> None:
        while True:
            await trio.sleep(PROGRESS_S)
            now = trio.current_time()
            for run, each in self._runs.items():
                if now - each.changed_at < _ACTIVE_S or now - each.looked_at >= _QUIET_LOOK_S:
                    _look(run, each, now)

    async def keep_markers(self) -> None:
        while True:
            await trio.sleep(MARKER_S)
            if not self._runs:
                continue
            asked = asked_for(self._store)
            for run, each in self._runs.items():
                if each.posted is not each.progress:
                    each.posted = each.progress
                    each.run_lock.post(encode(each.progress))
                if run.id in asked and each.run_lock.is_watched():
                    run.show_open_spans()
                if run.id in asked and each.run_lock.is_asked_to_stop():
                    run.stop(RUN_CANCELLED)


def _look(run: Run, watched: _Watched, now: float) -> None:
    watched.looked_at = now
    if (progress := run.progress()) != watched.progress:
        watched.progress, watched.changed_at = progress, now
    if now - watched.changed_at < _ACTIVE_S or now - watched.told_at >= _QUIET_REPEAT_S:
        watched.due.set()
        watched.due, watched.told_at = trio.Event(), now
