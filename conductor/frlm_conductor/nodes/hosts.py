"""Sandboxes on the workers that host them, as the conductor sees them."""

import itertools
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import trio

from frlm_conductor.nodes.dispatcher import WorkerChannel
from frlm_conductor.scheduling.seats import Guest, Seats
from frlm_protocol import sessions, work
from frlm_protocol.codec import Decoder, encode
from frlm_protocol.errors import ProtocolError, SandboxError

MAX_UNREAD_BYTES = 4 * sessions.MAX_OPEN_CALL_BYTES

_MESSAGES: Decoder[sessions.FromSandbox] = Decoder(sessions.FromSandbox)


class SandboxDied(Exception):
    """The program's sandbox is gone, and its variables with it."""


class HostedSandbox:
    def __init__(self, session: int, channel: WorkerChannel) -> None:
        self.session = session
        self.channel = channel
        self._frames: deque[bytes] = deque()
        self._unread_bytes = 0
        self._ended: work.EndSession | None = None
        self._reader = trio.lowlevel.ParkingLot()

    def post(self, message: sessions.ToSandbox) -> None:
        if not self._ended:
            self.channel.post(work.SessionFrame(self.session, encode(message)))

    async def receive(self) -> sessions.FromSandbox:
        """Raises SandboxDied, or SandboxError if it never started."""
        await trio.lowlevel.checkpoint()
        while not self._frames:
            if self._ended:
                raise (SandboxError if self._ended.never_started else SandboxDied)(
                    self._ended.reason
                )
            await self._reader.park()
        frame = self._frames.popleft()
        self._unread_bytes -= len(frame)
        try:
            return _MESSAGES.decode(frame)
        except ProtocolError as error:
            raise SandboxDied(f"the sandbox was ended: it sent a {error}") from None

    def take(self, message: work.SessionFrame | work.EndSession) -> None:
        if self._ended:
            return
        if isinstance(message, work.EndSession):
            self._ended = message
        elif self._unread_bytes > MAX_UNREAD_BYTES:
            reason = f"the sandbox was ended: it sent over {MAX_UNREAD_BYTES:,} bytes at once"
            self._ended = work.EndSession(self.session, reason)
        else:
            self._frames.append(message.frame)
            self._unread_bytes += len(message.frame)
        self._reader.unpark()


class Hosts:
    def __init__(self) -> None:
        self._seats = Seats()
        self._channels: dict[str, WorkerChannel] = {}
        self._waiting: dict[Guest, trio.Event] = {}
        self._sandboxes: dict[int, HostedSandbox] = {}
        self._ids = itertools.count(1)

    def open(self, host: str, channel: WorkerChannel, seats: int) -> None:
        if self._channels.get(host) is not channel:
            self._channels[host] = channel
            self._seats.close(host)
            self._seats.open(host, seats)
            self._seat()

    def close(self, host: str, channel: WorkerChannel) -> None:
        if self._channels.get(host) is channel:
            del self._channels[host]
            self._seats.close(host)
        for sandbox in self._sandboxes.values():
            if sandbox.channel is channel:
                sandbox.take(work.EndSession(sandbox.session, "the sandbox's worker went away"))

    def take(self, channel: WorkerChannel, message: work.SessionFrame | work.EndSession) -> None:
        sandbox = self._sandboxes.get(message.session)
        if sandbox and sandbox.channel is channel:
            sandbox.take(message)

    @asynccontextmanager
    async def sandbox(
        self, guest: Guest, readable: Sequence[str], cell_timeout_s: float
    ) -> AsyncIterator[HostedSandbox]:
        """Waits for a seat, and starts a sandbox there."""
        self._waiting[guest] = seated = trio.Event()
        self._seats.request(guest)
        try:
            self._seat()
            await seated.wait()
            channel = self._channels.get(guest.host or "")
            if channel is None:
                raise SandboxDied("the sandbox's worker went away")
            session = next(self._ids)
            self._sandboxes[session] = HostedSandbox(session, channel)
            channel.post(work.StartSession(session, tuple(readable), cell_timeout_s))
            try:
                yield self._sandboxes[session]
            finally:
                del self._sandboxes[session]
                channel.post(work.EndSession(session))
        finally:
            del self._waiting[guest]
            self._seats.release(guest)
            self._seat()

    def _seat(self) -> None:
        for guest in self._seats.seat():
            self._waiting[guest].set()
