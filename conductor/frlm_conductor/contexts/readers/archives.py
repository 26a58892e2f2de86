"""Opens gzip and zip files, and refuses one that expands beyond reason."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO

from frlm_conductor.contexts.readers.outcomes import Unreadable

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_RATIO = 200  # logs shrink 10 to 50 times; the format's ceiling is about 1,000
RATIO_FROM_BYTES = 64 * 2**20
MAX_GUNZIPPED_BYTES = 32 * 2**30
MAX_UNZIPPED_BYTES = 2**30
MAX_MEMBERS = 100_000
_OLE = b"\xd0\xcf\x11\xe0"  # Office's older container, in which it also wraps encrypted files


class Gunzipped(io.RawIOBase):
    """The content of every member of a gzip file."""

    def __init__(self, packed: BinaryIO) -> None:
        self._packed = packed
        self._file = gzip.GzipFile(fileobj=packed, mode="rb")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        try:
            count = self._file.readinto(buffer)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Unreadable(f"a damaged gzip file ({error}); fetch it again") from None
        _check(self._packed.tell(), self._file.tell(), MAX_GUNZIPPED_BYTES, "unpack it first")
        return count


class Expansion:
    """What one file has given so far, with all the archives within it."""

    def __init__(self, packed_bytes: int) -> None:
        self._packed_bytes = packed_bytes
        self._size_bytes = self._files = 0

    def add(self, size_bytes: int, files: int = 0) -> None:
        self._size_bytes += max(0, size_bytes)
        self._files += files
        if self._files > MAX_MEMBERS:
            raise Unreadable(f"it holds over the limit of {MAX_MEMBERS:,} files; split it")
        _check(self._packed_bytes, self._size_bytes, MAX_GUNZIPPED_BYTES, "unpack it first")

    def counted(self, text: Iterable[bytes], already_bytes: int) -> Iterator[bytes]:
        """A member's text, which may be larger than the member: it may be packed itself."""
        for piece in text:
            if len(piece) > already_bytes:
                self.add(len(piece) - already_bytes)
            already_bytes = max(0, already_bytes - len(piece))
            yield piece


def office_package(data: bytes) -> zipfile.ZipFile:
    if data.startswith(_OLE):
        raise Unreadable("encrypted, or in an older format; save a copy with no password")
    package = zipfile.ZipFile(io.BytesIO(data))
    # zipfile never gives more of a member than its declared size.
    size_bytes = sum(member.file_size for member in package.infolist())
    _check(len(data), size_bytes, MAX_UNZIPPED_BYTES, "save it as text or CSV")
    return package


def _check(packed_bytes: int, size_bytes: int, max_bytes: int, next_step: str) -> None:
    if size_bytes > max_bytes:
        raise Unreadable(f"it expands past the limit of {max_bytes:,} bytes; {next_step}")
    if size_bytes > max(RATIO_FROM_BYTES, packed_bytes * MAX_RATIO):
        raise Unreadable(f"it expands past the limit of {MAX_RATIO} times its size; {next_step}")
