"""Files that hold a secret: written once, whole, and for their owner's eyes only."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from frlm_protocol.atomic import write_private
from frlm_protocol.errors import StorageError


def create_private(path: Path) -> None:
    """Makes an empty file that only its owner can read, unless the file is there already.

    SQLite gives a database's logs the database's mode. Closing a file drops the process's SQLite
    locks on it, so one that exists is not opened, and no thread may connect until this returns.
    """
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)


def read_or_create(path: Path, create: Callable[[], bytes]) -> bytes:
    """The file's content. Processes that race to create it all get the winner's."""
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(path, create(), replace=False)  # another's may be in use by now
        return path.read_bytes()
    except OSError as error:
        raise StorageError(
            f"cannot keep a key in {path}: {error.strerror}; fix that, or set FRLM_HOME"
        ) from error
