"""A link between two nodes in one process."""

import secrets

import trio

from frlm_protocol.errors import LinkClosed, ProtocolError
from frlm_protocol.links.link import MAX_FRAME_BYTES, Link

QUEUED_FRAMES = 4


def memory_links() -> tuple[Link, Link]:
    """The two ends of a new link."""
    binding = secrets.token_bytes(32)
    to_right, from_left = trio.open_memory_channel[bytes](QUEUED_FRAMES)
    to_left, from_right = trio.open_memory_channel[bytes](QUEUED_FRAMES)
    return _MemoryLink(to_right, from_right, binding), _MemoryLink(to_left, from_left, binding)


class _MemoryLink:
    def __init__(
        self,
        outgoing: trio.MemorySendChannel[bytes],
        incoming: trio.MemoryReceiveChannel[bytes],
        binding: bytes,
    ) -> None:
        self.binding = binding
        self.max_frame_bytes = MAX_FRAME_BYTES
        self._outgoing = outgoing
        self._incoming = incoming

    async def send(self, frame: bytes) -> None:
        try:
            await self._outgoing.send(frame)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise LinkClosed("the link is closed") from None

    async def receive(self) -> bytes:
        try:
            frame = await self._incoming.receive()
        except (trio.EndOfChannel, trio.ClosedResourceError):
            raise LinkClosed("the link is closed") from None
        if len(frame) > self.max_frame_bytes:
            await self.aclose()
            raise ProtocolError(
                f"a frame of {len(frame):,} bytes is over the limit of {self.max_frame_bytes:,}"
            )
        return frame

    async def aclose(self) -> None:
        self._outgoing.close()
        self._incoming.close()
        await trio.lowlevel.checkpoint()
