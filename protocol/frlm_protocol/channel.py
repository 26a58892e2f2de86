"""Typed messages on a link. Posting never waits, so a synchronous state machine can do it.

A frame is a msgpack array of messages: whatever was posted while the last frame was being sent.
"""

import struct
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any, Generic, TypeVar

import trio

from frlm_protocol.codec import Decoder, encode
from frlm_protocol.errors import LinkClosed
from frlm_protocol.links.link import MAX_FRAME_BYTES, Link
from frlm_protocol.tasks import background

In = TypeVar("In")
Out = TypeVar("Out")

MAX_QUEUED_BYTES = 256 * 2**20
FLUSH_TIMEOUT_S = 5

_PACE_BYTES = 2**20
_ARRAY_32 = 0xDD  # msgpack's mark for an array whose length follows in four bytes
_ARRAY_HEADER = struct.Struct("!BI")
MAX_MESSAGE_BYTES = MAX_FRAME_BYTES - _ARRAY_HEADER.size


class Channel(Generic[In, Out]):
    """Get one from `open_channel`. Any task may post; one at a time may receive."""

    def __init__(self, link: Link, incoming: Any) -> None:
        self._link = link
        self._decoder: Decoder[list[In]] = _frame_decoder(incoming)
        self._queue: deque[bytes] = deque()
        self._queued_bytes = 0  # includes the frame that is being sent
        self._closed_because: str | None = None
        self._posted = trio.lowlevel.ParkingLot()
        self._emptied = trio.lowlevel.ParkingLot()
        self._reading = trio.CancelScope()
        self._writing = trio.CancelScope()
        self._finished = trio.Event()

    def post(self, message: Out) -> None:
        """Queues a message, or drops it if the channel is closed.

        One that cannot be sent closes the channel, so the peer never sees a stream with a hole.
        """
        if self._closed_because is not None:
            return
        try:
            encoded = encode(message)
        except (UnicodeEncodeError, OverflowError, RecursionError) as error:
            self._close(f"a {type(message).__name__} message cannot be encoded: {error}")
            return
        if len(encoded) > MAX_MESSAGE_BYTES:
            self._close(
                f"a {type(message).__name__} message of {len(encoded):,} bytes "
                f"is over the limit of {MAX_MESSAGE_BYTES:,}"
            )
        elif self._queued_bytes + len(encoded) > MAX_QUEUED_BYTES:
            self._close(f"the peer fell more than {MAX_QUEUED_BYTES:,} bytes behind", flush_s=0)
        else:
            self._queue.append(encoded)
            self._queued_bytes += len(encoded)
            self._posted.unpark()

    async def drained(self) -> None:
        """Waits until the queue has been sent, or the channel is closed."""
        if self._queued_bytes and self._closed_because is None:
            await self._emptied.park()
        else:
            await trio.lowlevel.checkpoint()

    async def keep_pace(self) -> None:
        """For a sender of many small messages: it waits, and yields, only when they pile up."""
        if self._queued_bytes > _PACE_BYTES:
            await self.drained()

    async def receive(self) -> list[In]:
        """The next frame's messages. Raises LinkClosed or ProtocolError."""
        if self._closed_because is None:
            with trio.CancelScope() as self._reading:
                return self._decoder.decode(await self._link.receive())
        await trio.lowlevel.checkpoint()
        raise LinkClosed(self._closed_because)

    def close(self) -> None:
        """Ends `receive` at once, and the link once what is queued has been sent."""
        self._close("the link was closed at this end")

    def _close(self, reason: str, flush_s: float = FLUSH_TIMEOUT_S) -> None:
        if self._closed_because is None:
            self._closed_because = reason
            self._writing.deadline = trio.current_time() + flush_s
            self._reading.cancel()
            self._posted.unpark()
            self._emptied.unpark_all()

    async def _write(self) -> None:
        try:
            with self._writing:
                while self._queue or self._closed_because is None:
                    if self._queue:
                        await self._send_frame()
                    else:
                        self._emptied.unpark_all()
                        await self._posted.park()
        finally:
            self._close("the link was closed at this end")
            self._queue.clear()
            await self._link.aclose()
            self._finished.set()

    async def _send_frame(self) -> None:
        batch: list[bytes] = []
        size_bytes = 0
        while self._queue and size_bytes + len(self._queue[0]) <= MAX_MESSAGE_BYTES:
            batch.append(self._queue.popleft())
            size_bytes += len(batch[-1])
        # The peer's last words may be unread, so it is for `receive` to report a closed link.
        with suppress(LinkClosed):
            await self._link.send(b"".join([_ARRAY_HEADER.pack(_ARRAY_32, len(batch)), *batch]))
        self._queued_bytes -= size_bytes


@asynccontextmanager
async def open_channel(link: Link, incoming: Any) -> AsyncIterator[Channel[Any, Any]]:
    """A channel that receives the union `incoming`. Leaving the block closes the link."""
    channel: Channel[Any, Any] = Channel(link, incoming)
    async with background() as nursery:
        nursery.start_soon(channel._write)
        try:
            yield channel
        except Exception:
            # `close` promises a flush, and is itself what makes a reading loop raise.
            if channel._closed_because is not None:
                await channel._finished.wait()
            raise
        channel.close()
        await channel._finished.wait()


@cache
def _frame_decoder(incoming: Any) -> Decoder[Any]:
    return Decoder(list[incoming])
