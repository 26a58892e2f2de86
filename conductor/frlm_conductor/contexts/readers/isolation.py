"""Runs readers in other processes, so that one that crashes or hangs costs only its own file."""

import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from frlm_conductor.contexts.readers.outcomes import Converted, Unreadable
from frlm_protocol.extras import missing_extra

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

TIMEOUT_S = 60  # of processor time, so that a busy machine reads the same files as an idle one
TIMEOUT_PER_MEGABYTE_S = 30
WAITING_FACTOR = 20  # times as long on the clock, for a reader that waits and does no work
MAX_MEMORY_BYTES = 4 * 2**30


class Reader(Protocol):
    """A `Format`, or other work on a file's bytes."""

    @property
    def module(self) -> str | None: ...
    @property
    def needs_extra(self) -> bool: ...
    def convert(self, data: bytes) -> Sequence[Converted]: ...


class Converters:
    """A process for each thread that is converting, kept for the next file."""

    def __init__(self) -> None:
        self._idle: list[tuple[subprocess.Popen[bytes], Connection, bytes | None]] = []

    def convert(self, kind: Reader, data: bytes, *, extra_s: int = 0) -> list[Converted]:
        """Work with `extra_s` is one of many on the same bytes, which are then sent only once."""
        try:
            process, link, held = self._idle.pop()
        except IndexError:
            process, link, held = *_start(), None
        timeout_s = extra_s + TIMEOUT_S + TIMEOUT_PER_MEGABYTE_S * len(data) // 2**20
        try:
            link.send((kind, None if data is held else data, timeout_s, WAITING_FACTOR))
            reply: list[Converted] | Unreadable = link.recv()
        except (EOFError, OSError):
            link.close()
            if -process.wait() in (signal.SIGPROF, signal.SIGALRM):
                raise Unreadable(f"not read within the limit of {timeout_s} s; split it") from None
            raise Unreadable("it crashed its reader, and may be damaged; save it again") from None
        self._idle.append((process, link, data if extra_s else None))
        if isinstance(reply, Unreadable):
            raise reply
        return reply

    def close(self) -> None:
        while self._idle:
            process, link, _ = self._idle.pop()
            link.close()
            process.kill()
            process.wait()


def _start() -> tuple[subprocess.Popen[bytes], "Connection"]:
    # Not multiprocessing's own start, which would run the user's main script again.
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    return process, _connection(ours.detach())


def _connection(descriptor: int) -> "Connection":
    from multiprocessing.connection import Connection  # a run over plain text needs none

    return Connection(descriptor)


def _serve(link: "Connection") -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # macOS does not take this one
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    data = b""
    while True:
        kind, sent, timeout_s, factor = link.recv()
        data = data if sent is None else sent
        # Left unhandled, a signal ends a loop in C too, even if the parent has gone.
        signal.setitimer(signal.ITIMER_PROF, timeout_s)
        signal.alarm(timeout_s * factor)
        reply = _attempt(kind, data)
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.alarm(0)
        link.send(reply)


def _attempt(kind: Reader, data: bytes) -> list[Converted] | Unreadable:
    try:
        return list(kind.convert(data))
    except Unreadable as error:
        return error
    except MemoryError:
        return Unreadable(f"it needs over the limit of {MAX_MEMORY_BYTES:,} bytes; split it")
    except ImportError as error:
        if kind.needs_extra:
            return Unreadable(missing_extra("files", "reading it"))
        return Unreadable(f"its reader does not load ({error}); install frlm again")
    except Exception as error:  # parsers raise all sorts for a damaged file
        cause = " ".join(str(error).split())[:100] or type(error).__name__
        return Unreadable(f"damaged, or not a .{kind.module} file ({cause}); save it again")


if __name__ == "__main__":
    _serve(_connection(sys.stdin.fileno()))
