"""A tar archive as a folder. It may be packed with gzip, bzip2 or xz."""

import bz2
import gzip
import lzma
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO, cast

from frlm_conductor.contexts.readers.outcomes import Member

_MAX_READ_BYTES = 2**24
_UNPACKERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
}


class _Bounded:
    """tarfile reads a long name whole, however long its header says that it is."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable

    def read(self, size: int) -> bytes:
        if size > _MAX_READ_BYTES:
            raise tarfile.ReadError(f"a header of {size:,} bytes")
        return self._stream.read(size)


def members(stream: BinaryIO) -> Iterator[Member]:
    head = stream.read(8)
    stream.seek(0)
    unpack = next((each for mark, each in _UNPACKERS.items() if head.startswith(mark)), None)
    source = _Bounded(unpack(stream) if unpack else stream)
    archive = tarfile.TarFile(fileobj=cast(BinaryIO, source), errors="backslashreplace")
    while info := archive.next():
        if not info.isdir():
            opener = partial(_open, archive, info) if info.isreg() else None
            yield Member(info.name, info.size, opener)
    # tarfile takes a damaged header for the end, which is really zeros. Reading on to the end of
    # a packed stream also has its checksum checked.
    source.seek(archive.offset)
    if not source.read(_MAX_READ_BYTES).startswith(bytes(tarfile.BLOCKSIZE)):
        raise tarfile.ReadError("it ends early")


def _open(archive: tarfile.TarFile, info: tarfile.TarInfo) -> BinaryIO:
    return cast(BinaryIO, archive.extractfile(info))
