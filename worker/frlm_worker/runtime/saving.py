"""Files for the user: those that a program saves, and those that a root's cells just write."""

import csv
import io
import os
import sys
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from frlm_protocol.contexts import Gap
from frlm_protocol.csv_cells import as_text
from frlm_protocol.sessions import MAX_FILE_BYTES, Save
from frlm_worker.runtime.session import current
from frlm_worker.runtime.values import checked_text, encodable, json_text


def save(name: str, data: object) -> None:
    """Adds a file to the run's results, in place of any that has that name.

    `data` is text, bytes, a matplotlib figure, a DataFrame or any value that has a JSON form.
    Raises ValueError for a name that is not a relative path, and past a limit.
    """
    session, name = current(), checked_text("the name", name)
    if not session.opened.may_emit:
        raise ValueError("a child run cannot save; give the data to its parent with FINAL")
    content = _as_bytes(data, PurePath(name).suffix.lower().removeprefix("."))
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"{name} is over the limit of {MAX_FILE_BYTES:,} bytes; save less")
    if not session.is_rebuilding:
        session.channel.look_up(Save(name, content))
        session.saved.add(name)


def _as_bytes(data: Any, kind: str) -> bytes:
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    if isinstance(data, io.BytesIO | io.StringIO):
        return _as_bytes(data.getvalue(), kind)
    if isinstance(data, str):
        return encodable(data).encode()
    buffer, pandas = io.BytesIO(), sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame | pandas.Series) and kind != "json":
        has_labels = any(data.index.names) or not pandas.api.types.is_integer_dtype(data.index)
        if kind not in ("csv", "tsv"):
            raise ValueError("save a DataFrame as .csv, .tsv or .json")
        return _without_formulas(data.to_csv(index=has_labels, lineterminator="\r\n"), kind)
    if hasattr(data, "savefig"):
        data.savefig(buffer, format=kind or "png")
    else:
        return json_text(data).encode()
    return buffer.getvalue()


def _without_formulas(table: str, kind: str) -> bytes:
    csv.field_size_limit(MAX_FILE_BYTES)
    rows, safe = csv.reader(io.StringIO(table, newline="")), io.StringIO()
    writer = csv.writer(safe, delimiter="," if kind == "csv" else "\t", lineterminator="\n")
    writer.writerows(map(as_text, row) for row in rows)
    return encodable(safe.getvalue()).encode()


class WrittenFiles:
    """What a root has written in its folder. It takes that for a way to give the user a file."""

    def __init__(self) -> None:
        self._folder = Path.cwd()
        self._earlier: dict[Path, int] = {}

    def pass_over(self) -> None:
        """Those that are there now were the results of an earlier question."""
        self._earlier = self._list()

    def unsaved(self) -> dict[str, Path]:
        session = current()
        for value in list(session.namespace.values()):
            if isinstance(value, io.TextIOWrapper | io.BufferedWriter):
                with suppress(OSError, ValueError):
                    value.flush()
        new = [path for path, at in self._list().items() if self._earlier.get(path) != at]
        named = {encodable(str(path.relative_to(self._folder))): path for path in new}
        return {name: path for name, path in named.items() if name not in session.saved}

    def save(self, files: dict[str, Path]) -> None:
        for name, path in files.items():
            try:
                with path.open("rb") as file:
                    save(name, file.read(MAX_FILE_BYTES + 1))
                current().saved.discard(name)  # a later cell may write it again
            except (OSError, ValueError) as error:
                current().added_gaps.add(Gap(f"the file {name}", str(error)))

    def _list(self) -> dict[Path, int]:
        """Leaves out libraries' caches and temporary files."""
        found = {}
        for folder, folders, names in os.walk(self._folder):
            folders[:] = sorted(filter(_is_result, folders))
            for name in sorted(filter(_is_result, names)):
                with suppress(OSError):
                    found[Path(folder, name)] = Path(folder, name).stat().st_mtime_ns
        return found


def _is_result(name: str) -> bool:
    return not name.startswith((".", "tmp", "__pycache__"))
