"""Sandboxes on the workers that host them, as the conductor sees them."""

import itertools
import json
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

import trio
from msgspec import Struct

from frlm_conductor.nodes.dispatcher import WorkerChannel
from frlm_conductor.scheduling.fleet import OWNER, Route, Worker
from frlm_conductor.scheduling.sandbox_slots import SandboxRequest, SandboxSlots
from frlm_protocol import sessions, work, workspaces
from frlm_protocol.codec import Decoder, encode
from frlm_protocol.errors import FrlmError, ProtocolError, SandboxError, UsageError
from frlm_traces.span_schema import Attributes
from frlm_traces.spans import split_key
from frlm_traces.tracing import Span

MAX_UNREAD_BYTES = 4 * sessions.MAX_OPEN_CALL_BYTES

_FRAMES_PER_TURN = 256
_GONE = "the sandbox's worker went away"

FromHost = work.SessionStarted | work.SessionFrame | work.EndSession

_MESSAGES: Decoder[sessions.FromSandbox] = Decoder(sessions.FromSandbox)


class SandboxDied(Exception):
    """The program's sandbox is gone, and its variables with it."""


class SandboxLost(FrlmError):
    """It went through no fault of its program, so its session can run again from the journal."""


class _Host(Struct, frozen=True):
    worker: Worker
    channel: WorkerChannel
    service: str | None  # the outside one that runs its sandboxes

    @property
    def invited(self) -> bool:
        return self.worker.operator != OWNER

    def check_private(self) -> None:
        if self.service:
            raise UsageError(
                f"--mask cannot hide text from a sandbox, and {self.worker.name} has its sandboxes "
                f"at {self.service} (--sandbox e2b). Stop or drain that worker, or drop --mask."
            )


class HostedSandbox:
    def __init__(self, session: int, host: _Host, span: Span | None) -> None:
        self._span = span
        self.worker, self.channel, self.service = host.worker, host.channel, host.service
        self.session = session
        self._frames: deque[bytes] = deque()
        self._unread_bytes = 0
        self._ended: work.EndSession | None = None
        self._reader = trio.lowlevel.ParkingLot()

    def post(self, message: sessions.ToSandbox | workspaces.Order) -> None:
        if not self._ended:
            self.channel.post(work.SessionFrame(self.session, encode(message)))

    async def receive_frame(self) -> bytes:
        """Raises SandboxDied, SandboxLost, or SandboxError if it never started."""
        if self._frames and not len(self._frames) % _FRAMES_PER_TURN:
            await trio.lowlevel.checkpoint()
        while not self._frames:
            if self._ended and self._ended.lost:
                raise SandboxLost(self._ended.reason)
            if self._ended:
                raise (SandboxError if self._ended.never_started else SandboxDied)(
                    self._ended.reason
                )
            await self._reader.park()
        frame = self._frames.popleft()
        self._unread_bytes -= len(frame)
        return frame

    async def receive(self) -> sessions.FromSandbox:
        """Raises what `receive_frame` does."""
        frame = await self.receive_frame()
        try:
            message = _MESSAGES.decode(frame)
            if isinstance(message, sessions.CellDone) and message.final is not None:
                json.loads(message.final)
        except ProtocolError as error:
            raise SandboxDied(f"the sandbox was ended: it sent a {error}") from None
        except (ValueError, RecursionError):
            raise SandboxDied("the sandbox was ended: its final value is not JSON") from None
        return message

    def take(self, message: FromHost) -> None:
        if self._ended:
            return
        if isinstance(message, work.SessionStarted):
            if self._span:
                _note_start(self._span, self.worker, self.service, message)
        elif isinstance(message, work.EndSession):
            self._ended = message
        elif self._unread_bytes > MAX_UNREAD_BYTES:
            reason = f"the sandbox was ended: it sent over {MAX_UNREAD_BYTES:,} bytes at once"
            self._ended = work.EndSession(self.session, reason)
        else:
            self._frames.append(message.frame)
            self._unread_bytes += len(message.frame)
        self._reader.unpark()


class Hosts:
    """Invited hosts and the conductor's own are separate pools, and a run keeps to one of them."""

    def __init__(self) -> None:
        self._slots = {True: SandboxSlots(), False: SandboxSlots()}
        self._hosts: dict[str, _Host] = {}
        self._waiting: dict[SandboxRequest, trio.Event] = {}
        self._sandboxes: dict[int, HostedSandbox] = {}
        self._ids = itertools.count(1)

    def open(
        self, worker: Worker, channel: WorkerChannel, slots: int, service: str | None = None
    ) -> None:
        earlier = self._hosts.get(worker.id)
        if earlier is None or earlier.channel is not channel:
            if earlier:
                self.close(earlier.worker, earlier.channel)
            host = self._hosts[worker.id] = _Host(worker, channel, service)
            self._slots[host.invited].open(worker.id, slots)
            self._grant()

    def close(self, worker: Worker, channel: WorkerChannel) -> None:
        host = self._hosts.get(worker.id)
        if host is None or host.channel is not channel:
            return
        del self._hosts[worker.id]
        self._slots[host.invited].close(worker.id)
        for sandbox in self._sandboxes.values():
            if sandbox.channel is channel:
                sandbox.take(work.EndSession(sandbox.session, _GONE, lost=True))

    def drain(self, ids: set[str]) -> None:
        """The sandboxes on these workers go on, but no more start there."""
        self._slots[True].drained = ids
        self._grant()

    def take(self, channel: WorkerChannel, message: FromHost) -> None:
        sandbox = self._sandboxes.get(message.session)
        if sandbox and sandbox.channel is channel:
            sandbox.take(message)

    def suit(self, route: Route) -> bool:
        """Whether there are invited hosts, and the route lets its text go to any of them."""
        workers = self._invited()
        return bool(workers) and all(route.allows(each.venue, each.trusted) for each in workers)

    def check_private(self) -> None:
        """Raises UsageError if an outside service could be given a sandbox's text."""
        for host in self._hosts.values():
            if not host.worker.drained:
                host.check_private()

    def obstacle(self, run: int, *, invited: bool) -> str | None:
        if invited and not self._invited():
            return "waiting for a worker with --sandbox to come back"
        if (slots := self._slots[invited]).holds_up(run) and slots.total:
            return f"waiting for a sandbox, as other runs are using all {slots.total}"
        return None

    @asynccontextmanager
    async def sandbox(
        self,
        request: SandboxRequest,
        span: Span,
        readable: Sequence[str],
        timeout_s: float,
        *,
        invited: bool,
        masks: bool,
    ) -> AsyncIterator[HostedSandbox]:
        """Waits for a slot, starts a sandbox there, and notes in `span` what it got."""
        total, request.run = self._slots[invited].total, split_key(span.key)[0]
        if 0 < total <= request.depth + request.depths_below:
            raise SandboxError(f"the hosts have {total} sandboxes in all; lower --max-depth")
        self._waiting[request] = granted = trio.Event()
        self._slots[invited].request(request)
        try:
            self._grant()
            await granted.wait()
            host = self._hosts.get(request.host or "")
            if host is None:
                raise SandboxLost(_GONE)
            if masks:
                host.check_private()  # it may have joined since the run began
            order = work.StartSession(next(self._ids), tuple(readable), timeout_s)
            with self._started(order, host, span) as sandbox:
                yield sandbox
        finally:
            del self._waiting[request]
            self._slots[invited].release(request)
            self._grant()

    @asynccontextmanager
    async def workspace(self, beside: HostedSandbox) -> AsyncIterator[HostedSandbox]:
        """Opens a workspace on the same host as that sandbox. It takes no slot of its own."""
        host = self._hosts.get(beside.worker.id)
        if host is None:
            raise SandboxLost(_GONE)
        order = work.StartSession(next(self._ids), (), 0.0, is_workspace=True)
        with self._started(order, host, None) as workspace:
            yield workspace

    @contextmanager
    def _started(
        self, order: work.StartSession, host: _Host, span: Span | None
    ) -> Iterator[HostedSandbox]:
        session = order.session
        self._sandboxes[session] = HostedSandbox(session, host, span)
        host.channel.post(order)
        try:
            yield self._sandboxes[session]
        finally:
            del self._sandboxes[session]
            host.channel.post(work.EndSession(session))

    def _invited(self) -> list[Worker]:
        return [h.worker for h in self._hosts.values() if h.invited and not h.worker.drained]

    def _grant(self) -> None:
        for slots in self._slots.values():
            for request in slots.grant():
                self._waiting[request].set()


def _note_start(
    span: Span, worker: Worker, service: str | None, started: work.SessionStarted
) -> None:
    figures: Attributes = {
        "frlm.sandbox": started.kind,
        "frlm.worker.name": worker.name,
        "frlm.operator": worker.operator,
        "frlm.sandbox.hosted": worker.operator != OWNER,
    }
    if service:
        figures["server.address"] = service
    if started.passed_over:
        figures["frlm.sandbox.passed_over"] = started.passed_over
    span.event("Env.Start", figures)
