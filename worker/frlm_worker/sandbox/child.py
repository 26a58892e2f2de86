"""The first moments of a sandbox: from a fork of the zygote to the confined runtime."""

import functools
import os
import resource
import signal
import socket
import stat
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from msgspec import msgpack

import frlm_protocol
import frlm_worker
from frlm_protocol.errors import SandboxError
from frlm_worker.runtime import main
from frlm_worker.sandbox import linux, macos
from frlm_worker.sandbox.handshake import LENGTH, Terms, framed
from frlm_worker.sandbox.scratch import MAX_FILE_BYTES

MAX_OPEN_FILES = 1024
EXIT_OUT_OF_MEMORY = 71
SYSTEM = {"linux": linux, "darwin": macos}.get(sys.platform)


@functools.cache
def libraries() -> list[str]:
    """Where imports come from. Not sys.path, which can hold a project with its user's data."""
    return [
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib")),
        str(Path(sys.base_prefix, "lib")),  # conda keeps its shared libraries here
        *(path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")),
        *frlm_worker.__path__,
        *frlm_protocol.__path__,
        *filter(None, (sysconfig.get_config_var("TZPATH") or "").split(os.pathsep)),
    ]


def run(channel: socket.socket, scratch: str, memory_bytes: int) -> NoReturn:
    """Never returns or raises, so that the zygote's own clean-up cannot run in a fork of it."""
    status = 1
    try:
        try:
            _detach(channel, scratch)
            terms = _read_terms(channel)
            _set_limits(memory_bytes)
            if terms.is_workspace:
                serve = _prepare_workspace(scratch, memory_bytes)
            else:
                serve = main.serve
                _confine(terms, scratch)
        except (SandboxError, OSError) as error:
            channel.sendall(framed(str(error).encode(errors="replace")))
        else:
            channel.sendall(framed(b""))
            serve(channel)
            status = 0
    except MemoryError:
        status = EXIT_OUT_OF_MEMORY
    finally:
        os._exit(status)


def _detach(channel: socket.socket, scratch: str) -> None:
    os.setsid()
    if SYSTEM is linux:
        linux.die_with_parent()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null, descriptor)
    for descriptor in [int(entry.name) for entry in Path("/dev/fd").iterdir()]:
        if descriptor > 2 and descriptor != channel.fileno():
            with suppress(OSError):  # the listing's own descriptor is closed already
                os.close(descriptor)
    os.chdir(scratch)
    os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = scratch


def _read_terms(channel: socket.socket) -> Terms:
    # The worker sends nothing more until it has an answer, so buffering cannot take too much.
    with channel.makefile("rb") as stream:
        (size,) = LENGTH.unpack(stream.read(LENGTH.size))
        return msgpack.decode(stream.read(size), type=Terms)


def _set_limits(memory_bytes: int) -> None:
    limits = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_FSIZE: MAX_FILE_BYTES,
        resource.RLIMIT_NOFILE: MAX_OPEN_FILES,
    }
    if SYSTEM is linux:
        limits[resource.RLIMIT_DATA] = memory_bytes  # RLIMIT_AS would count a mapped context
    for kind, wanted in limits.items():
        _, ceiling = resource.getrlimit(kind)
        limit = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        resource.setrlimit(kind, (limit, limit))


def _prepare_workspace(scratch: str, memory_bytes: int) -> Callable[[socket.socket], None]:
    if SYSTEM is not linux:
        raise SandboxError("a workspace needs Linux; invite a Linux worker with --sandbox process")
    from frlm_worker.sandbox.workspace import serving

    own = {*frlm_worker.__path__, *frlm_protocol.__path__}
    hidden = serving.prepare([path for path in libraries() if path not in own], scratch)
    return functools.partial(serving.serve, memory_bytes=memory_bytes, hidden=hidden)


def _confine(terms: Terms, scratch: str) -> None:
    readable = [os.fsdecode(path) for path in terms.readable]
    for path in readable:
        if not stat.S_ISREG(Path(path).stat().st_mode):  # a folder would grant all beneath it
            raise SandboxError(f"{path!r} is not a regular file")
    if not terms.confined:
        return
    try:
        if SYSTEM is None:
            raise SandboxError(f"frlm has none for {sys.platform}")
        SYSTEM.confine(libraries(), readable, scratch)
    except (SandboxError, OSError) as error:
        raise SandboxError(
            f"{error}. To run programs with full access to this machine, pass --no-sandbox"
        ) from error
