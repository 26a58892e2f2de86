"""Sandboxes on a worker: a conductor's sessions, whose frames pass unread, and single cells."""

import math
from contextlib import suppress

import trio

from frlm_protocol import work
from frlm_protocol.channel import Channel
from frlm_protocol.codec import Decoder, encode
from frlm_protocol.errors import SandboxError
from frlm_protocol.sessions import CellDone, Exec, FromSandbox, Open
from frlm_protocol.tasks import background
from frlm_worker.sandbox.sandbox import Sandbox, SandboxEnded, Sandboxes, SandboxLost

_FRAMES: Decoder[FromSandbox] = Decoder(FromSandbox)


class Hosting:
    def __init__(
        self,
        sandboxes: Sandboxes | None,
        channel: Channel[work.ToWorker, work.FromWorker],
        nursery: trio.Nursery,
    ) -> None:
        self._sandboxes = sandboxes
        self._channel = channel
        self._nursery = nursery
        self._sessions: dict[int, tuple[trio.MemorySendChannel[bytes], trio.CancelScope]] = {}

    def take(self, message: work.StartSession | work.SessionFrame | work.EndSession) -> None:
        if isinstance(message, work.StartSession):
            # Every frame answers a call or a lookup, and a sandbox may have only so many open.
            send, receive = trio.open_memory_channel[bytes](math.inf)
            self._sessions[message.session] = send, trio.CancelScope()
            self._nursery.start_soon(self._host, message, receive)
        elif message.session in self._sessions:
            frames, scope = self._sessions[message.session]
            if isinstance(message, work.SessionFrame):
                frames.send_nowait(message.frame)
            else:
                scope.cancel()

    async def _host(
        self, order: work.StartSession, frames: trio.MemoryReceiveChannel[bytes]
    ) -> None:
        try:
            if self._sandboxes is None:
                raise SandboxError("this worker hosts no sandboxes")
            with self._sessions[order.session][1]:
                starting = (
                    self._sandboxes.start_workspace()
                    if order.is_workspace
                    else self._sandboxes.start(order.readable, order.cell_timeout_s)
                )
                async with starting as sandbox, background() as nursery:
                    why = sandbox.passed_over[: work.MAX_FAILURE_CHARS]
                    self._channel.post(work.SessionStarted(order.session, sandbox.kind, why))
                    nursery.start_soon(_feed, sandbox, frames)
                    while True:
                        frame = await sandbox.receive()
                        self._channel.post(work.SessionFrame(order.session, frame))
                        await self._channel.keep_pace()
        except (SandboxError, SandboxEnded) as error:
            never_started, lost = isinstance(error, SandboxError), isinstance(error, SandboxLost)
            self._channel.post(work.EndSession(order.session, str(error), never_started, lost))
        finally:
            del self._sessions[order.session]


async def _feed(sandbox: Sandbox, frames: trio.MemoryReceiveChannel[bytes]) -> None:
    # The reader meets the same end, after the sandbox's last frames.
    with suppress(SandboxEnded):
        async for frame in frames:
            await sandbox.send(frame)


async def run_single_cell(
    sandboxes: Sandboxes, cell: Exec, query: str, timeout_s: float
) -> CellDone | None:
    """Runs one cell in a sandbox of its own, with no context and no conductor.

    None if the cell tries to ask one. Raises SandboxError, SandboxEnded or ProtocolError.
    """
    async with sandboxes.start((), timeout_s) as sandbox:
        await sandbox.send(encode(Open(query, (), 0, timeout_s, may_recurse=False)))
        await sandbox.send(encode(cell))
        message = _FRAMES.decode(await sandbox.receive())
    return message if isinstance(message, CellDone) else None
