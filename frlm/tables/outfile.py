"""A run's table on its way to the file that `--out` names.

Rows go to that file as they come only while no earlier one is at stake. Otherwise they go to a
spare file beside it, and how the run ends decides whether they take its place.
"""

import json
import os
import tempfile
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Self

from frlm.outputs.output import Output, PathLike
from frlm.tables import formats
from frlm_protocol.errors import StorageError, UsageError

EXTENSIONS = (".csv", ".jsonl", ".ndjson", ".xlsx")
MAX_SPARE_NAMES = 100
_PIECE_BYTES = 2**20
_SMALL_BYTES = 2**16


class OutFile:
    """Rows are also kept in a spool, from which a file can be made again at any time."""

    def __init__(self, name: PathLike, home: Path, *, overwrite: bool = False) -> None:
        """Raises UsageError if the file could not be written. Call `check` before the run."""
        self.name = os.fspath(name)
        self._kind = Path(self.name).suffix.lower()
        if self._kind not in EXTENSIONS:
            raise UsageError(f"--out {self.name} must end in one of {', '.join(EXTENSIONS)}")
        self.home = home
        self._held = ExitStack()
        self.output = self._held.enter_context(Output(name, home, overwrite=overwrite))
        self._spares: dict[str, Output] = {}  # by extension
        self._inputs: list[PathLike] = []
        self.sources: Sequence[str] = ()  # the run's files, whose workbooks give cells their types
        self.untyped: Sequence[str] = ()  # those that could not be read for that
        self._spool: BinaryIO | None = None
        self._offsets = array("Q", [0])  # where each row starts in the spool, and the last ends
        self._columns: dict[str, int] = {}  # each with the first row that has it
        self.live: Output | None = None  # where rows go as they come
        # A workbook can only be written whole.
        self._live_kind = ".jsonl" if self._kind == ".xlsx" else self._kind
        self._header_width = self._rewritten_bytes = self._appended_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # a write that failed has been reported
            self._held.close()

    @property
    def rows(self) -> int:
        return len(self._offsets) - 1

    def check(self, inputs: Iterable[PathLike]) -> None:
        """Raises UsageError if the file that is there must stay."""
        self._inputs += inputs
        self.output.check(self._inputs)

    def own_outputs(self) -> list[Output]:
        """The files that earlier runs with this `--out` left, and that nobody has changed."""
        spares = map(self._spare, {self._kind, self._live_kind})
        return [each for each in (self.output, *spares) if each.own_content()]

    def put(self, first: int, lines: Sequence[bytes]) -> None:
        """These JSON objects take the place of all rows from number `first` on."""
        only_adds = first == self.rows
        self._keep(first, lines)
        if len(self._columns) > formats.MAX_COLUMNS and self._kind in (".csv", ".xlsx"):
            raise StorageError(f"the rows have over {formats.MAX_COLUMNS:,} columns; use .jsonl")
        if self.live and only_adds and not self._header_is_due():
            data = self._encoded(self._live_kind, lines)
            if self.live.append(data):
                self._appended_bytes += len(data)
                return
        in_place = self._kind == self._live_kind and self.output.is_vacant()
        self.live = self.output if in_place else self._spare(self._live_kind)
        self._rewritten_bytes, self._appended_bytes = self._write(self.live, self._live_kind), 0
        self._header_width = len(self._columns)

    def name_columns(self, columns: Sequence[str]) -> None:
        """For a table with no rows."""
        self._columns = dict.fromkeys(columns, 0)

    def finish(self, *, failed: bool = False, missing: int | None = None) -> Output:
        """Writes the whole table, and gives the file that has it.

        `missing` counts the results that a run lacks, and is None if it lacks none. Such a run's
        table replaces only one that is known to be no better. A failed run's replaces none.
        """
        good_rows = 0 if failed else max(0, self.rows - (missing or 0))
        if self.output.is_vacant():
            replaces = True
        elif failed:
            replaces = False
        elif missing is None:
            replaces = self.output.is_replaceable()
        else:
            earlier = self.output.own_content()
            replaces = earlier is not None and good_rows >= max(1, earlier.good_rows)
        target = self.output if replaces else self._spare(self._kind)
        self._write(target, self._kind, good_rows)
        for spare in self._spares.values():
            if spare is not target:
                spare.remove()
        return target

    def _header_is_due(self) -> bool:
        """A large file gets its new headings each time that it doubles, which keeps this linear."""
        if self._live_kind != ".csv" or len(self._columns) == self._header_width:
            return False
        size_bytes = self._rewritten_bytes + self._appended_bytes
        return size_bytes < _SMALL_BYTES or size_bytes >= 2 * self._rewritten_bytes

    def _spare(self, kind: str) -> Output:
        """`a.partial.csv` for `a.csv`, or the next such name that puts no other file at stake."""
        held = self._spares.get(kind)
        with suppress(UsageError):
            if held:
                held.check(self._inputs)
                return held
        stem = self.name[: -len(kind)] if kind == self._kind else self.name
        for number in range(1, MAX_SPARE_NAMES + 1):
            name = f"{stem}.partial{f'-{number}' if number > 1 else ''}{kind}"
            with suppress(UsageError), ExitStack() as trial:
                spare = trial.enter_context(Output(name, self.home, is_spare=True))
                spare.check(self._inputs)
                self._held.push(trial.pop_all())
                self._spares[kind] = spare
                return spare
        raise StorageError(
            f"cannot make {stem}.partial{kind} or a file like it; give another --out"
        )

    def _write(self, target: Output, kind: str, good_rows: int = 0) -> int:
        with target.replacing(good_rows) as file:
            if kind == ".xlsx":
                from frlm.tables.originals import Originals  # which loads the readers

                originals = Originals(self.sources if self.rows else ())
                self.untyped = originals.unread
                lines = chain.from_iterable(self._pieces())
                formats.write_xlsx(file, list(self._columns), lines, originals)
            else:
                file.write(formats.csv_header(list(self._columns)) if kind == ".csv" else b"")
                file.writelines(self._encoded(kind, lines) for lines in self._pieces())
            return file.tell()

    def _keep(self, first: int, lines: Sequence[bytes]) -> None:
        if self._spool is None:
            spool = tempfile.TemporaryFile(dir=self.output.path.parent)  # noqa: SIM115
            self._spool = self._held.enter_context(spool)
        if first < self.rows:
            del self._offsets[first + 1 :]
            self._columns = {name: row for name, row in self._columns.items() if row < first}
        self._spool.seek(self._offsets[first])
        self._spool.truncate()
        for number, line in enumerate(lines, first):
            self._offsets.append(self._offsets[-1] + self._spool.write(line + b"\n"))
            for name in json.loads(line):
                self._columns.setdefault(name, number)

    def _pieces(self) -> Iterator[list[bytes]]:
        if self._spool:
            self._spool.seek(0)
            while lines := self._spool.readlines(_PIECE_BYTES):
                yield [line.removesuffix(b"\n") for line in lines]

    def _encoded(self, kind: str, lines: Sequence[bytes]) -> bytes:
        if kind == ".csv":
            return formats.csv_rows(list(self._columns), lines)
        return b"".join(line + b"\n" for line in lines)
