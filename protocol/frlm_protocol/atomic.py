"""Writes a file so that a reader, or a crash, finds the old content or the new, never a part."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedRandom
from pathlib import Path
from typing import NamedTuple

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
