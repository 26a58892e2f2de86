"""Runs cells in a real sandbox, with the frames that a conductor would send."""

from contextlib import asynccontextmanager
from textwrap import dedent

from msgspec import msgpack

from frlm_protocol.sessions import CellDone, Exec, FromSandbox, Open


class Session:
    def __init__(self, sandbox):
        self.sandbox = sandbox

    async def begin(self, code):
        await self.sandbox.send(msgpack.encode(Exec(dedent(code), "<cell>", 10_000)))

    async def run(self, code):
        await self.begin(code)
        done = msgpack.decode(await self.sandbox.receive(), type=FromSandbox)
        assert isinstance(done, CellDone)
        return done

    async def output(self, code):
        done = await self.run(code)
        assert done.error is None, done.error
        return done.output.strip()


@asynccontextmanager
async def open_session(sandboxes, readable=(), cell_timeout_s=300.0):
    async with sandboxes.start([str(path) for path in readable], cell_timeout_s) as sandbox:
        await sandbox.send(msgpack.encode(Open("", (), 0, cell_timeout_s, may_recurse=False)))
        yield Session(sandbox)
