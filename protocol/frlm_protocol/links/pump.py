"""An open WebSocket as a Link: one reader and one writer around websockets' Sans-I/O layer.

The reader never waits for the writer, so two peers that send at once cannot deadlock. Only the
pump touches the stream, and callers touch only its queues, so cancelling them cannot corrupt it.
One watch keeps the time limits, as a cancel scope for each read and write would cost more than it.
"""

import math
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
from websockets.exceptions import PayloadTooBig
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, State

from frlm_protocol.codec import printable
from frlm_protocol.errors import LinkClosed, PeerError, ProtocolError
from frlm_protocol.links.link import Link
from frlm_protocol.tasks import background

PING_INTERVAL_S = 10
SILENCE_TIMEOUT_S = 30
SEND_TIMEOUT_S = 60  # for each slice, so a slow link is never taken for a stuck one
CLOSE_TIMEOUT_S = 3
SLICE_BYTES = 2**17
# Each queue takes one more frame, of any size, while it holds less than this.
QUEUE_BYTES = 2**20
FRAME_OVERHEAD_BYTES = 64  # counted for each queued frame, so that empty ones are bounded too


@asynccontextmanager
async def pumped(
    stream: trio.abc.Stream,
    protocol: Protocol,
    binding: bytes,
    max_frame_bytes: int,
    early: bytes,
    *,
    text: bool = False,
) -> AsyncIterator[Link]:
    """The link on an upgraded stream. `early` is what arrived along with the upgrade."""
    link = _WebSocketLink(stream, protocol, binding, max_frame_bytes, text)
    async with background() as nursery:
        nursery.start_soon(link.pump, early)
        try:
            yield link
        except Exception:
            await link.aclose()  # a refusal, say, must still reach the peer
            raise
        await link.aclose()


class _WebSocketLink:
    def __init__(
        self,
        stream: trio.abc.Stream,
        protocol: Protocol,
        binding: bytes,
        max_frame_bytes: int,
        text: bool,
    ) -> None:
        self._text = text  # its frames are UTF-8, as a relay's are
        self.binding = binding
        self.max_frame_bytes = max_frame_bytes
        self._stream = stream
        self._protocol = protocol
        self._inbox: deque[bytes] = deque()
        self._inbox_bytes = 0
        self._fragments = bytearray()
        self._outbox = bytearray()
        self._ending: PeerError | None = None  # the first reason that the link had to end
        self._reader_done = False
        # Each is finite only while the reader or the writer is in the wait that it limits.
        self._hear_by = self._send_by = self._ping_at = math.inf
        # Each of four parties sleeps in its own lot, and checks its condition again on waking.
        self._senders = trio.lowlevel.ParkingLot()
        self._receivers = trio.lowlevel.ParkingLot()
        self._reader = trio.lowlevel.ParkingLot()
        self._writer = trio.lowlevel.ParkingLot()
        self._pumping = trio.CancelScope()
        self._stopped = trio.Event()

    async def send(self, frame: bytes) -> None:
        await trio.lowlevel.checkpoint()
        while len(self._outbox) >= QUEUE_BYTES and not self._ending:
            await self._senders.park()
        if self._ending:
            raise LinkClosed(str(self._ending))
        (self._protocol.send_text if self._text else self._protocol.send_binary)(frame)
        self._queue_output()

    async def receive(self) -> bytes:
        if self._inbox or self._ending:
            await trio.lowlevel.checkpoint()
        while not self._inbox:
            if self._ending:
                ending, self._ending = self._ending, LinkClosed(str(self._ending))
                raise ending
            await self._receivers.park()
        frame = self._inbox.popleft()
        self._inbox_bytes -= len(frame) + FRAME_OVERHEAD_BYTES
        if self._reader:
            self._reader.unpark()
        return frame

    async def aclose(self) -> None:
        self._inbox.clear()
        self._end(LinkClosed("the link was closed at this end"))
        await self._stopped.wait()

    async def pump(self, early: bytes) -> None:
        try:
            with self._pumping:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._read, early)
                    nursery.start_soon(self._write)
                    await self._watch()
        finally:
            self._end(LinkClosed("the link was closed at this end"))
            self._stopped.set()
            await trio.aclose_forcefully(self._stream)

    def _end(self, reason: PeerError, grace_s: float = CLOSE_TIMEOUT_S) -> None:
        """Takes no more frames either way, and gives the pump `grace_s` to say goodbye."""
        self._ending = self._ending or reason
        self._pumping.deadline = min(self._pumping.deadline, trio.current_time() + grace_s)
        if self._protocol.state is State.OPEN:
            self._protocol.send_close()
            self._queue_output()
        for lot in (self._senders, self._receivers, self._reader, self._writer):
            lot.unpark_all()

    def _queue_output(self) -> None:
        for data in self._protocol.data_to_send():
            self._outbox += data
            self._writer.unpark()

    async def _read(self, early: bytes) -> None:
        self._take(early)
        # Reading goes on until the peer's goodbye: to close a socket with unread data resets it,
        # and the peer could lose our last frames.
        while not (self._protocol.close_rcvd or self._protocol.parser_exc):
            while self._inbox_bytes >= QUEUE_BYTES and not self._ending:
                await self._reader.park()
            self._hear_by = trio.current_time() + SILENCE_TIMEOUT_S
            try:
                data = await self._stream.receive_some(SLICE_BYTES)
            except trio.BrokenResourceError:
                data = b""
            self._hear_by = math.inf
            if not data:
                self._end(LinkClosed("the connection was lost"), grace_s=0)
                return
            self._take(data)
        self._reader_done = True
        self._writer.unpark()

    def _take(self, data: bytes | bytearray) -> None:
        # The parser checks a frame's declared length against this before it buffers the frame.
        self._protocol.max_message_size = self.max_frame_bytes
        self._protocol.receive_data(data)
        if len(self._outbox) >= QUEUE_BYTES and self._protocol.state is State.OPEN:
            self._protocol.data_to_send()  # pongs, for a peer that pings and does not read
        self._queue_output()
        for event in self._protocol.events_received():
            if isinstance(event, Frame) and not self._ending:
                self._deliver(event)
        if self._protocol.state is not State.OPEN:
            self._end(self._parting_reason())

    def _deliver(self, frame: Frame) -> None:
        if frame.opcode is Opcode.TEXT and not self._text:
            self._end(ProtocolError("the peer sent a text frame; frames are binary"))
        elif frame.opcode in (Opcode.BINARY, Opcode.TEXT, Opcode.CONT):
            self._fragments += frame.data
            if frame.fin:
                self._inbox.append(bytes(self._fragments))
                self._inbox_bytes += len(self._fragments) + FRAME_OVERHEAD_BYTES
                self._fragments.clear()
                self._receivers.unpark()

    def _parting_reason(self) -> PeerError:
        error, goodbye = self._protocol.parser_exc, self._protocol.close_rcvd
        if isinstance(error, PayloadTooBig):
            return ProtocolError(f"a frame is over the limit of {self.max_frame_bytes:,} bytes")
        if error:
            return ProtocolError(f"malformed WebSocket frame: {printable(str(error))}")
        detail = f": {printable(goodbye.reason)}" if goodbye and goodbye.reason else ""
        return LinkClosed(f"the peer closed the link{detail}")

    async def _write(self) -> None:
        while self._outbox or not self._reader_done:
            if not self._outbox:
                self._ping_at = trio.current_time() + PING_INTERVAL_S
                await self._writer.park()
                self._ping_at = math.inf
                continue
            data = self._outbox[:SLICE_BYTES]
            del self._outbox[:SLICE_BYTES]  # a bytearray drops its head in constant time
            if self._senders and len(self._outbox) < QUEUE_BYTES:
                self._senders.unpark_all()
            self._send_by = trio.current_time() + SEND_TIMEOUT_S
            try:
                await self._stream.send_all(data)
            except trio.BrokenResourceError:
                self._end(LinkClosed("the connection was lost"), grace_s=0)
                return
            self._send_by = math.inf
        self._pumping.cancel()  # both goodbyes have been said

    async def _watch(self) -> None:
        while (now := trio.current_time()) < min(self._hear_by, self._send_by):
            # Both ends ping when idle, so each is heard even while its own reader is held up.
            if now >= self._ping_at:
                self._ping_at = math.inf
                if not self._ending:
                    self._protocol.send_ping(b"")
                    self._queue_output()
            # No limit that is set meanwhile falls sooner than a ping's interval from now.
            due = min(self._hear_by, self._send_by, self._ping_at, now + PING_INTERVAL_S)
            await trio.sleep_until(due)
        if now >= self._hear_by:
            self._end(LinkClosed(f"the peer was silent for {SILENCE_TIMEOUT_S} s"), grace_s=0)
        else:
            self._end(LinkClosed(f"the peer took nothing for {SEND_TIMEOUT_S} s"), grace_s=0)
