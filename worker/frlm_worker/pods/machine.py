"""One Firecracker process in its jail: booting, saving and restoring its guest, and reaching it."""

import errno
import os
import secrets
import shutil
import socket
import subprocess
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from frlm_protocol.codec import printable
from frlm_protocol.errors import SandboxError
from frlm_protocol.tasks import background
from frlm_worker.pods import api, janitor, tools
from frlm_worker.pods.image import INITRAMFS, KERNEL, ROOT, SCRATCH
from frlm_worker.pods.jails import JailDirectory
from frlm_worker.pods.wire import PORT

# Each pod has a user of its own, drawn from numbers that no account has.
USERS = range(1_900_000_000, 2_000_000_000)
MAX_OPEN_FILES = 256
# What a microVM's cgroup allows beyond its guest's own memory and processors, for Firecracker.
SPARE_BYTES, SPARE_CORES = 128 * 2**20, 0.5
_CPU_PERIOD_US = 100_000
# The first connection after a restore is sometimes lost, so it gets only this long.
FIRST_KNOCK_S = 0.02
_POLL_S = 0.002
_CONSOLE_BYTES = 4096


@dataclass(frozen=True)
class Snapshot:
    """A guest's state, memory and disks. Any number of guests can be restored from it."""

    folder: Path

    @property
    def guest_bytes(self) -> int:
        return (self.folder / api.MEMORY).stat().st_size

    def delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class Machine:
    def __init__(self, process: trio.Process, jail: Path, user: int) -> None:
        self.process = process
        self.jail = jail
        self._user = user
        self._console = b""

    async def boot(self, image: Path, memory_bytes: int) -> None:
        await self._furnish(image, KERNEL, INITRAMFS, ROOT)
        await api.send(self.jail, api.boot(memory_bytes))

    async def restore(self, snapshot: Snapshot) -> None:
        await self._furnish(snapshot.folder, api.STATE, api.MEMORY, ROOT)
        await api.send(self.jail, [api.LOAD])

    async def save(self, folder: Path) -> Snapshot:
        """Cuts every connection to the guest, and leaves it running."""
        await api.send(self.jail, [api.PAUSE, api.SAVE])
        await trio.to_thread.run_sync(self._collect, folder)
        await api.send(self.jail, [api.RESUME])
        return Snapshot(folder)

    async def connect(self) -> trio.socket.SocketType:
        """Knocks until the guest's agent answers. Raises SandboxError if Firecracker has ended."""
        patience_s = FIRST_KNOCK_S
        while True:
            self._check_running()
            with trio.move_on_after(patience_s) as knock, suppress(OSError):
                return await self._knock()
            if knock.cancelled_caught:
                patience_s *= 2
            else:
                await trio.sleep(FIRST_KNOCK_S)

    @contextmanager
    def within(self, timeout_s: float, deed: str) -> Iterator[None]:
        """Turns any failure or delay into a SandboxError that has the machine's last words."""
        try:
            with trio.fail_after(timeout_s):
                yield
        except trio.TooSlowError:
            raise self._failure(f"a guest did not {deed} in {timeout_s:g} s") from None
        except (SandboxError, OSError) as error:
            raise self._failure(f"a guest could not {deed}: {error}") from None

    async def read_console(self) -> None:
        assert self.process.stdout
        async for data in self.process.stdout:
            self._console = (self._console + data)[-_CONSOLE_BYTES:]

    async def _furnish(self, source: Path, *shared: str) -> None:
        while not self._is_listening():
            self._check_running()
            await trio.sleep(_POLL_S)
        await trio.to_thread.run_sync(self._place, source, shared)

    def _is_listening(self) -> bool:
        with (
            suppress(FileNotFoundError, ConnectionRefusedError),
            api.short_path(self.jail, api.API_SOCKET) as path,
            socket.socket(socket.AF_UNIX) as probe,
        ):
            probe.connect(path)
            return True
        return False

    def _place(self, source: Path, shared: tuple[str, ...]) -> None:
        for name in shared:
            (self.jail / name).hardlink_to(source / name)
        copy_sparse(source / SCRATCH, self.jail / SCRATCH)
        os.chown(self.jail / SCRATCH, self._user, self._user, follow_symlinks=False)

    def _collect(self, folder: Path) -> None:
        os.link(self.jail / ROOT, folder / ROOT, follow_symlinks=False)
        for name in (api.STATE, api.MEMORY):
            (self.jail / (api.NEW + name)).rename(folder / name)
            with open(folder / name, "rb", opener=_no_link) as file:
                os.fchown(file.fileno(), 0, 0)
                os.fchmod(file.fileno(), 0o644)
        copy_sparse(self.jail / SCRATCH, folder / SCRATCH)

    async def _knock(self) -> trio.socket.SocketType:
        sock = trio.socket.socket(socket.AF_UNIX)
        try:
            with api.short_path(self.jail, api.VSOCK) as path:
                await sock.connect(path)
            await sock.send(b"CONNECT %d\n" % PORT)
            # Firecracker writes its line at once, and the agent is silent until it is asked.
            if not (await sock.recv(64)).startswith(b"OK "):
                raise ConnectionRefusedError
        except BaseException:
            sock.close()
            raise
        return sock

    def _check_running(self) -> None:
        if (status := self.process.poll()) is not None:
            raise SandboxError(f"Firecracker ended with status {status}")

    def _failure(self, what: str) -> SandboxError:
        lines = [line.strip() for line in self._console.decode(errors="replace").splitlines()]
        last = " | ".join(filter(None, lines))[-600:]
        return SandboxError(f"{what} (last output: {printable(last, 600)})" if last else what)


@asynccontextmanager
async def open_machine(jails: JailDirectory, guest_bytes: int) -> AsyncIterator[Machine]:
    """Leaving the block kills the process, and removes its jail and its cgroup."""
    firecracker = await trio.Path(tools.locate("firecracker")).resolve()  # as the jailer does
    name, user = secrets.token_hex(8), secrets.choice(USERS)
    cell = jails.path / firecracker.name / name
    cgroup, cpu_us = janitor.cgroup_of(jails.path), int((api.VCPUS + SPARE_CORES) * _CPU_PERIOD_US)
    command = [
        *(tools.locate("jailer"), "--id", name, "--exec-file", str(firecracker)),
        *("--uid", str(user), "--gid", str(user), "--chroot-base-dir", str(jails.path)),
        *("--resource-limit", f"no-file={MAX_OPEN_FILES}"),
        *("--cgroup-version", "2", "--parent-cgroup", cgroup.name),
        *("--cgroup", f"memory.max={guest_bytes + SPARE_BYTES}"),
        *("--cgroup", f"cpu.max={cpu_us} {_CPU_PERIOD_US}"),
        *("--", "--api-sock", api.API_SOCKET, "--level", "Error"),
    ]
    process = await trio.lowlevel.open_process(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={},
        process_group=jails.group,
    )
    assert process.stdout
    try:
        async with background() as nursery:
            machine = Machine(process, cell / "root", user)
            nursery.start_soon(machine.read_console)
            yield machine
    finally:
        with trio.CancelScope(shield=True):
            process.kill()
            await process.wait()
            await process.stdout.aclose()
            await trio.to_thread.run_sync(shutil.rmtree, cell, True)
            with suppress(OSError):  # the jailer may not have come to make it
                (cgroup / name).rmdir()


def copy_sparse(source: Path, target: Path) -> None:
    """A scratch disk is nearly all holes, which shutil would fill."""
    with open(source, "rb", opener=_no_link) as old, target.open("xb") as new:
        new.truncate(os.fstat(old.fileno()).st_size)
        at = 0
        while True:
            try:
                at = os.lseek(old.fileno(), at, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:  # only a hole is left
                    return
                raise
            size = os.lseek(old.fileno(), at, os.SEEK_HOLE) - at
            os.lseek(new.fileno(), at, os.SEEK_SET)
            at += os.sendfile(new.fileno(), old.fileno(), at, size)


def _no_link(path: str, flags: int) -> int:
    """A jail's files belong to its user, who must not be able to point root at others."""
    return os.open(path, flags | os.O_NOFOLLOW)
