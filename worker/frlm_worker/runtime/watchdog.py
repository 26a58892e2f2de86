"""Counts a cell's own time, and ends the cell from outside.

A timer signal does both. A thread could not: a runaway regular expression keeps the interpreter's
lock, but still runs signal handlers.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

TICK_S = 0.05
# A cell that was told to end has this long for its `finally` blocks before it is told again.
GRACE_S = 0.25
# Each result adds this to a cell's time limit, so that the limit does not bound a batch's size.
SECONDS_PER_RESULT = 0.002

# These keep state that outlives a cell. They are never interrupted, and call `check` instead.
_UNINTERRUPTIBLE = frozenset(f"{__package__}.{name}" for name in ("channel", "dispatch", "gaps"))


class CellEnded(SystemExit):
    """Unwinds a cell that is over. It is no error, and `except Exception` lets it pass."""


class CellTimeout(BaseException):
    """The cell is past its time limit."""


class Watchdog:
    def __init__(self, namespace: dict[str, object]) -> None:
        self._namespace = namespace
        self.waiting: set[int] = set()  # the threads that are waiting for the conductor
        self.main_thread = threading.get_ident()
        self.ending: BaseException | None = None
        self.results = 0  # that this cell has been given
        self._limit_s: float | None = None
        self._spent_s = self._ticked_at = self._cpu_s = self._raised_at = 0.0

    @contextmanager
    def watching(self, limit_s: float) -> Iterator[None]:
        self._spent_s, self._ticked_at, self._cpu_s = 0.0, time.monotonic(), time.process_time()
        self._limit_s, self.ending, self._raised_at, self.results = limit_s, None, 0.0, 0
        signal.signal(signal.SIGALRM, self._tick)
        signal.setitimer(signal.ITIMER_REAL, TICK_S, TICK_S)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self._limit_s = self.ending = None

    @contextmanager
    def asleep(self) -> Iterator[None]:
        """Stops the ticks while the main thread waits, as none of that time counts."""
        _, interval_s = signal.setitimer(signal.ITIMER_REAL, 0)
        try:
            yield
        finally:
            self._ticked_at, self._cpu_s = time.monotonic(), time.process_time()
            signal.setitimer(signal.ITIMER_REAL, interval_s, interval_s)

    def overdue(self) -> bool:
        """Also true of a cell that is stuck in native code, where no tick is handled."""
        unticked_s = 0.0 if self.waiting else time.monotonic() - self._ticked_at
        return self._is_past_limit(self._spent_s + unticked_s)

    def _is_past_limit(self, spent_s: float) -> bool:
        limit_s = self._limit_s
        return limit_s is not None and spent_s > limit_s + self.results * SECONDS_PER_RESULT

    def end_cell(self) -> None:
        self.ending = self.ending or CellEnded()

    def check(self) -> None:
        """Raises if the cell is over."""
        ending = self.ending
        if ending is None:
            return
        if threading.get_ident() != self.main_thread:
            raise CellEnded
        self._raised_at = time.monotonic()
        raise type(ending)(*ending.args)

    def _tick(self, signum: int, frame: FrameType | None) -> None:
        now, cpu_s = time.monotonic(), time.process_time()
        if not self.waiting:
            self._spent_s += now - self._ticked_at
        elif self.main_thread not in self.waiting:
            # The main thread may be joining the threads that wait, or computing beside them.
            self._spent_s += min(cpu_s - self._cpu_s, now - self._ticked_at)
        self._ticked_at, self._cpu_s = now, cpu_s
        if self.ending is None and self._is_past_limit(self._spent_s):
            self.ending = CellTimeout(
                f"the cell ran for more than {self._limit_s:g} s, not counting waits for "
                "sub-queries; do less in one cell, or raise --cell-timeout"
            )
        if self.ending and now - self._raised_at > GRACE_S and self._interruptible(frame):
            self.check()

    def _interruptible(self, frame: FrameType | None) -> bool:
        while frame and frame.f_globals.get("__name__") not in _UNINTERRUPTIBLE:
            if frame.f_globals is self._namespace:
                return True
            frame = frame.f_back
        return False
