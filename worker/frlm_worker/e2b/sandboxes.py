"""Sandboxes in E2B's machines, one for each session, through its SDK.

A machine is rented for a minute at a time. So if this worker dies, E2B itself ends the machine.
The SDK blocks, so each use of it is in a thread.
"""

import logging
import shlex
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, NoReturn, TypeVar
from urllib.parse import urlsplit

import e2b
import trio

from frlm_protocol.codec import printable
from frlm_protocol.errors import SandboxError
from frlm_protocol.tasks import background
from frlm_worker.e2b import template
from frlm_worker.e2b.lines import ALIVE, ENDED, FRAME, REFUSED, Lines, line
from frlm_worker.sandbox.frames import check_size
from frlm_worker.sandbox.sandbox import Sandbox, SandboxEnded, SandboxLost

log = logging.getLogger("frlm.node")

LEASE_S = 60
SILENCE_S = 60.0  # after which a guest counts as lost
START_ATTEMPTS = 3
_REQUEST_S = 20.0
_INPUT_BYTES = 2**20
_MAX_CAUSE_CHARS = 500
_RUNTIME = "/tmp/frlm-runtime.tar.gz"
T = TypeVar("T")


class _Failed(Exception):
    """The SDK's exceptions have no common class, and its transports add their own."""


async def _call(function: Callable[..., T], *arguments: Any, may_abandon: bool = True) -> T:
    try:
        return await trio.to_thread.run_sync(
            function, *arguments, abandon_on_cancel=may_abandon, limiter=trio.CapacityLimiter(1)
        )
    except Exception as error:
        raise _Failed(printable(str(error) or repr(error), _MAX_CAUSE_CHARS)) from None


@asynccontextmanager
async def open_e2b(
    memory_bytes: int = template.PROGRAM_MEMORY_BYTES,
) -> AsyncIterator["E2BSandboxes"]:
    """Raises SandboxError."""
    settings = e2b.ConnectionConfig()
    if not settings.api_key:
        raise SandboxError("--sandbox e2b needs your key in E2B_API_KEY.")
    if settings.debug:
        raise SandboxError("With E2B_DEBUG set, the SDK makes no sandbox; unset it.")
    try:
        name, runtime = await _call(template.find_or_build), await _call(template.runtime)
    except _Failed as error:
        raise SandboxError(f"E2B has no template for frlm: {error}") from None
    yield E2BSandboxes(urlsplit(settings.api_url).hostname, name, runtime, memory_bytes)


class E2BSandboxes:
    slots = 20  # as many as E2B's smallest plan allows

    def __init__(self, service: str | None, name: str, runtime: bytes, memory_bytes: int) -> None:
        self.service = service
        self._template = name
        self._runtime = runtime
        self._memory_bytes = memory_bytes

    @asynccontextmanager
    async def start(self, readable: Sequence[str], cell_timeout_s: float) -> AsyncIterator[Sandbox]:
        if readable:
            raise SandboxError(f"E2B sees no file of this machine's, so not {readable[0]!r}.")
        for _ in range(START_ATTEMPTS):
            async with AsyncExitStack() as stack:
                try:
                    sandbox = await self._start(stack, cell_timeout_s)
                except (_Failed, SandboxEnded) as error:
                    cause = str(error)
                    continue
                yield sandbox
                return
        raise SandboxError(f"No E2B sandbox can start: {cause}")

    def start_workspace(self) -> NoReturn:
        raise SandboxError("E2B's sandboxes have no workspace. Use a host with --sandbox process.")

    async def _start(self, stack: AsyncExitStack, cell_timeout_s: float) -> "_E2BSandbox":
        create = partial(
            e2b.Sandbox.create,
            self._template,
            timeout=LEASE_S,
            allow_internet_access=False,
            lifecycle={"on_timeout": "kill"},
            request_timeout=_REQUEST_S,
        )
        machine = await _call(create, may_abandon=False)  # or nobody would learn what to kill
        stack.push_async_callback(_kill, machine)
        nursery = await stack.enter_async_context(background())
        nursery.start_soon(_keep_renting, machine)
        await _call(machine.files.write, _RUNTIME, self._runtime)
        guest = ["-m", "frlm_worker.e2b.guest", str(cell_timeout_s), str(self._memory_bytes)]
        command = f'cd "$(mktemp -d)" && tar -xzf {_RUNTIME} && exec python3 {shlex.join(guest)}'
        with trio.move_on_after(SILENCE_S) as starting:
            process = await _call(
                lambda: machine.commands.run(
                    command, background=True, stdin=True, timeout=0, retain_output=False
                )
            )
        if starting.cancelled_caught:
            raise _Failed(f"its command did not start in {SILENCE_S:g} s")
        sandbox = _E2BSandbox(process)
        nursery.start_soon(sandbox.listen)
        await sandbox.next_line()
        return sandbox


async def _keep_renting(machine: e2b.Sandbox) -> None:
    while True:
        await trio.sleep(LEASE_S / 4)
        with suppress(_Failed):  # if the machine is gone, its output says so
            await _call(lambda: machine.set_timeout(LEASE_S, request_timeout=LEASE_S / 4))


async def _kill(machine: e2b.Sandbox) -> None:
    with trio.CancelScope(shield=True):
        try:
            await _call(lambda: machine.kill())
        except _Failed as error:
            log.warning("E2B will end %s within %d s: %s", machine.sandbox_id, LEASE_S, error)


class _E2BSandbox:
    kind = "e2b"
    passed_over = ""

    def __init__(self, process: "e2b.CommandHandle[Any]") -> None:
        self._process = process
        self._arrived, self._lines = trio.open_memory_channel[tuple[bytes, bytes]](0)
        self._sending = trio.StrictFIFOLock()
        self._last_words = ""  # of the guest, on its standard error
        self._ended: SandboxEnded | None = None

    async def send(self, frame: bytes) -> None:
        async with self._sending:
            if self._ended:
                raise self._ended
            try:
                check_size(len(frame), "to")
                data = line(FRAME, frame)
                for at in range(0, len(data), _INPUT_BYTES):
                    await _call(self._process.send_stdin, data[at : at + _INPUT_BYTES])
            except SandboxEnded as error:
                raise self._end(error) from None
            except _Failed as error:  # some of it may have arrived, so it cannot be sent again
                raise self._end(_lost(str(error))) from None
            except trio.Cancelled:
                self._end(_lost("a message to it was cut short"))
                raise

    async def receive(self) -> bytes:
        while (frame := await self.next_line()) is None:
            pass
        return frame

    async def next_line(self) -> bytes | None:
        """Its frame, if it is one."""
        try:
            with trio.fail_after(SILENCE_S):
                kind, payload = await self._lines.receive()
        except trio.TooSlowError:
            raise self._end(_lost(f"it said nothing for {SILENCE_S:g} s")) from None
        except trio.EndOfChannel:
            raise self._end(_lost(self._last_words or "its guest ended")) from None
        if kind in (FRAME, ALIVE):
            return payload if kind == FRAME else None
        cause = printable(payload.decode(errors="replace"), _MAX_CAUSE_CHARS)
        raise self._end(SandboxEnded(cause) if kind in (ENDED, REFUSED) else _lost("it is garbled"))

    async def listen(self) -> None:
        try:
            await _call(self._read_output)
        except _Failed as error:
            self._end(_lost(str(error)))
        finally:
            self._arrived.close()

    def _read_output(self) -> None:
        lines = Lines()
        with suppress(trio.Cancelled):
            for stdout, stderr, _ in self._process:
                if stderr and stderr.strip():
                    last = stderr.strip().rpartition("\n")[2]
                    self._last_words = printable(last, _MAX_CAUSE_CHARS)
                for each in lines.feed((stdout or "").encode()):
                    trio.from_thread.run(self._arrived.send, each)

    def _end(self, cause: SandboxEnded) -> SandboxEnded:
        """The first cause stands."""
        self._ended = self._ended or cause
        self._arrived.close()
        return self._ended


def _lost(why: str) -> SandboxLost:
    return SandboxLost(f"The E2B sandbox was lost: {why}")
