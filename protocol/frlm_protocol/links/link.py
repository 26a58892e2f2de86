"""The interface that every link has. One contract suite holds them all to it."""

from typing import Protocol

MAX_FRAME_BYTES = 32 * 2**20


class Link(Protocol):
    """Frames arrive whole, once and in order, until the link closes.

    One task may send while another receives. Cancelling either call never corrupts the stream.
    """

    # Both ends see the same value, and an impostor in the middle cannot. A node signs it when it
    # proves its key, so that the proof is worthless on a link to anyone else.
    binding: bytes
    # The largest frame that `receive` accepts. It stays small until the peer is admitted.
    max_frame_bytes: int

    async def send(self, frame: bytes) -> None:
        """Waits while the peer is behind. Raises LinkClosed."""

    async def receive(self) -> bytes:
        """Raises LinkClosed after the last frame, or ProtocolError for one that is too large."""

    async def aclose(self) -> None:
        """Closes both ways. Frames already sent are delivered if the peer takes them soon."""
