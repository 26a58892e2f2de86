"""The worker's end of a sandbox's sockets: its frames, and the time limit of last resort.

The runtime ends an overlong cell itself where it can. A cell that is stuck in C, or that swallows
the interrupt, shows out here as silence: the runtime's empty frames, its signs of life, stop. One
that keeps them coming shows as CPU time spent with no word from the worker.
"""

import os
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import NoReturn

import psutil
import trio

from frlm_protocol.sessions import MAX_SESSION_FRAME_BYTES
from frlm_worker.sandbox.handshake import LENGTH, framed
from frlm_worker.sandbox.sandbox import SandboxEnded, SandboxLost

GRACE_S = 3.0
TICK_S = 0.25
DESTROY_TIMEOUT_S = 10.0
_READ_BYTES = 256 * 1024


class Frames:
    """Length-prefixed frames on a stream socket. A cancelled `receive` loses nothing."""

    def __init__(self, sock: trio.socket.SocketType) -> None:
        self.stream = trio.SocketStream(sock)
        self._buffer = bytearray()

    async def receive(self) -> bytes:
        """Raises EOFError when the peer is gone, and SandboxEnded for a frame that is too large."""
        await trio.lowlevel.checkpoint_if_cancelled()
        await self._fill(LENGTH.size)
        (size,) = LENGTH.unpack_from(self._buffer)
        _check_size(size, "from")
        await self._fill(LENGTH.size + size)
        frame = self.already_read()
        assert frame is not None
        # Yielding comes last, so that a busy worker's delay cannot pass for a sandbox's silence.
        await trio.lowlevel.cancel_shielded_checkpoint()
        return frame

    def already_read(self) -> bytes | None:
        """The next frame if it is whole in the buffer, so a burst takes one turn of the loop."""
        if len(self._buffer) < LENGTH.size:
            return None
        end = LENGTH.size + LENGTH.unpack_from(self._buffer)[0]
        if len(self._buffer) < end:
            return None
        frame = bytes(self._buffer[LENGTH.size : end])
        del self._buffer[:end]
        return frame

    async def _fill(self, size: int) -> None:
        while len(self._buffer) < size:
            try:
                data = await self.stream.receive_some(_READ_BYTES)
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                raise EOFError from None
            if not data:
                raise EOFError
            self._buffer += data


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
        self._next_tick = trio.current_time() + TICK_S

    async def send(self, frame: bytes) -> None:
        async with self._sending:
            try:
                self._check_running()
                _check_size(len(frame), "to")
                await self._channel.stream.send_all(framed(frame))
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
        """The first cause given stands."""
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
            self._next_tick = trio.current_time() + TICK_S
        began = trio.current_time()
        try:
            with trio.move_on_at(self._next_tick):
                frame = await self._channel.receive()
                self._silence_s, began = 0.0, trio.current_time()
                return frame
        finally:
            # Any more than a tick was the worker's own delay: it was busy, or suspended.
            self._silence_s += min(trio.current_time() - began, TICK_S)
        return None

    def _check_time(self) -> None:
        allowed_s = self._cell_timeout_s + self._grace_s
        if self._silence_s > allowed_s or self._cpu_since_send_s() > allowed_s * self._cores:
            raise SandboxEnded(
                f"The sandbox was stopped because a cell ran past {self._cell_timeout_s:g} s "
                "(--cell-timeout) and could not be interrupted. Do less work in one cell."
            )

    def _cpu_since_send_s(self) -> float:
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


class ProcessSandbox(WatchedSandbox):
    kind = "process"

    def __init__(self, channel: Frames, leash: Frames, pid: int, cell_timeout_s: float) -> None:
        super().__init__(channel, pid, _cores(), cell_timeout_s)
        self._leash = leash
        self.cleaned_up = False

    async def _dispose(self, cause: str | None) -> SandboxEnded:
        """Has the zygote kill the process and remove its folder."""
        seen = "The sandbox was lost with the process that started it."
        with trio.move_on_after(DESTROY_TIMEOUT_S), suppress(EOFError):
            with suppress(trio.BrokenResourceError):
                await self._leash.stream.send_eof()
            seen = (await self._leash.receive()).decode()
            self.cleaned_up = True
        return (SandboxEnded if cause or self.cleaned_up else SandboxLost)(cause or seen)


def _cores() -> int:
    return os.cpu_count() or 1


def _check_size(size_bytes: int, direction: str) -> None:
    if size_bytes > MAX_SESSION_FRAME_BYTES:
        raise SandboxEnded(
            f"The sandbox was stopped because a message {direction} it had {size_bytes:,} bytes, "
            f"and the limit is {MAX_SESSION_FRAME_BYTES:,}. Send less at once."
        )
