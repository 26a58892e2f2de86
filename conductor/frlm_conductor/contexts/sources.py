"""Lists the files that a user's paths stand for, wherever they lie, without reading them."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from frlm_conductor.contexts import buckets
from frlm_conductor.contexts.folders import Filters, Listed, name_of, skip, walk
from frlm_conductor.contexts.readers.archives import Expansion
from frlm_protocol.contexts import Gap, Skip, version_of
from frlm_protocol.errors import UsageError


class Unchosen(str):
    """A path that an agent gave, and not the user. A file at it is treated as one in a folder."""


class File(NamedTuple):
    name: str
    location: str | None  # a real path or a URL; None for standard input, or in an archive
    size_bytes: int
    version: str
    open: Callable[[], BinaryIO]
    is_named: bool = True  # by the user, outright: it is read as it is, secrets and all
    filters: Filters = Filters((), ())  # for the files inside it
    depth: int = 0  # how many archives or messages it lies in
    expansion: Expansion | None = None  # of the outermost of those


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
    is_named = not isinstance(path, Unchosen)
    why = filters.why_not(str(root), Path())
    found = Listed(name_of(root), str(root.resolve()), filters.within(str(root)))
    entry = Skip(found.name, why) if why else _local(*found, is_named)
    return Root(name_of(root), False, iter([entry]))


def _is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.stat(path).st_mode)  # noqa: PTH116 (Path("") would be ".")
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise UsageError(f"cannot read {path[:200]!r}: {why}. Check the path.") from None


def _in_folder(root: Path, filters: Filters) -> Iterator[File | Skip | Gap]:
    for found in walk(root, filters):
        yield _local(*found, is_named=False) if isinstance(found, Listed) else found


def _local(name: str, real: str, filters: Filters, is_named: bool) -> File | Gap:
    try:
        status = os.stat(real)  # noqa: PTH116 (a Path for each file slows a walk)
    except OSError as error:
        return Gap(name, error.strerror or str(error))
    if not stat.S_ISREG(status.st_mode):
        return Gap(name, "not a regular file; pipe it to frlm and give - as the path")
    opener = partial(_open, real)
    return File(name, real, status.st_size, version_of(status), opener, is_named, filters)


def _in_bucket(url: str, filters: Filters) -> Iterator[File | Skip | Gap]:
    for found in buckets.listing(url):
        if isinstance(found, Gap):
            yield found
        elif why := found.relative and filters.why_not_key(found.relative):
            yield skip(found.url, why)
        else:
            opener = partial(buckets.open_object, found)
            file = File(found.url, found.url, found.size_bytes, found.version, opener)
            inner = filters.within(found.relative or found.url)
            yield file._replace(is_named=not found.relative, filters=inner)


def _open(path: str) -> BinaryIO:
    return open(path, "rb")  # noqa: PTH123


def _open_stdin() -> BinaryIO:
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError(
            "the path - stands for standard input, and nothing is piped to it; pipe text in"
        )
    return os.fdopen(os.dup(sys.stdin.fileno()), "rb")
