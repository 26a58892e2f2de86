"""The worker's end of a socket to a sandbox."""

import trio

from frlm_protocol.sessions import MAX_SESSION_FRAME_BYTES
from frlm_worker import sockets
from frlm_worker.sandbox.handshake import LENGTH
from frlm_worker.sandbox.sandbox import SandboxEnded

_READ_BYTES = 256 * 1024


class Frames:
    """Length-prefixed frames on a stream socket. A cancelled `receive` loses nothing."""

    def __init__(self, sock: trio.socket.SocketType) -> None:
        self.stream = trio.SocketStream(sock)
        self._buffer = bytearray()

    async def receive(self) -> bytes:
        """Raises EOFError when the peer is gone, and SandboxEnded for a frame that is too large."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if (frame := self.already_read()) is not None:
            # Yielding comes last, so a busy worker's delay cannot pass for a sandbox's silence.
            await trio.lowlevel.cancel_shielded_checkpoint()
            return frame
        await self._fill(LENGTH.size)
        (size,) = LENGTH.unpack_from(self._buffer)
        check_size(size, "from")
        await self._fill(LENGTH.size + size)
        frame = self.already_read()
        assert frame is not None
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
                data = await sockets.receive_some(self.stream, _READ_BYTES)
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                raise EOFError from None
            if not data:
                raise EOFError
            self._buffer += data


def check_size(size_bytes: int, direction: str) -> None:
    if size_bytes > MAX_SESSION_FRAME_BYTES:
        raise SandboxEnded(
            f"The sandbox was stopped because a message {direction} it had {size_bytes:,} bytes, "
            f"and the limit is {MAX_SESSION_FRAME_BYTES:,}. Send less at once."
        )
