"""What frlm last wrote at each output's path, by which it knows its own unchanged files."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from frlm_protocol.atomic import write_private

VERSION = 1
MAX_RECORDS = 10_000


class Content(msgspec.Struct, frozen=True):
    size_bytes: int
    sha256: str
    good_rows: int = 0  # rows that are known to have their results
    is_spare: bool = False  # it holds rows that could not go to the file that the user named


class _Record(msgspec.Struct):
    version: int
    contents: list[Content]


class Records:
    """One small file for each path. A lost record only means that `--overwrite` is needed."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "outputs"

    def match(self, path: Path) -> Content | None:
        """The recorded content that the file has now, if any."""
        with suppress(OSError, msgspec.DecodeError):
            record = msgspec.json.decode(self._file(path).read_bytes(), type=_Record)
            size_bytes = path.stat().st_size
            alike = [each for each in record.contents if each.size_bytes == size_bytes]
            if alike and record.version == VERSION:
                with path.open("rb") as file:
                    sha256 = hashlib.file_digest(file, "sha256").hexdigest()
                return next((each for each in alike if each.sha256 == sha256), None)
        return None

    def expect(self, path: Path, new: Content, old: Content | None) -> None:
        """Called before a write, so that the file is known whichever side of it a crash falls."""
        record = _Record(VERSION, [new, old] if old else [new])
        with suppress(OSError):
            if not self._file(path).exists():
                self._make_room()
            write_private(self._file(path), msgspec.json.encode(record), durable=False)

    def remember(self, path: Path) -> None:
        """Records as frlm's own a small file that it has just written without `Output`."""
        data = path.read_bytes()
        self.expect(path, Content(len(data), hashlib.sha256(data).hexdigest()), None)

    def forget(self, path: Path) -> None:
        with suppress(OSError):
            self._file(path).unlink()

    def _file(self, path: Path) -> Path:
        return self._folder / hashlib.sha256(os.fsencode(path)).hexdigest()

    def _make_room(self) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        files = list(self._folder.iterdir())
        if (excess := len(files) + 1 - MAX_RECORDS) > 0:
            for file in sorted(files, key=lambda file: file.stat().st_mtime_ns)[:excess]:
                file.unlink(missing_ok=True)
