"""The context's bytes, from a file where the sandbox may read it, and else from the conductor."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from frlm_protocol.contexts import (
    CHARACTER_MARGIN_BYTES,
    MAX_WHOLE_BYTES,
    Document,
    Extent,
    first_bad_byte,
    version_of,
)
from frlm_protocol.sessions import MAX_READ_BYTES, Read
from frlm_worker.runtime.channel import Channel
from frlm_worker.runtime.values import Fragment

MAX_READ_RANGES = 16_384
# Small enough to stay in the processor's cache between one pass over it and the next.
BLOCK_BYTES = 2**19

Range = tuple[int, int, int]  # document, start, end


class Documents:
    """Bytes that are not UTF-8 are decoded as U+FFFD, and the conductor names them in a gap."""

    def __init__(self, documents: Sequence[Document], channel: Channel) -> None:
        self.listed = documents
        self.size_bytes = sum(document.size_bytes for document in documents)
        self.is_lazy = self.size_bytes > MAX_WHOLE_BYTES
        self._channel = channel

    def texts(self, indexes: Iterable[int]) -> Iterator[str]:
        return self._decoded([(index, 0, self.listed[index].size_bytes) for index in indexes])

    def fragments(self, extents: Sequence[Extent]) -> list[Fragment]:
        return list(self.each_fragment(extents))

    def each_fragment(self, extents: Sequence[Extent]) -> Iterator[Fragment]:
        texts = self._decoded([(extent.document, extent.start, extent.end) for extent in extents])
        return map(self.fragment, texts, extents)

    def fragment(self, text: str, extent: Extent) -> Fragment:
        lines = (extent.first_line, extent.last_line)
        return Fragment(text, extent.id, self.listed[extent.document].name, lines, extent.page)

    def blocks(self, index: int, start: int = 0) -> Iterator[bytes]:
        """A document's bytes from `start` on."""
        return next(self.blocks_of([(index, start, self.listed[index].size_bytes)]))

    def blocks_of(self, ranges: Sequence[Range]) -> Iterator[Iterator[bytes]]:
        """For each range, its bytes in blocks. Use up those of one before going to the next."""
        blocks = self._read(
            (index, at, min(at + BLOCK_BYTES, end))
            for index, start, end in ranges
            for at in range(start, end, BLOCK_BYTES)
        )
        return (islice(blocks, len(range(start, end, BLOCK_BYTES))) for _, start, end in ranges)

    def _decoded(self, ranges: Sequence[Range]) -> Iterator[str]:
        return (b"".join(blocks).decode(errors="replace") for blocks in self.blocks_of(ranges))

    def _read(self, ranges: Iterable[Range]) -> Iterator[bytes]:
        """The bytes of each range, in as few lookups as their sizes allow."""
        together: list[Range] = []
        size = 0
        for index, start, end in ranges:
            if size + end - start > MAX_READ_BYTES or len(together) == MAX_READ_RANGES:
                yield from self._read_together(together)
                together, size = [], 0
            together.append((index, start, end))
            size += end - start
        yield from self._read_together(together)

    def _read_together(self, ranges: list[Range]) -> Iterator[bytes]:
        remote = [each for each in ranges if self.listed[each[0]].path is None]
        fetched = iter(self._channel.look_up(Read(remote)).data if remote else ())
        for index, start, end in ranges:
            if self.listed[index].path is None:
                yield next(fetched)
            elif (data := _read_unchanged(self.listed[index], start, end)) is not None:
                yield data
            else:
                # The conductor gives the bytes if the file has only grown, and else ends the run.
                yield self._channel.look_up(Read([(index, start, end)])).data[0]


def _read_unchanged(document: Document, start: int, end: int) -> bytes | None:
    """None if the conductor must see to it: the file is not as it was listed, or not UTF-8.

    A sandbox may not open a file that took the listed one's place.
    """
    assert document.path is not None
    try:
        descriptor = os.open(document.path, os.O_RDONLY)
        try:
            data = os.pread(descriptor, end - start, start)
            if not (document.blob or data.isascii() or _decodes(descriptor, start, end)):
                return None
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return data if document.version in (None, version_of(status)) else None


def _decodes(descriptor: int, start: int, end: int) -> bool:
    origin = max(0, start - CHARACTER_MARGIN_BYTES)
    data = os.pread(descriptor, end + CHARACTER_MARGIN_BYTES - origin, origin)
    return first_bad_byte(data, start - origin, end - origin) is None
