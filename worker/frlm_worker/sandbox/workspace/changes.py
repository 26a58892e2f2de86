"""What a command did to the files, in a form that does the same to another copy."""

import io
import os
import shutil
import stat
import tarfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec import msgpack

from frlm_protocol.workspaces import MAX_CHANGES_BYTES
from frlm_worker.sandbox.workspace.namespaces import COPY, HOME

Listing = dict[str, tuple[int, ...]]  # by path, figures that differ once the file has changed

_MAX_SHRINKING = 8  # more than this many times the limit is not worth compressing


def listing() -> Listing:
    found: Listing = {}
    unread, device = [COPY, HOME], Path("/").stat().st_dev
    while unread:
        with suppress(OSError), os.scandir(unread.pop()) as entries:
            for entry in entries:
                it = entry.stat(follow_symlinks=False)
                if it.st_dev != device:
                    continue  # frlm's Python may be mounted under /tmp
                if stat.S_ISDIR(it.st_mode):
                    found[entry.path] = 0, it.st_mode
                    unread.append(entry.path)
                elif not stat.S_ISSOCK(it.st_mode):
                    found[entry.path] = it.st_size, it.st_mode, it.st_ino, it.st_ctime_ns
    return found


def between(before: Listing, after: Listing) -> bytes | None:
    """None if they are too large, or cannot be read."""
    if before == after:
        return b""
    new = sorted(path for path, figures in after.items() if before.get(path) != figures)
    if sum(after[path][0] for path in new) > _MAX_SHRINKING * MAX_CHANGES_BYTES:
        return None
    gone = [
        os.fsencode(path)
        for path, old in before.items()
        if (now := after.get(path)) != old
        and not (now and stat.S_ISDIR(now[1]) and stat.S_ISDIR(old[1]))
    ]
    try:
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", compresslevel=1) as tar:
            for path in new:
                if stat.S_ISDIR(after[path][1]):
                    os.scandir(path).close()  # one that cannot be listed may hide any change
                tar.add(path, recursive=False)
    except OSError:
        return None
    changes = msgpack.encode((gone, packed.getvalue()))
    return changes if len(changes) <= MAX_CHANGES_BYTES else None


def apply(changes: bytes) -> None:
    gone, packed = msgpack.decode(changes, type=tuple[list[bytes], bytes])
    for path in (Path(os.fsdecode(each)) for each in sorted(gone, reverse=True)):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    unpack(io.BytesIO(packed), "/")


def unpack(archive: IO[bytes], folder: str) -> None:
    with tarfile.open(fileobj=archive) as tar:
        # An archive can reach nothing here that a command cannot.
        tar.extraction_filter = lambda member, _: member
        tar.extractall(folder)
