"""Files that hold a secret: written once, whole, and for their owner's eyes only."""

from collections.abc import Callable
from pathlib import Path

from frlm_protocol.atomic import write_private
from frlm_protocol.errors import StorageError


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
