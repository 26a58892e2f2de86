"""Runs in E2B's machine, and joins its standard streams to an ordinary process sandbox.

So a program meets the same runtime, limits and refusals as it does anywhere else.
"""

import os
import sys
from contextlib import suppress

import trio

from frlm_protocol.errors import SandboxError
from frlm_protocol.tasks import background
from frlm_worker.e2b.lines import ALIVE, ENDED, FRAME, HEARTBEAT_S, REFUSED, Lines, line
from frlm_worker.sandbox.process import open_sandboxes
from frlm_worker.sandbox.sandbox import Sandbox, SandboxEnded


class _Guest:
    def __init__(self) -> None:
        self._stdin, self._stdout = (trio.lowlevel.FdStream(os.dup(each)) for each in (0, 1))
        self._saying = trio.StrictFIFOLock()

    async def serve(self, cell_timeout_s: float, memory_bytes: int) -> None:
        try:
            async with (
                open_sandboxes(memory_bytes=memory_bytes) as sandboxes,
                sandboxes.start((), cell_timeout_s) as sandbox,
                background() as nursery,
            ):
                await self._say(ALIVE)
                nursery.start_soon(self._feed, sandbox)
                nursery.start_soon(self._beat)
                while True:
                    await self._say(FRAME, await sandbox.receive())
        except SandboxError as error:
            await self._say(REFUSED, str(error).encode())
        except SandboxEnded as ended:
            await self._say(ENDED, str(ended).encode())
        await trio.sleep_forever()  # so that input which is on its way does not hide the cause

    async def _feed(self, sandbox: Sandbox) -> None:
        lines = Lines()
        with suppress(SandboxEnded):
            async for data in self._stdin:
                for _, frame in lines.feed(bytes(data)):
                    await sandbox.send(frame)

    async def _beat(self) -> None:
        while True:
            await trio.sleep(HEARTBEAT_S)
            await self._say(ALIVE)

    async def _say(self, kind: bytes, payload: bytes = b"") -> None:
        async with self._saying:
            await self._stdout.send_all(line(kind, payload))


if __name__ == "__main__":
    trio.run(_Guest().serve, float(sys.argv[1]), int(sys.argv[2]))
