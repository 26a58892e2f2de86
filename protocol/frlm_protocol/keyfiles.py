"""Files that hold a secret: written once, whole, and for their owner's eyes only."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from frlm_protocol.errors import StorageError


def read_or_create(path: Path, create: Callable[[], bytes]) -> bytes:
    """The file's content. Processes that race to create it all get the winner's."""
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent) as draft:  # mode 0600
                draft.write(create())
                draft.flush()
                os.fsync(draft.fileno())
                # Unlike a rename, a link never replaces a key that is already in use.
                with suppress(FileExistsError):
                    os.link(draft.name, path)
        return path.read_bytes()
    except OSError as error:
        raise StorageError(
            f"cannot keep a key in {path}: {error.strerror}; fix that, or set FRLM_HOME"
        ) from error
