"""The file that `--out` names. It is left alone until there is something to write in its place."""

import json
import os
import shutil
import tempfile
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from frlm.tables import formats
from frlm_protocol.errors import StorageError, UsageError

EXTENSIONS = (".csv", ".jsonl", ".ndjson", ".xlsx")
_PIECE_BYTES = 2**20


class OutFile:
    """Rows are also kept in a spool, from which the file is made again when a column appears."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        """Raises UsageError if the file could not be written."""
        self.name = os.fspath(name)
        self._kind = Path(self.name).suffix.lower()
        if self._kind not in EXTENSIONS:
            raise UsageError(f"--out {self.name} must end in one of {', '.join(EXTENSIONS)}")
        self._path = Path(os.path.realpath(self.name))
        # A workbook can only be written whole, so its spool is a file that outlives a crash.
        self.partial = Path(f"{self._path}.partial.jsonl") if self._kind == ".xlsx" else None
        self._spool: BinaryIO | None = None
        self._offsets = array("Q", [0])  # where each row starts in the spool, and the last ends
        self._columns: dict[str, int] = {}  # each with the first row that has it
        try:
            tempfile.TemporaryFile(dir=self._path.parent).close()
            with suppress(FileNotFoundError):
                self._path.open("r+b").close()
        except OSError as error:
            raise UsageError(
                f"cannot write --out {self.name}: {error.strerror}; name another file"
            ) from None

    @property
    def rows(self) -> int:
        return len(self._offsets) - 1

    @property
    def begun(self) -> bool:
        return self._spool is not None

    def refuse_inputs(self, names: Iterable[str | os.PathLike[str]]) -> None:
        written = [path.stat() for path in (self._path, self.partial) if path and path.exists()]
        for name in names if written else ():
            with suppress(OSError, ValueError):
                if any(os.path.samestat(Path(name).stat(), each) for each in written):
                    raise UsageError(
                        f"--out would overwrite the input {os.fspath(name)}; name another file, "
                        "or leave that one out with --exclude"
                    )

    def put(self, first: int, lines: Sequence[bytes]) -> None:
        """These JSON objects take the place of all rows from number `first` on."""
        earlier = list(self._columns) if self.begun and first == self.rows else None
        self._keep(first, lines)
        columns = list(self._columns)
        if len(columns) > formats.MAX_COLUMNS and self._kind in (".csv", ".xlsx"):
            raise StorageError(f"the rows have over {formats.MAX_COLUMNS:,} columns; use .jsonl")
        if self.partial:
            return
        if earlier is None or (self._kind == ".csv" and earlier != columns):
            with self._replacement() as file:
                file.write(formats.csv_header(columns) if self._kind == ".csv" else b"")
                file.writelines(map(self._encoded, self._pieces()))
        else:
            with self._path.open("ab") as file:
                file.write(self._encoded(lines))

    def finish(self) -> None:
        if self.partial and self.begun:
            with self._replacement() as file:
                lines = (line for piece in self._pieces() for line in piece)
                formats.write_xlsx(file, list(self._columns), lines)
            self.partial.unlink(missing_ok=True)

    def close(self) -> None:
        if self._spool:
            with suppress(OSError):  # a write that failed has been reported
                self._spool.close()

    def _keep(self, first: int, lines: Sequence[bytes]) -> None:
        if self._spool is None:
            self._spool = (
                self.partial.open("w+b")
                if self.partial
                else tempfile.TemporaryFile(dir=self._path.parent)  # noqa: SIM115
            )
        del self._offsets[first + 1 :]
        self._columns = {name: row for name, row in self._columns.items() if row < first}
        self._spool.seek(self._offsets[first])
        self._spool.truncate()
        for number, line in enumerate(lines, first):
            self._offsets.append(self._offsets[-1] + self._spool.write(line + b"\n"))
            for name in json.loads(line):
                self._columns.setdefault(name, number)
        self._spool.flush()

    def _pieces(self) -> Iterator[list[bytes]]:
        assert self._spool
        self._spool.seek(0)
        while lines := self._spool.readlines(_PIECE_BYTES):
            yield [line.removesuffix(b"\n") for line in lines]

    def _encoded(self, lines: Sequence[bytes]) -> bytes:
        if self._kind == ".csv":
            return formats.csv_rows(list(self._columns), lines)
        return b"".join(line + b"\n" for line in lines)

    @contextmanager
    def _replacement(self) -> Iterator[BinaryIO]:
        """A crash leaves the old file or the new one, never a part of the new."""
        new = self._path.with_name(f".frlm-{os.urandom(6).hex()}")
        try:
            with new.open("xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(self._path, new)
                yield file
            new.replace(self._path)
        finally:
            new.unlink(missing_ok=True)
