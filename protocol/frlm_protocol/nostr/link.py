"""The relay link: a reliable stream in NIP-44 ciphertext, in ephemeral Nostr events.

Both ends only dial out. A node opens a link by sending a packet under a new random id, and an end
that gets a packet for a link that it does not know answers with a reset.
"""

import base64
import hashlib
import secrets
import struct
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Annotated

import trio
from msgspec import Meta, Struct

from frlm_protocol.codec import Decoder, encode
from frlm_protocol.errors import LinkClosed, PeerError, ProtocolError
from frlm_protocol.links.link import MAX_FRAME_BYTES, Link
from frlm_protocol.links.websocket import STRANGER_FRAME_BYTES
from frlm_protocol.nostr.events import Event, Signer, plaintext_room
from frlm_protocol.nostr.pool import Pool
from frlm_protocol.nostr.stream import Segment, Stream
from frlm_protocol.tasks import background

KIND = 25_940  # ephemeral: relays pass it on and do not keep it
SILENCE_TIMEOUT_S = 45
DIAL_TIMEOUT_S = 10
CLOSE_TIMEOUT_S = 5  # with nothing acknowledged; a slow relay may take longer over the last frames
QUEUE_BYTES = 2**20
MAX_CALLED_MODELS = 64
MAX_STRANGERS = 256  # links whose peers are not yet admitted; one more drops the oldest
# Each event costs about a millisecond at each end, so what comes within this shares the next one.
_GATHER_S = 0.004
_PACKET_OVERHEAD_BYTES = 80
_FRAME_OVERHEAD_BYTES = 64
_RESET_GAP_S = 0.05
_LENGTH = struct.Struct("!I")
_GOODBYE = 2**32 - 1


class _Packet(Struct, tag="p", array_like=True):
    link: Annotated[bytes, Meta(min_length=16, max_length=16)]
    segment: Segment | None  # None: there is no such link


class CallForWorkers(Struct, tag="c", array_like=True):
    """A conductor's broadcast: it has work for these models, or for any if there are none."""

    models: Annotated[list[str], Meta(max_length=MAX_CALLED_MODELS)]


_MESSAGES: Decoder[_Packet | CallForWorkers] = Decoder(_Packet | CallForWorkers)


class _RelayLink:
    def __init__(self, link_id: bytes, own: str, peer: str, max_frame_bytes: int) -> None:
        self.id, self.peer = link_id, peer
        self.binding = hashlib.sha256(encode([link_id, sorted([own, peer])])).digest()
        self.max_frame_bytes = max_frame_bytes
        self.stream = Stream(trio.current_time())
        self.stirred = trio.Event()
        self.pumping = trio.CancelScope()
        self.stopped = trio.Event()
        self.ending: PeerError | None = None
        self._partial = bytearray()
        self._inbox: deque[bytes] = deque()
        self._inbox_bytes = 0
        self._waiting = trio.lowlevel.ParkingLot()

    async def send(self, frame: bytes) -> None:
        await trio.lowlevel.checkpoint()
        while len(self.stream.unsettled) >= QUEUE_BYTES and not self.ending:
            await self._waiting.park()
        if self.ending:
            raise LinkClosed(str(self.ending))
        self.stream.unsettled += _LENGTH.pack(len(frame)) + frame
        self.stirred.set()

    async def receive(self) -> bytes:
        await trio.lowlevel.checkpoint()
        while not self._inbox:
            if self.ending:
                ending, self.ending = self.ending, LinkClosed(str(self.ending))
                raise ending
            await self._waiting.park()
        frame = self._inbox.popleft()
        self._inbox_bytes -= len(frame) + _FRAME_OVERHEAD_BYTES
        self._make_room()
        return frame

    async def aclose(self) -> None:
        self._inbox.clear()
        self.end(LinkClosed("the link was closed at this end"))
        await self.stopped.wait()

    def end(self, reason: PeerError, *, goodbye: bool = True) -> None:
        if not goodbye:
            self.pumping.cancel()
        elif not self.ending:
            self.stream.unsettled += _LENGTH.pack(_GOODBYE)
            self.pumping.deadline = trio.current_time() + CLOSE_TIMEOUT_S
        self.ending = self.ending or reason
        self._waiting.unpark_all()
        self.stirred.set()

    def take(self, segment: Segment) -> None:
        unsettled_bytes = len(self.stream.unsettled)
        self._partial += self.stream.take(segment, trio.current_time())
        if self.ending and len(self.stream.unsettled) < unsettled_bytes:
            self.pumping.deadline = trio.current_time() + CLOSE_TIMEOUT_S
        while len(self._partial) >= _LENGTH.size and not self.ending:
            (size,) = _LENGTH.unpack_from(self._partial)
            if size == _GOODBYE:
                self.end(LinkClosed("the peer closed the link"), goodbye=False)
            elif size > self.max_frame_bytes:
                self.end(
                    ProtocolError(f"a frame is over the limit of {self.max_frame_bytes:,} bytes")
                )
            elif len(self._partial) < _LENGTH.size + size:
                break
            else:
                self._inbox.append(bytes(self._partial[_LENGTH.size : _LENGTH.size + size]))
                self._inbox_bytes += size + _FRAME_OVERHEAD_BYTES
                del self._partial[: _LENGTH.size + size]
        self._make_room()
        self._waiting.unpark_all()

    def _make_room(self) -> None:
        if self._inbox_bytes < QUEUE_BYTES and not self.ending:
            self.stream.make_room(trio.current_time())
        self.stirred.set()


class RelayMultiplexer:
    """One key's links through a pool of relays."""

    def __init__(self, pool: Pool, nursery: trio.Nursery) -> None:
        self.pool = pool
        self._nursery = nursery
        self._links: dict[tuple[str, bytes], _RelayLink] = {}
        self._handler: Callable[[Link], Awaitable[object]] | None = None
        self._next_reset = 0.0

    @asynccontextmanager
    async def dial(self, peer: str) -> AsyncIterator[Link]:
        link = self._open(secrets.token_bytes(16), peer, MAX_FRAME_BYTES)
        try:
            yield link
        except Exception:
            await link.aclose()
            raise
        else:
            await link.aclose()
        finally:
            link.end(LinkClosed("the link was closed at this end"))

    def serve(self, handler: Callable[[Link], Awaitable[object]]) -> None:
        """From now on, runs `handler` on each link that a node opens."""
        self._handler = handler

    def broadcast(self, swarm: str, call: CallForWorkers) -> None:
        self._publish(swarm, call)

    def hear(self, event: Event) -> None:
        packet = _open_event(self.pool.signer, event)
        if not isinstance(packet, _Packet):
            return
        link, segment = self._links.get((event.pubkey, packet.link)), packet.segment
        if link and segment and link.stream.fits(segment):
            link.take(segment)
        elif link:
            link.end(LinkClosed("the peer has closed the link, or restarted"), goodbye=False)
        elif segment and self._handler and not (segment.offset or segment.received):
            self._accept(event.pubkey, packet.link, self._handler).take(segment)
        elif segment and trio.current_time() >= self._next_reset:
            self._next_reset = trio.current_time() + _RESET_GAP_S
            self._publish(event.pubkey, _Packet(packet.link, None))

    def _accept(
        self, peer: str, link_id: bytes, handler: Callable[[Link], Awaitable[object]]
    ) -> _RelayLink:
        strangers = [
            each
            for each in self._links.values()
            if each.max_frame_bytes == STRANGER_FRAME_BYTES and not each.ending
        ]
        if len(strangers) >= MAX_STRANGERS:
            strangers[0].end(LinkClosed("too many strangers"), goodbye=False)
        link = self._open(link_id, peer, STRANGER_FRAME_BYTES)

        async def attend() -> None:
            with suppress(PeerError):
                await handler(link)
            await link.aclose()

        self._nursery.start_soon(attend)
        return link

    def _open(self, link_id: bytes, peer: str, max_frame_bytes: int) -> _RelayLink:
        link = _RelayLink(link_id, self.pool.signer.public, peer, max_frame_bytes)
        self._links[peer, link_id] = link
        self._nursery.start_soon(self._pump, link)
        return link

    async def _pump(self, link: _RelayLink) -> None:
        stream = link.stream
        try:
            with link.pumping:
                while not link.ending or stream.unsettled:
                    patience_s = DIAL_TIMEOUT_S if stream.is_new else SILENCE_TIMEOUT_S
                    if trio.current_time() >= stream.heard + patience_s:
                        link.end(self._silence(patience_s), goodbye=False)
                        break
                    with trio.move_on_at(stream.heard + patience_s):
                        await self._send_when_due(link)
        finally:
            link.end(LinkClosed("the link was closed at this end"), goodbye=False)
            del self._links[link.peer, link.id]
            if not stream.is_new:
                self._publish(link.peer, _Packet(link.id, stream.next(trio.current_time(), 0)))
            link.stopped.set()

    async def _send_when_due(self, link: _RelayLink) -> None:
        link.stirred = trio.Event()
        if trio.current_time() < link.stream.due():
            with trio.move_on_at(link.stream.due()):
                await link.stirred.wait()
            return
        await self.pool.ready()
        room = plaintext_room(self.pool.content_chars) // 4 * 3 - _PACKET_OVERHEAD_BYTES
        segment = link.stream.next(trio.current_time(), room)
        self._publish(link.peer, _Packet(link.id, segment))
        if len(segment.data) < room:
            await trio.sleep(_GATHER_S)

    def _publish(self, reader: str, message: _Packet | CallForWorkers) -> None:
        signer = self.pool.signer
        content = signer.encrypt(reader, base64.b64encode(encode(message)).decode())
        self.pool.publish_fresh(signer.sign(KIND, content, [["p", reader]]))

    def _silence(self, after_s: float) -> LinkClosed:
        urls = ", ".join(relay.url for relay in self.pool.relays)
        return LinkClosed(f"nothing came through {self.pool.troubles() or urls} in {after_s:g} s")


def _open_event(reader: Signer, event: Event) -> _Packet | CallForWorkers | None:
    if event.kind != KIND or event.tag("p") != reader.public:
        return None
    try:
        return _MESSAGES.decode(base64.b64decode(reader.decrypt(event.pubkey, event.content)))
    except (ProtocolError, ValueError):
        return None


def _addressed_to(public: str) -> dict[str, object]:
    # strfry keeps ephemeral events for minutes. `since` would not do: a peer's clock may be off.
    return {"kinds": [KIND], "#p": [public], "limit": 0}


@asynccontextmanager
async def open_multiplexer(pool: Pool) -> AsyncIterator[RelayMultiplexer]:
    async with background() as nursery:
        links = RelayMultiplexer(pool, nursery)
        with pool.subscription(_addressed_to(pool.signer.public), links.hear):
            yield links


async def called(pool: Pool, swarm: bytes, conductor: str, models: Sequence[str]) -> None:
    """Returns when the conductor broadcasts that it has work which one of `models` could do."""
    reader, heard = Signer(swarm), trio.Event()

    def listen(event: Event) -> None:
        call = _open_event(reader, event) if event.pubkey == conductor else None
        if isinstance(call, CallForWorkers) and (not call.models or set(call.models) & set(models)):
            heard.set()

    with pool.subscription(_addressed_to(reader.public), listen):
        await heard.wait()
