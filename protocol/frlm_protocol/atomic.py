"""Writes a file so that a reader, or a crash, finds the old content or the new, never a part."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedRandom
from pathlib import Path
from typing import NamedTuple

from frlm_protocol.errors import StorageError

PRIVATE = 0o600


class Draft(NamedTuple):
    """A file under a temporary name."""

    path: Path
    file: BufferedRandom

    def publish(self, target: Path, *, replace: bool = True, durable: bool = True) -> None:
        """Gives the file its real name.

        Without `replace`, a file that has the name stays. With `durable`, the content is on the
        disk first.
        """
        self.file.flush()
        if durable:
            os.fsync(self.file.fileno())
        if replace:
            self.path.replace(target)
        else:
            with suppress(FileExistsError):
                os.link(self.path, target)


@contextmanager
def open_draft(folder: Path, mode: int = 0o666) -> Iterator[Draft]:
    """Unless it is published within the block, it is removed. The umask narrows `mode`."""
    path = folder / f".frlm-{os.urandom(6).hex()}"
    try:
        with open(path, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield Draft(path, file)
    finally:
        path.unlink(missing_ok=True)


def write_private(path: Path, data: bytes, *, replace: bool = True, durable: bool = True) -> None:
    """Writes a file that only its owner can read. See `Draft.publish`."""
    with open_draft(path.parent, PRIVATE) as draft:
        draft.file.write(data)
        draft.publish(path, replace=replace, durable=durable)


def create_private(path: Path) -> None:
    """Makes an empty file that only its owner can read, unless the file is there already.

    SQLite gives a database's logs the database's mode. Closing a file drops the process's SQLite
    locks on it, so one that exists is not opened, and no thread may connect until this returns.
    """
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)


def read_or_create(path: Path, create: Callable[[], bytes]) -> bytes:
    """A key file's content. Processes that race to create it all get the winner's."""
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(path, create(), replace=False)  # another's may be in use by now
        return path.read_bytes()
    except OSError as error:
        raise StorageError(
            f"cannot keep a key in {path}: {error.strerror}; fix that, or set FRLM_HOME"
        ) from error


@contextmanager
def locked_folder(folder: Path, mode: int) -> Iterator[None]:
    """Holds `flock` on the folder itself. `mode` is that function's."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)
