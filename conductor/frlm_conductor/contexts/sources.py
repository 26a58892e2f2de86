"""Lists the files that a user's paths stand for, wherever they lie, without reading them."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from frlm_conductor.contexts import buckets
from frlm_conductor.contexts.folders import Filters, Skip, name_of, walk
from frlm_protocol.contexts import Gap, version_of
from frlm_protocol.errors import UsageError


class File(NamedTuple):
    name: str
    location: str | None  # a real path or a URL; None for standard input
    size_bytes: int
    version: str
    open: Callable[[], BinaryIO]


class Root(NamedTuple):
    """One of the user's paths."""

    name: str
    is_folder: bool
    entries: Iterator[File | Skip | Gap]


def root_of(path: str, filters: Filters) -> Root:
    if path == "-":
        return Root("stdin", False, iter([File("stdin", None, 0, "", _open_stdin)]))
    if buckets.is_url(path):
        return Root(path, True, _in_bucket(path, filters))
    root = Path(path)
    if _is_folder(path):
        return Root(name_of(root), True, _in_folder(root, filters))
    why = filters.why_not(str(root), Path())
    entry = Skip(name_of(root), why) if why else _local(root, root.resolve())
    return Root(name_of(root), False, iter([entry]))


def _is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.stat(path).st_mode)  # noqa: PTH116 (Path("") would be ".")
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise UsageError(f"cannot read {path[:200]!r}: {why}. Check the path.") from None


def _in_folder(root: Path, filters: Filters) -> Iterator[File | Skip | Gap]:
    real_root = root.resolve()
    for found in walk(root, filters):
        if isinstance(found, Path):
            yield _local(found, real_root / found.relative_to(root))
        else:
            yield found


def _local(path: Path, real: Path) -> File | Gap:
    name = name_of(path)
    try:
        status = real.stat()
    except OSError as error:
        return Gap(name, error.strerror or str(error))
    if not stat.S_ISREG(status.st_mode):
        return Gap(name, "not a regular file; pipe it to frlm and give - as the path")
    return File(name, str(real), status.st_size, version_of(status), lambda: real.open("rb"))


def _in_bucket(url: str, filters: Filters) -> Iterator[File | Skip]:
    for found in buckets.listing(url):
        if why := found.relative and filters.why_not_key(found.relative):
            yield Skip(found.url, why)
        else:
            opener = partial(buckets.open_object, found)
            yield File(found.url, found.url, found.size_bytes, found.version, opener)


def _open_stdin() -> BinaryIO:
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError(
            "the path - stands for standard input, and nothing is piped to it; pipe text in"
        )
    return os.fdopen(os.dup(sys.stdin.fileno()), "rb")
