"""Sandboxes as confined processes on this machine, each forked from a warm zygote."""

import array
import math
import os
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from pathlib import Path

import trio
from msgspec import msgpack

import frlm_protocol
import frlm_worker
from frlm_protocol.errors import SandboxError
from frlm_worker.sandbox import scratch
from frlm_worker.sandbox.frames import Frames
from frlm_worker.sandbox.handshake import Forked, Terms, framed
from frlm_worker.sandbox.sandbox import Sandbox, SandboxEnded, Sandboxes, SandboxLost
from frlm_worker.sandbox.watched import TICK_S, WatchedSandbox

DEFAULT_MEMORY_BYTES = 4 * 2**30
START_TIMEOUT_S = 60.0
DESTROY_TIMEOUT_S = 10.0

_BOOTSTRAP = """\
import gc, sys
gc.disable()  # while it imports, which makes next to no garbage
sys.path += [path for path in sys.argv[4:] if path not in sys.path]
from frlm_worker.sandbox.zygote import main
main(*map(int, sys.argv[1:4]))
"""
# Python may need these in order to start, or to tell the time. No other variable is passed on.
_INHERITED_VARIABLES = ("LD_LIBRARY_PATH", "PYTHONHOME", "TZ")
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
)
# The same in every kind of sandbox, so that a program computes the same.
FIXED_VARIABLES = {
    **dict.fromkeys(_THREAD_VARIABLES, "1"),
    "JOBLIB_MULTIPROCESSING": "0",  # else scikit-learn warns that it cannot fork
    "PATH": os.defpath,
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
}


@asynccontextmanager
async def open_sandboxes(
    confined: bool = True, memory_bytes: int = DEFAULT_MEMORY_BYTES
) -> AsyncIterator[Sandboxes]:
    """Returns at once, while the zygote warms up. Only `start` raises SandboxError."""
    sandboxes = _ProcessSandboxes(confined, memory_bytes)
    try:
        with suppress(SandboxError, OSError):  # `start` tries again, and reports it
            await sandboxes.warm_zygote()
        yield sandboxes
    finally:
        await sandboxes.aclose()


class ProcessSandbox(WatchedSandbox):
    kind = "process"

    def __init__(self, channel: Frames, leash: Frames, pid: int, cell_timeout_s: float) -> None:
        super().__init__(channel, pid, os.cpu_count() or 1, cell_timeout_s)
        self._leash = leash
        self.cleaned_up = False

    async def _dispose(self, cause: str | None) -> SandboxEnded:
        """Has the zygote kill the process and remove its folder."""
        seen = "The sandbox was lost with the process that started it."
        with trio.move_on_after(DESTROY_TIMEOUT_S), suppress(EOFError):
            with suppress(trio.BrokenResourceError):
                await self._leash.stream.send_eof()
            seen = (await self._leash.receive()).decode()
            self.cleaned_up = True
        return (SandboxEnded if cause or self.cleaned_up else SandboxLost)(cause or seen)


class _Zygote:
    """The worker's hold on a zygote process."""

    def __init__(self, process: trio.Process, control: trio.socket.SocketType) -> None:
        self.process = process
        self._control = control
        self._lock = trio.Lock()
        self._last_words = ""

    @classmethod
    async def spawn(cls, memory_bytes: int) -> "_Zygote":
        if not hasattr(os, "fork"):
            raise SandboxError(f"No sandbox can start on {sys.platform}. On Windows, use WSL 2.")
        ours, theirs = socket.socketpair()
        with ours, theirs:
            numbers = map(str, (theirs.fileno(), os.getpid(), memory_bytes))
            process = await trio.lowlevel.open_process(
                [sys.executable, "-P", "-c", _BOOTSTRAP, *numbers, *_import_paths()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=_environment(),
                cwd="/",
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
            return cls(process, trio.socket.socket(fileno=ours.detach()))

    async def fork(self, far_ends: Sequence[socket.socket], leash: Frames) -> Forked:
        descriptors = array.array("i", [end.fileno() for end in far_ends])
        async with self._lock:
            with suppress(ConnectionError):  # it has died, which the wait below explains
                rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors.tobytes())
                await self._control.sendmsg([b"+"], [rights])
        # macOS can drop a socket that is closed while in transit. So the far ends stay open here
        # until the answer, and the leash cannot show the zygote's death.
        while self.process.poll() is None:
            with trio.move_on_after(TICK_S):
                answer: Forked | str = msgpack.decode(await leash.receive(), type=Forked | str)
                if isinstance(answer, str):
                    raise _cannot_start(answer)
                return answer
        raise _cannot_start(await self._cause_of_death())

    async def aclose(self) -> None:
        self._control.close()
        with trio.CancelScope(shield=True):
            with trio.move_on_after(DESTROY_TIMEOUT_S):
                await self.process.wait()
            self.process.kill()
            await self.process.wait()
            await self._cause_of_death()

    async def _cause_of_death(self) -> str:
        assert self.process.stderr is not None
        async with self._lock, self.process.stderr as stderr:
            with suppress(trio.ClosedResourceError):  # an earlier caller has read it
                text = bytes(await stderr.receive_some()).decode(errors="replace")
                self._last_words = text.strip().rpartition("\n")[2]
        return self._last_words or f"its parent process ended with status {self.process.returncode}"


class _ProcessSandboxes:
    slots = 32
    service = None

    def __init__(self, confined: bool, memory_bytes: int) -> None:
        self._confined = confined
        self._memory_bytes = memory_bytes
        self._zygote: _Zygote | None = None
        self._spawning = trio.Lock()

    async def warm_zygote(self) -> _Zygote:
        async with self._spawning:
            if self._zygote is None or self._zygote.process.poll() is not None:
                await self.aclose()
                self._zygote = await _Zygote.spawn(self._memory_bytes)
            return self._zygote

    async def aclose(self) -> None:
        if self._zygote is not None:
            await self._zygote.aclose()

    def start(
        self, readable: Sequence[str], cell_timeout_s: float
    ) -> AbstractAsyncContextManager[Sandbox]:
        terms = Terms([_absolute(path) for path in readable], self._confined)
        return self._start(terms, cell_timeout_s)

    def start_workspace(self) -> AbstractAsyncContextManager[Sandbox]:
        """It is always confined, and times its own commands."""
        return self._start(Terms([], confined=True, is_workspace=True), math.inf)

    @asynccontextmanager
    async def _start(self, terms: Terms, cell_timeout_s: float) -> AsyncIterator[Sandbox]:
        # Closing the leash is enough to destroy a sandbox, so a cancelled start leaves none behind.
        with ExitStack() as sockets:
            channel, leash, forked = await self._fork(sockets)
            sandbox = ProcessSandbox(channel, leash, forked.pid, cell_timeout_s)
            try:
                await self._agree_terms(channel, terms)
                yield sandbox
            finally:
                await sandbox.destroy("The sandbox has been closed.")
                if not sandbox.cleaned_up:
                    scratch.remove(os.fsdecode(forked.scratch))

    async def _fork(self, sockets: ExitStack) -> tuple[Frames, Frames, Forked]:
        try:
            with trio.fail_after(START_TIMEOUT_S), ExitStack() as in_transit:
                zygote = await self.warm_zygote()
                channel, far_channel = _socket_pair(sockets, in_transit)
                leash, far_leash = _socket_pair(sockets, in_transit)
                return channel, leash, await zygote.fork([far_channel, far_leash], leash)
        except trio.TooSlowError:
            raise _cannot_start(f"none was forked in {START_TIMEOUT_S:g} s") from None
        except OSError as error:
            raise _cannot_start(str(error)) from error

    async def _agree_terms(self, channel: Frames, terms: Terms) -> None:
        try:
            with trio.fail_after(START_TIMEOUT_S):
                with suppress(trio.BrokenResourceError):  # it may have said why before it went
                    await channel.stream.send_all(framed(msgpack.encode(terms)))
                refusal = await channel.receive()
        except trio.TooSlowError:
            raise _cannot_start(f"it was not ready in {START_TIMEOUT_S:g} s") from None
        except EOFError:
            raise _cannot_start("its process ended before it was ready") from None
        if refusal:
            raise _cannot_start(refusal.decode())


def _socket_pair(near_owner: ExitStack, far_owner: ExitStack) -> tuple[Frames, socket.socket]:
    near, far = socket.socketpair()
    far_owner.enter_context(far)
    return Frames(near_owner.enter_context(trio.socket.from_stdlib_socket(near))), far


def _absolute(path: str) -> bytes:
    return os.fsencode(Path(path).absolute())


def _cannot_start(cause: str) -> SandboxError:
    return SandboxError(f"The sandbox cannot start: {cause}.")


def _import_paths() -> list[str]:
    """Where this process found its packages, in case a bare interpreter would not look there."""
    installed = [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]
    own = [str(Path(package.__path__[0]).parent) for package in (frlm_worker, frlm_protocol)]
    return installed + own


def _environment() -> dict[str, str]:
    return {
        **{name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
        **FIXED_VARIABLES,
        "PYTHONUSERBASE": site.getuserbase(),
        "TMPDIR": tempfile.gettempdir(),
    }
