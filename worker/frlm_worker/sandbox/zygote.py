"""The warm process that sandboxes are forked from, and that cleans up after them.

It has one thread, so that forking is safe, and it never holds a secret or a context, so that no
fork inherits one. It ends with its worker, however that ends, and takes every sandbox with it.
"""

import gc
import os
import selectors
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress

from msgspec import Struct, msgpack

from frlm_worker.sandbox import child, scratch
from frlm_worker.sandbox.handshake import Forked, framed

INSPECTION_INTERVAL_S = 0.25
# Keeps the inspection behind RLIMIT_DATA, whose MemoryError a program can recover from.
MEMORY_MARGIN_BYTES = 64 * 2**20


class _Fork(Struct, frozen=True):
    pid: int
    scratch: str


class _Zygote:
    def __init__(self, control: socket.socket, memory_bytes: int) -> None:
        self._control = control
        self._memory_bytes = memory_bytes
        self._forks: dict[socket.socket, _Fork] = {}  # by leash
        self._selector = selectors.DefaultSelector()
        self._selector.register(control, selectors.EVENT_READ, control)

    def serve(self, worker_pid: int) -> None:
        inspected_at = time.monotonic()
        try:
            # A fork of the worker could hold the sockets open after the worker's own death.
            while os.getppid() == worker_pid:
                for key, _ in self._selector.select(INSPECTION_INTERVAL_S):
                    if key.data is not self._control:
                        self._destroy(key.data)
                    elif not self._take_request():
                        return
                if time.monotonic() - inspected_at >= INSPECTION_INTERVAL_S:
                    self._inspect()
                    inspected_at = time.monotonic()
        finally:
            for leash in list(self._forks):
                self._destroy(leash, "The sandbox was stopped because its worker is stopping.")

    def _take_request(self) -> bool:
        """False once the worker has hung up."""
        request, descriptors, _, _ = socket.recv_fds(self._control, 1, 2)
        if not request:
            return False
        channel, leash = (socket.socket(fileno=descriptor) for descriptor in descriptors)
        with channel:
            try:
                fork = self._fork(channel)
            except OSError as error:
                with leash:
                    _tell(leash, msgpack.encode(str(error)))
                return True
        self._forks[leash] = fork
        self._selector.register(leash, selectors.EVENT_READ, leash)
        _tell(leash, msgpack.encode(Forked(fork.pid, os.fsencode(fork.scratch))))
        return True

    def _fork(self, channel: socket.socket) -> _Fork:
        folder = tempfile.mkdtemp(prefix="frlm-sandbox-")
        try:
            pid = os.fork()
        except OSError:
            scratch.remove(folder)
            raise
        if pid == 0:
            child.run(channel, folder, self._memory_bytes)
        return _Fork(pid, folder)

    def _inspect(self) -> None:
        for leash, fork in list(self._forks.items()):
            if self._holds_too_much(fork):
                self._destroy(leash, self._out_of_memory())
            elif scratch.is_overfull(fork.scratch):
                self._destroy(
                    leash,
                    "The sandbox was stopped because its folder could not be shown to hold at most "
                    f"{scratch.MAX_TOTAL_BYTES >> 20:,} MiB in {scratch.MAX_ENTRIES:,} files. "
                    "Write less.",
                )

    def _holds_too_much(self, fork: _Fork) -> bool:
        """The only memory limit on macOS. On Linux it catches what RLIMIT_DATA does not count."""
        try:
            held_bytes: int = child.SYSTEM.memory_bytes(fork.pid) if child.SYSTEM else 0
        except OSError:
            return False  # it has just ended
        return held_bytes > self._memory_bytes + MEMORY_MARGIN_BYTES

    def _destroy(self, leash: socket.socket, cause: str | None = None) -> None:
        """The one place that reaps, so until here a sandbox's pid cannot name another process."""
        fork = self._forks.pop(leash)
        self._selector.unregister(leash)
        for kill in (os.kill, os.killpg):  # an unconfined program may have started others
            with suppress(ProcessLookupError, PermissionError):
                kill(fork.pid, signal.SIGKILL)
        _, status = os.waitpid(fork.pid, 0)
        scratch.remove(fork.scratch)
        with leash:
            _tell(leash, (cause or self._explain(os.waitstatus_to_exitcode(status))).encode())

    def _explain(self, exit_code: int) -> str:
        if exit_code == child.EXIT_OUT_OF_MEMORY:
            return self._out_of_memory()
        if exit_code == -signal.SIGKILL:
            return "The sandbox was killed, most likely because the machine ran out of memory."
        if exit_code < 0:
            return f"The sandbox crashed ({signal.strsignal(-exit_code)})."
        return f"The sandbox exited with status {exit_code}."

    def _out_of_memory(self) -> str:
        return (
            f"The sandbox ran out of memory (its limit is {self._memory_bytes >> 20:,} MiB). "
            "Work on smaller pieces at a time."
        )


def _tell(leash: socket.socket, payload: bytes) -> None:
    with suppress(OSError):  # the worker may be gone
        leash.sendall(framed(payload))


def main(control_descriptor: int, worker_pid: int, memory_bytes: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if inherited as ignored, nothing can be reaped
    child.libraries()  # worked out once, for every fork
    gc.freeze()  # so that a fork's collections do not copy the pages it shares
    gc.enable()
    _Zygote(socket.socket(fileno=control_descriptor), memory_bytes).serve(worker_pid)
    os._exit(0)  # its worker is waiting, and there is nothing left to tidy
