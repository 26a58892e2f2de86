"""A path that a user names for frlm to write. Every `--out` goes through here.

It is never an input. A file that is there is replaced only if it is frlm's own unchanged output,
or with `--overwrite`; atomically; and by one command at a time.
"""

import fcntl
import hashlib
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import BinaryIO, Self

from frlm.outputs.records import Content, Records
from frlm_protocol.atomic import open_draft
from frlm_protocol.errors import StorageError, UsageError

PathLike = str | os.PathLike[str]

# It lies beside the file, so that it binds every FRLM_HOME. Readers of folders skip such names.
_LOCK_NAME = ".~lock.{}.frlm"


class Output:
    """Holds the path's lock until it is closed. Call `check` before any work is done for it."""

    def __init__(
        self, name: PathLike, home: Path, *, overwrite: bool = False, is_spare: bool = False
    ) -> None:
        """`is_spare`: frlm chose this name, so the file may replace only another such file."""
        self.name = os.fspath(name)
        self._records = Records(home)
        self._overwrite = overwrite
        self._is_spare = is_spare
        self._sha = hashlib.sha256()  # of what this object has written
        self._written: tuple[tuple[int, ...], Content] | None = None
        try:
            self.path = Path(os.path.realpath(self.name))
            with suppress(FileNotFoundError):
                if not stat.S_ISREG(self.path.stat().st_mode):
                    raise UsageError(f"--out {self.name} is not a regular file; name one that is")
                self.path.open("r+b").close()
            self._lock_path = self.path.with_name(_LOCK_NAME.format(self.path.name))
            self._lock = _lock(self._lock_path)
        except BlockingIOError:
            raise UsageError(
                f"another frlm command is writing {self.name}; wait for it, or name another file"
            ) from None
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", error)
            raise UsageError(f"cannot write --out {self.name}: {why}; name another file") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock, suppress(OSError):
            if os.path.samestat(os.fstat(self._lock.fileno()), self._lock_path.stat()):
                self._lock_path.unlink()

    def refuse_inputs(self, inputs: Iterable[PathLike]) -> None:
        for name in inputs if self.path.exists() else ():
            if _may_be(name, self.path):
                raise UsageError(
                    f"--out would overwrite the input {os.fspath(name)}; name another file, "
                    "or leave that one out with --exclude"
                )

    def check(self, inputs: Iterable[PathLike] = ()) -> None:
        """Raises UsageError if the file that is there must stay."""
        self.refuse_inputs(inputs)
        if not self.is_replaceable():
            raise UsageError(
                f"{self.name} exists, and frlm did not write it or it has changed since; "
                "name another file, or give --overwrite"
            )

    def own_content(self) -> Content | None:
        """What is known of the file, if it is frlm's own output and unchanged."""
        if self._written and self._is_as_written():
            return self._written[1]
        content = self._records.match(self.path)
        return content if content and (content.is_spare or not self._is_spare) else None

    def is_vacant(self) -> bool:
        """Whether there is no file, or only the one that this object wrote."""
        return self._is_as_written() or not self.path.exists()

    def is_replaceable(self) -> bool:
        return self._overwrite or self.is_vacant() or self.own_content() is not None

    @contextmanager
    def replacing(self, good_rows: int = 0) -> Iterator[BinaryIO]:
        """What is written in the block becomes the file, unless the block raises."""
        with open_draft(self.path.parent) as draft:
            with suppress(FileNotFoundError):
                shutil.copymode(self.path, draft.path)
            yield draft.file
            draft.file.seek(0)
            sha = hashlib.file_digest(draft.file, hashlib.sha256)
            content = Content(draft.file.tell(), sha.hexdigest(), good_rows, self._is_spare)
            old = self.own_content()
            if not (old or self.is_replaceable()):
                raise StorageError("something else has changed it meanwhile")
            self._records.expect(self.path, content, old)
            draft.publish(self.path)
            self._sha, self._written = sha, (_version(os.fstat(draft.file.fileno())), content)

    def append(self, data: bytes) -> bool:
        """Adds to what this object wrote. False if that has since been moved or changed."""
        try:
            file = self.path.open("r+b")
        except FileNotFoundError:
            return False
        with file:
            if not self._written or _version(os.fstat(file.fileno())) != self._written[0]:
                return False
            self._sha.update(data)
            old = self._written[1]
            content = Content(old.size_bytes + len(data), self._sha.hexdigest(), 0, self._is_spare)
            self._records.expect(self.path, content, old)
            file.seek(old.size_bytes)
            file.write(data)
            file.flush()
            self._written = _version(os.fstat(file.fileno())), content
        return True

    def remove(self) -> None:
        """Removes the file, but only if frlm wrote it and it is unchanged."""
        if self.own_content():
            self.path.unlink(missing_ok=True)
            self._records.forget(self.path)

    def _is_as_written(self) -> bool:
        with suppress(FileNotFoundError):
            return self._written is not None and self._written[0] == _version(self.path.stat())
        return False


@contextmanager
def write_whole(
    name: PathLike, home: Path, inputs: Iterable[PathLike] = (), *, overwrite: bool
) -> Iterator[BinaryIO]:
    """Opens an output file that is written in one go."""
    with Output(name, home, overwrite=overwrite) as output:
        output.check(inputs)
        try:
            with output.replacing() as file:
                yield file
        except OSError as error:
            raise UsageError(
                f"cannot write {output.name}: {error.strerror}; give another --out"
            ) from None


def is_lock(path: Path) -> bool:
    return path.match(_LOCK_NAME.format("*"))


def _lock(path: Path) -> BinaryIO:
    """The kernel lets go when the process ends, so a file that a crash leaves holds nobody up."""
    while True:
        file = open(path, "ab", opener=_no_link)  # noqa: SIM115
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may have removed it since it was opened.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    return file
        except OSError:
            file.close()
            raise
        file.close()


def _no_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o666)


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _may_be(name: PathLike, path: Path) -> bool:
    """Whether the input is this file, or lies in it, as `logs.zip/1.log` does."""
    try:
        return path.samefile("/dev/stdin" if name == "-" else name)
    except NotADirectoryError:
        return _may_be(PurePath(name).parent, path)
    except FileNotFoundError:
        # A run keeps its inputs' names as they were typed, perhaps in another folder.
        parts = tuple(part for part in PurePath(name).parts if part != "..")
        return any(path.parts[-count:] == parts[:count] for count in range(1, len(parts) + 1))
    except (OSError, ValueError):
        return False
