"""A running sandbox, and the time limit of last resort.


The runtime ends an overlong cell itself where it can. A cell that is stuck in C, or that swallows
the interrupt, shows out here as silence: the runtime's empty frames, its signs of life, stop. One
that keeps them coming shows as CPU time spent with no word from the worker.
"""

from abc import ABC, abstractmethod
from typing import NoReturn

import trio

from frlm_worker import sockets
from frlm_worker.sandbox.frames import Frames, check_size
from frlm_worker.sandbox.handshake import framed
from frlm_worker.sandbox.sandbox import SandboxEnded

GRACE_S = 3.0
TICK_S = 0.25
# A longer time limit is checked less often, so that a sandbox which waits costs next to nothing.
_TICKS_PER_LIMIT = 40
_LONGEST_TICK_S = 3.0


class WatchedSandbox(ABC):
    """Time is watched while a `receive` waits, so keep one waiting beside a long `send`."""

    passed_over = ""

    def __init__(
        self, channel: Frames, pid: int, cores: int, cell_timeout_s: float, grace_s: float = GRACE_S
    ) -> None:
        self._channel = channel
        self._pid = pid
        self._cores = cores
        self._cell_timeout_s = cell_timeout_s
        self._grace_s = grace_s
        self._sending = trio.StrictFIFOLock()
        self._destroying = trio.Lock()
        self._ended: SandboxEnded | None = None
        self._silence_s = 0.0
        self._cpu_at_last_send_s: float | None = None  # None: read it at the next tick
        self._tick_s = min(max(TICK_S, cell_timeout_s / _TICKS_PER_LIMIT), _LONGEST_TICK_S)
        self._next_tick = trio.current_time() + self._tick_s

    async def send(self, frame: bytes) -> None:
        async with self._sending:
            try:
                self._check_running()
                check_size(len(frame), "to")
                await sockets.send_all(self._channel.stream, framed(frame))
            except SandboxEnded as ended:
                await self._end(str(ended))
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                await self._end()
            except trio.Cancelled:  # half a frame would garble all that follow
                await self.destroy("The sandbox was stopped because a message to it was cut short.")
                raise
            self._cpu_at_last_send_s = None

    async def receive(self) -> bytes:
        try:
            while True:
                self._check_running()
                if frame := self._channel.already_read() or await self._listen():
                    return frame
        except SandboxEnded as ended:
            await self._end(str(ended))
        except EOFError:
            await self._end()

    async def destroy(self, cause: str | None = None) -> None:
        """Ends the sandbox. If it is called twice, the first cause is the one reported."""
        with trio.CancelScope(shield=True):
            async with self._destroying:
                self._ended = self._ended or await self._dispose(cause)

    @abstractmethod
    async def _dispose(self, cause: str | None) -> SandboxEnded:
        """Removes every trace of the sandbox. If no cause is given, finds out why it ended."""

    async def _listen(self) -> bytes | None:
        """The next frame, if it comes before the next tick."""
        if trio.current_time() >= self._next_tick:
            self._check_time()
            self._next_tick = trio.current_time() + self._tick_s
        began = trio.current_time()
        try:
            with trio.move_on_at(self._next_tick):
                frame = await self._channel.receive()
                self._silence_s, began = 0.0, trio.current_time()
                return frame
        finally:
            # Any more than a tick was the worker's own delay: it was busy, or suspended.
            self._silence_s += min(trio.current_time() - began, self._tick_s)
        return None

    def _check_time(self) -> None:
        allowed_s = self._cell_timeout_s + self._grace_s
        if self._silence_s > allowed_s or self._cpu_since_send_s() > allowed_s * self._cores:
            raise SandboxEnded(
                f"The sandbox was stopped because a cell ran past {self._cell_timeout_s:g} s "
                "(--cell-timeout) and could not be interrupted. Do less work in one cell."
            )

    def _cpu_since_send_s(self) -> float:
        import psutil  # a short run never comes here

        try:
            times = psutil.Process(self._pid).cpu_times()
        except psutil.Error:
            return 0.0  # it has ended, and the channel is about to say so
        if self._cpu_at_last_send_s is None:
            self._cpu_at_last_send_s = times.user + times.system
        return times.user + times.system - self._cpu_at_last_send_s

    def _check_running(self) -> None:
        if self._ended:
            raise self._ended

    async def _end(self, cause: str | None = None) -> NoReturn:
        await self.destroy(cause)
        assert self._ended
        raise type(self._ended)(*self._ended.args) from None
