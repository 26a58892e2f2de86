"""`--out`: keeps a run's output apart from its inputs, and fetches its rows as they come."""

import json
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio
from msgspec.structs import replace

from frlm.client.events import Event, Notice, OnEvent, RowsElsewhere
from frlm.client.inputs import PathLike
from frlm.client.orders import Line, exchange, open_line
from frlm.home import Home
from frlm.nodes.access import Access
from frlm.outputs.output import Output, is_lock
from frlm.result import PLACE_AND_QUOTE
from frlm.tables.outfile import OutFile
from frlm_protocol import control
from frlm_protocol.contexts import Manifest, Skip
from frlm_protocol.errors import FrlmError, PeerError, StorageError, UsageError
from frlm_protocol.plurals import plural
from frlm_protocol.runs import RunResult
from frlm_protocol.tasks import background
from frlm_traces.catalog import Catalog
from frlm_traces.emitted import Emitted
from frlm_traces.store import Store

T = TypeVar("T")

_POLL_S = 0.1
_LONGEST_POLL_S = 2.0  # while no row comes
_RETRY_S = 0.5
_LAST_ROWS_WAIT_S = 3
_NO_RESULT = "no result for "  # how the gap of a failed sub-query begins


@contextmanager
def out_file(
    name: PathLike | None, home: Home, inputs: Sequence[PathLike], *, overwrite: bool | None
) -> Iterator[OutFile | None]:
    """Locks the file for the block, or raises UsageError if it must not be written."""
    if name is None:
        yield None
        return
    with OutFile(name, home.path, overwrite=bool(overwrite)) as file:
        file.check(inputs)
        file.sources = [os.fspath(each) for each in inputs]
        yield file


def without_output(file: OutFile | None, manifest: Manifest) -> Manifest:
    """Leaves out what earlier runs with this `--out` left in an input folder.

    Raises UsageError if the file is an input all the same.
    """
    if file is None:
        return manifest
    own = [output.path for output in file.own_outputs()]
    names = dict.fromkeys(name for name in manifest.files() if own and _is_one_of(name, own))

    def is_kept(name: str) -> bool:
        # A sheet is named `book.xlsx#Sheet`.
        return name not in names and name.rpartition("#")[0] not in names

    skips = [skip for skip in manifest.skips if not is_lock(Path(skip.what))]
    if names and not any(is_kept(each.path or each.name) for each in manifest.documents):
        file.check(names)  # nothing else is there, so it was meant to be read
    manifest = replace(
        manifest,
        documents=tuple(each for each in manifest.documents if is_kept(each.path or each.name)),
        gaps=tuple(gap for gap in manifest.gaps if is_kept(gap.what)),
        skips=(*skips, *(Skip(name, "an earlier run's --out") for name in names)),
    )
    file.sources = manifest.files()
    file.check(file.sources)
    return manifest


def _is_one_of(name: str, paths: Sequence[Path]) -> bool:
    with suppress(OSError, ValueError):
        return any(path.samefile(name) for path in paths)
    return False


class Copier:
    def __init__(self, access: Access, run: str, out: OutFile, on_event: OnEvent) -> None:
        self._access = access
        self._run = run
        self._out = out
        self._on_event = on_event
        self._after = 0
        self._progress = control.Progress(run)
        self._pointed_to = out.output
        self._problem: Exception | None = None  # with the file; the run goes on without it

    async def beside(self, follow: Callable[[OnEvent], Awaitable[RunResult]]) -> RunResult:
        """Writes the file while `follow` waits for the run."""
        try:
            async with background() as nursery:
                nursery.start_soon(self._keep_copying)
                result = await follow(self._hear)
            await self._copy_rest()
        except BaseException:
            with trio.move_on_after(_LAST_ROWS_WAIT_S, shield=True), suppress(FrlmError):
                if not await self._write(self._copy_from_home):
                    await self._copy_rest()
            with trio.CancelScope(shield=True):
                await self._finish("was not followed to its end", failed=True, at_once=True)
            raise
        if result.status == "failed":
            await self._finish("failed", failed=True)
        else:
            if not self._out.rows:
                await self._put_answer(json.loads(result.answer))
            missing = _missing(result, self._progress)
            await self._finish("lacks results" if missing is not None else "", missing=missing)
        if self._problem:
            raise StorageError(
                f"cannot write {self._out.name}: {self._problem}. The rows are kept, and "
                f"`frlm attach {self._run} --out FILE` writes them."
            )
        return result

    def _hear(self, event: Event) -> None:
        if isinstance(event, control.Progress):
            self._progress = event
        self._on_event(event)

    async def _put_answer(self, answer: object) -> None:
        """The table of a program that emitted nothing."""
        match answer:
            case {"count": 0, "unverified": int(), "matches": []}:  # from `extract`
                self._out.name_columns(PLACE_AND_QUOTE)
            case None | {"rows": 0, "empty": 0} | {"rows": int(), "kept": 0, "first": []}:
                pass  # the last two from the built-in programs that give rows
            case {"documents": 0, "records": []}:  # from `fields`
                pass
            case _:
                values = answer if isinstance(answer, list) else [answer]
                rows = [each if isinstance(each, dict) else {"answer": each} for each in values]
                lines = [json.dumps(row, ensure_ascii=False).encode() for row in rows]
                await self._write(partial(self._out.put, 0, lines))

    async def _finish(
        self, flaw: str, *, failed: bool = False, missing: int | None = None, at_once: bool = False
    ) -> None:
        """`flaw` says what is wrong with the run, if anything."""
        out = self._out
        if failed and not out.rows:
            return
        target = await self._write(partial(out.finish, failed=failed, missing=missing))
        if target is None:
            return
        if out.untyped:
            text = f"Cells from {out.untyped[0]} are written as text, as it cannot be opened here"
            self._on_event(Notice(text, at_once))
        rows = plural(out.rows, "row")
        if target is out.output:
            self._on_event(Notice(f"Wrote {rows}{' so far' * failed} to {out.name}", at_once))
        elif flaw:
            text = f"Kept {out.name} as it was, since the run {flaw}. Wrote {rows} to {target.name}"
            self._on_event(RowsElsewhere(text, at_once))
        else:
            raise StorageError(
                f"{out.name} was changed during run {self._run}, so it is kept. "
                f"Wrote {rows} to {target.name}"
            )

    async def _keep_copying(self) -> None:
        while True:
            with suppress(PeerError, StorageError):
                async with open_line(self._access) as line:
                    pause_s = _POLL_S
                    while True:
                        await trio.sleep(pause_s)
                        before = self._after
                        with suppress(UsageError):  # the run has yet to start
                            await self._copy(line)
                        self._point_to(self._out.live)
                        is_quiet = self._after == before
                        pause_s = min(1.2 * pause_s, _LONGEST_POLL_S) if is_quiet else _POLL_S
            await trio.sleep(_RETRY_S)

    def _point_to(self, live: Output | None) -> None:
        if live and live is not self._pointed_to:
            self._pointed_to = live
            self._on_event(
                Notice(
                    f"Until the run ends, its rows are in {live.name}. After a crash, "
                    f"`frlm resume {self._run} --out {self._out.name}` writes the table.",
                    at_once=True,
                )
            )

    async def _copy_rest(self) -> None:
        async with open_line(self._access) as line:
            await self._copy(line)

    def _copy_from_home(self) -> bool:
        """A conductor in this process stops with its caller. False if the run is not kept here."""
        with Store(self._out.home) as store:
            try:
                emitted = Emitted(store, Catalog(store).find(self._run).number)
            except UsageError:
                return False
            while (page := emitted.page(self._after))[0] != self._after:
                self._after, first, lines = page
                self._out.put(first, lines)
        return True

    async def _copy(self, line: Line) -> None:
        while not self._problem:
            found = await exchange(line, control.GetRows(self._run, self._after), control.Rows)
            if found.after == self._after:
                return
            await self._write(partial(self._out.put, found.first, found.lines))
            self._after = found.after

    async def _write(self, act: Callable[[], T]) -> T | None:
        try:
            if not self._problem:
                return await trio.to_thread.run_sync(act)
        except (OSError, StorageError) as error:
            self._problem = error
        return None


def _missing(result: RunResult, progress: control.Progress) -> int | None:
    """How many sub-queries are without a result. None if the run has all that it wanted."""
    count = sum(gap.count for gap in result.gaps if gap.what.startswith(_NO_RESULT))
    if progress.failed == progress.done:  # a program that catches every error leaves no gap
        count = max(count, progress.failed)
    return count if count or result.stopped_by else None
