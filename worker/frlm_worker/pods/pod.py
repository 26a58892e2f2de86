"""A pod: a guest whose sandbox is running, with its health checks and its side of a session."""

import secrets
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import trio
from msgspec import msgpack

from frlm_protocol.codec import printable
from frlm_protocol.errors import SandboxError
from frlm_worker.pods.api import VCPUS
from frlm_worker.pods.machine import Machine, Snapshot
from frlm_worker.pods.wire import Ask, Attach
from frlm_worker.sandbox.frames import Frames
from frlm_worker.sandbox.handshake import framed
from frlm_worker.sandbox.sandbox import SandboxEnded, SandboxLost
from frlm_worker.sandbox.watched import GRACE_S, WatchedSandbox

ENTROPY_BYTES = 64
CLOSED = "The sandbox has been closed."
_MAX_CAUSE_CHARS = 500


@dataclass(frozen=True)
class Deadlines:
    boot_s: float = 30.0
    save_s: float = 300.0
    restore_s: float = 20.0
    answer_s: float = 10.0  # to a health check
    between_checks_s: float = 2.0
    grace_s: float = GRACE_S


async def ask(machine: Machine) -> str:
    """Why the guest's sandbox has ended, or nothing."""
    frames, cause = await _request(machine, Ask())
    frames.stream.socket.close()
    return cause


class Pod:
    def __init__(self, machine: Machine, deadlines: Deadlines) -> None:
        self.machine = machine
        self.deadlines = deadlines
        self.channel: Frames
        self.fault: str | None = None
        self.unavailable = trio.Event()  # a session has taken it, or it is gone
        self.gone = trio.Event()
        self._watching = trio.CancelScope()
        self._talking = trio.Lock()  # a guest that is being saved cannot answer a health check

    async def attach(self) -> None:
        attach = Attach(secrets.token_bytes(ENTROPY_BYTES), time.time_ns())
        self.channel, refusal = await _request(self.machine, attach)
        if refusal:
            self.channel.stream.socket.close()
            raise SandboxError(refusal)

    async def watch(self) -> None:
        """Returns when the pod is released, or fails a health check."""
        with self._watching:
            while await self.check() is not None:
                with trio.move_on_after(self.deadlines.between_checks_s):
                    await self.machine.process.wait()

    async def check(self) -> str | None:
        """Why its sandbox has ended, or ""; or None if the guest itself is dead."""
        async with self._talking:
            if self.fault is None:
                try:
                    with self.machine.within(self.deadlines.answer_s, "answer a health check"):
                        return await ask(self.machine)
                except SandboxError as error:
                    self.fault = str(error)
        return None

    async def save(self, folder: Path) -> Snapshot:
        async with self._talking:
            with self.machine.within(self.deadlines.save_s, "make a snapshot"):
                snapshot = await self.machine.save(folder)
                self.channel.stream.socket.close()
                await self.attach()
                return snapshot

    async def release(self) -> None:
        self._watching.cancel()
        await self.gone.wait()


class PodSandbox(WatchedSandbox):
    kind = "firecracker"

    def __init__(self, pod: Pod, cell_timeout_s: float) -> None:
        cores = VCPUS + 1  # Firecracker serves the devices from a thread of its own
        pid = pod.machine.process.pid
        super().__init__(pod.channel, pid, cores, cell_timeout_s, pod.deadlines.grace_s)
        self.pod = pod

    async def save(self, folder: Path) -> Snapshot:
        async with self._sending:
            self._check_running()
            try:
                snapshot = await self.pod.save(folder)
            except BaseException:  # it may be paused, or cut off
                self.pod.fault = self.pod.fault or "a snapshot of it did not finish"
                await self.destroy()
                raise
            self._channel, self._cpu_at_last_send_s = self.pod.channel, None
            return snapshot

    async def _dispose(self, cause: str | None) -> SandboxEnded:
        # A frozen guest is as silent as a stuck cell, and only the cell is the program's fault.
        seen = "" if cause == CLOSED else await self.pod.check()
        await self.pod.release()
        if seen is None or not (cause or seen):
            return SandboxLost(f"The pod was lost: {self.pod.fault or 'its channel closed'}.")
        return SandboxEnded(cause or seen)


async def _request(machine: Machine, request: Ask | Attach) -> tuple[Frames, str]:
    """The open connection, and the answer. The caller sets the deadline."""
    while True:
        with ExitStack() as unanswered:
            frames = Frames(unanswered.enter_context(await machine.connect()))
            try:
                await frames.stream.send_all(framed(msgpack.encode(request)))
                answer = await frames.receive()
            except (EOFError, trio.BrokenResourceError):
                # A guest may hear of a snapshot's reset only after it has accepted a connection.
                continue
            except SandboxEnded as error:
                raise SandboxError(str(error)) from None
            unanswered.pop_all()
            return frames, printable(answer.decode(errors="replace"), _MAX_CAUSE_CHARS)
