"""Sandboxes as pods. One guest is booted and saved, and every pod is restored from a snapshot."""

import logging
import os
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NoReturn, TypeVar

import trio

from frlm_protocol.errors import SandboxError
from frlm_protocol.tasks import background
from frlm_worker.pods import api, image, janitor, tools
from frlm_worker.pods.jails import JailDirectory, open_jail_directory
from frlm_worker.pods.machine import Snapshot, open_machine
from frlm_worker.pods.pod import CLOSED, Deadlines, Pod, PodSandbox, ask
from frlm_worker.sandbox.process import DEFAULT_MEMORY_BYTES

log = logging.getLogger("frlm.pods")

READY_PODS = 2
RETRY_S = 5.0
BOOT_ATTEMPTS, RESTORE_ATTEMPTS = 2, 3
_USUAL = Deadlines()
T = TypeVar("T")


@asynccontextmanager
async def open_pods(
    folder: Path,
    memory_bytes: int = DEFAULT_MEMORY_BYTES,
    *,
    ready: int = READY_PODS,
    deadlines: Deadlines = _USUAL,
    warm: Snapshot | None = None,
) -> AsyncIterator["Pods"]:
    """Boots the image in `folder`, unless given a warm snapshot. Raises SandboxError."""
    async with AsyncExitStack() as stack:
        try:
            _check_host()
            built = image.find(folder)
            jails = await stack.enter_async_context(open_jail_directory(folder))
            warm = warm or await _try(
                BOOT_ATTEMPTS, lambda: _warm_up(jails, built, memory_bytes, deadlines)
            )
        except (SandboxError, OSError) as error:
            raise _cannot_start(error) from None
        nursery = await stack.enter_async_context(background())
        pods = Pods(jails, warm, deadlines, nursery)
        for _ in range(ready):
            nursery.start_soon(pods.keep_one_ready)
        yield pods


class Pods:
    slots = 32
    service = None

    def __init__(
        self, jails: JailDirectory, warm: Snapshot, deadlines: Deadlines, nursery: trio.Nursery
    ) -> None:
        self.jails = jails
        self.warm = warm
        self.ready: deque[Pod] = deque()
        self._deadlines = deadlines
        self._nursery = nursery

    def start(
        self, readable: Sequence[str], cell_timeout_s: float
    ) -> AbstractAsyncContextManager[PodSandbox]:
        if readable:
            raise SandboxError(f"A pod sees no file of its host's, so not {readable[0]!r}.")
        return self.restore(self.warm, cell_timeout_s)

    def start_workspace(self) -> NoReturn:
        raise SandboxError("A pod has no workspace. Give its worker --sandbox firecracker,process.")

    async def snapshot(self, sandbox: PodSandbox) -> Snapshot:
        """Saves a session between two of its cells. The snapshot lasts as long as these pods."""
        folder = self.jails.new_folder("snapshot-")
        try:
            return await sandbox.save(folder)
        except BaseException:
            Snapshot(folder).delete()
            raise

    @asynccontextmanager
    async def restore(self, snapshot: Snapshot, cell_timeout_s: float) -> AsyncIterator[PodSandbox]:
        """A session as it was saved, with its variables and files, in a pod of its own."""
        pod = self._take_ready() if snapshot is self.warm else None
        sandbox = PodSandbox(pod or await self._new_pod(snapshot), cell_timeout_s)
        try:
            yield sandbox
        finally:
            await sandbox.destroy(CLOSED)

    @asynccontextmanager
    async def fork(self, sandbox: PodSandbox, cell_timeout_s: float) -> AsyncIterator[PodSandbox]:
        snapshot = await self.snapshot(sandbox)
        try:
            async with self.restore(snapshot, cell_timeout_s) as copy:
                yield copy
        finally:
            snapshot.delete()

    async def keep_one_ready(self) -> None:
        while True:
            try:
                pod = await self._new_pod(self.warm)
            except SandboxError as error:
                log.warning("%s", error)
                await trio.sleep(RETRY_S)
                continue
            self.ready.append(pod)
            await pod.unavailable.wait()
            if pod in self.ready:
                log.warning("replacing a pod: %s", pod.fault)
                self.ready.remove(pod)

    def _take_ready(self) -> Pod | None:
        while self.ready:
            pod = self.ready.popleft()
            pod.unavailable.set()
            if pod.fault is None and pod.machine.process.poll() is None:
                return pod
        return None

    async def _new_pod(self, snapshot: Snapshot) -> Pod:
        try:
            pod: Pod = await _try(
                RESTORE_ATTEMPTS, lambda: self._nursery.start(self._keep, snapshot)
            )
        except (SandboxError, OSError) as error:
            raise _cannot_start(error) from None
        return pod

    async def _keep(self, snapshot: Snapshot, task_status: trio.TaskStatus[Pod]) -> None:
        """Starts a pod, and holds it until it ends."""
        async with (
            AsyncExitStack() as afterwards,
            open_machine(self.jails, snapshot.guest_bytes) as machine,
        ):
            pod = Pod(machine, self._deadlines)
            afterwards.callback(pod.gone.set)
            afterwards.callback(pod.unavailable.set)
            with machine.within(self._deadlines.restore_s, "wake"):
                await machine.restore(snapshot)
                await pod.attach()
            afterwards.callback(lambda: pod.channel.stream.socket.close())
            task_status.started(pod)
            await pod.watch()


async def _try(attempts: int, start: Callable[[], Awaitable[T]]) -> T:
    for _ in range(attempts - 1):
        try:
            return await start()
        except (SandboxError, OSError) as error:
            log.warning("trying again to start a microVM: %s", error)
    return await start()


async def _warm_up(
    jails: JailDirectory, built: Path, memory_bytes: int, deadlines: Deadlines
) -> Snapshot:
    async with open_machine(jails, memory_bytes + api.OVERHEAD_BYTES) as machine:
        # Every request can succeed on a host where no guest ever runs, so only an answer counts.
        with machine.within(deadlines.boot_s, "boot"):
            await machine.boot(built, memory_bytes)
            await ask(machine)
        with machine.within(deadlines.save_s, "make a snapshot"):
            return await machine.save(jails.new_folder("warm-"))


def _check_host() -> None:
    if sys.platform != "linux":
        raise SandboxError(f"Firecracker needs Linux, and this is {sys.platform}")
    tools.locate("firecracker")
    tools.locate("jailer")
    if not Path("/dev/kvm").exists():
        raise SandboxError("there is no /dev/kvm; turn on virtualisation, or nested virtualisation")
    if os.geteuid():
        raise SandboxError("Firecracker's jailer needs root; run this as root")
    listed = janitor.CGROUPS / "cgroup.controllers"
    if not (listed.exists() and {"cpu", "memory"} <= set(listed.read_text().split())):
        raise SandboxError(
            f"{janitor.CGROUPS} must be cgroup v2, with the cpu and memory controllers"
        )
    api.library()


def _cannot_start(cause: Exception) -> SandboxError:
    return SandboxError(f"No pod can start: {cause}.")
