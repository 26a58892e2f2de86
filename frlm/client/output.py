"""`--out`: fetches a run's rows from its journal as they come, over a link of their own."""

import json
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing, suppress

import trio

from frlm.client.events import Notice, OnEvent
from frlm.client.inputs import PathLike
from frlm.client.orders import Line, exchange, open_line
from frlm.nodes.access import Access
from frlm.tables.outfile import OutFile
from frlm_protocol import control
from frlm_protocol.errors import FrlmError, PeerError, StorageError, UsageError
from frlm_protocol.runs import RunResult
from frlm_protocol.tasks import background

_POLL_S = 0.1
_RETRY_S = 0.5
_LAST_ROWS_WAIT_S = 3


def out_file(name: PathLike | None, inputs: Iterable[PathLike]) -> OutFile | None:
    if name is None:
        return None
    file = OutFile(name)
    file.refuse_inputs(inputs)
    return file


class Copier:
    def __init__(self, access: Access, run: str, out: OutFile, on_event: OnEvent) -> None:
        self._access = access
        self._run = run
        self._out = out
        self._on_event = on_event
        self._after = 0
        self._pointed = False
        self._problem: Exception | None = None  # with the file; the run goes on without it

    async def beside(self, follow: Callable[[], Awaitable[RunResult]]) -> RunResult:
        """Writes the file while `follow` waits for the run."""
        with closing(self._out):
            try:
                async with background() as nursery:
                    nursery.start_soon(self._keep_copying)
                    result = await follow()
            except BaseException:
                with trio.move_on_after(_LAST_ROWS_WAIT_S, shield=True), suppress(FrlmError):
                    await self._copy_rest()
                    await self._write(self._out.finish)
                raise
            await self._copy_rest()
            if not (self._out.rows or result.error):
                await self._write(self._out.put, 0, _rows_of(json.loads(result.answer)))
            await self._write(self._out.finish)
        if self._problem:
            raise StorageError(
                f"cannot write {self._out.name}: {self._problem}. The rows are kept, and "
                f"`frlm attach {self._run} --out FILE` writes them."
            )
        if self._out.begun:
            count = f"{self._out.rows:,} row{'s' * (self._out.rows != 1)}"
            self._on_event(Notice(f"Wrote {count} to {self._out.name}"))
        return result

    async def _keep_copying(self) -> None:
        while True:
            with suppress(PeerError, StorageError):
                async with open_line(self._access) as line:
                    while True:
                        await trio.sleep(_POLL_S)
                        with suppress(UsageError):  # the run has yet to start
                            await self._copy(line)
                        self._point_to_partial()
            await trio.sleep(_RETRY_S)

    def _point_to_partial(self) -> None:
        if self._out.partial and self._out.begun and not self._pointed:
            self._pointed = True
            self._on_event(
                Notice(
                    f"Until the run ends, its rows are in {self._out.partial}. After a crash, "
                    f"`frlm resume {self._run} --out {self._out.name}` writes the workbook.",
                    at_once=True,
                )
            )

    async def _copy_rest(self) -> None:
        async with open_line(self._access) as line:
            await self._copy(line)

    async def _copy(self, line: Line) -> None:
        while not self._problem:
            found = await exchange(line, control.GetRows(self._run, self._after), control.Rows)
            if found.after == self._after:
                return
            await self._write(self._out.put, found.first, found.lines)
            self._after = found.after

    async def _write(self, act: Callable[..., None], *arguments: object) -> None:
        try:
            if not self._problem:
                await trio.to_thread.run_sync(act, *arguments)
        except (OSError, StorageError) as error:
            self._problem = error


def _rows_of(answer: object) -> list[bytes]:
    """The table of a program that emitted nothing."""
    if answer is None:
        return []
    values = answer if isinstance(answer, list) else [answer]
    rows = [value if isinstance(value, dict) else {"answer": value} for value in values]
    return [json.dumps(row, ensure_ascii=False).encode() for row in rows]
