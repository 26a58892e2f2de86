"""The context as a program reads it: whole, by file, by fragment or by matching line."""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NoReturn

from frlm_protocol.contexts import Document, Extent, version_of
from frlm_protocol.errors import UsageError
from frlm_protocol.sessions import MAX_READ_BYTES, Chunks, Read
from frlm_worker.runtime.channel import Channel
from frlm_worker.runtime.values import Fragment

MAX_CONTEXT_BYTES = 256 * 2**20
MAX_READ_RANGES = 16_384
# `files` reads neighbouring small files together, and keeps this many such shelves.
SHELF_BYTES = 2**20
MAX_SHELVES = 32

Range = tuple[int, int, int]  # document, start, end


def joined(texts: Sequence[tuple[str, str]]) -> str:
    """One document's text, or several under their names."""
    if len(texts) == 1:
        return texts[0][1]
    return "\n".join(f"==> {name} <==\n{text}" for name, text in texts)


class Documents:
    def __init__(self, documents: Sequence[Document], channel: Channel) -> None:
        self.listed = documents
        self.size_bytes = sum(document.size_bytes for document in documents)
        self._channel = channel

    @functools.cached_property
    def context(self) -> "str | TooLarge":
        if self.size_bytes > MAX_CONTEXT_BYTES:
            return TooLarge(self.size_bytes)
        names = [document.name for document in self.listed]
        return joined(list(zip(names, self.texts(range(len(names))), strict=True)))

    def texts(self, indexes: Iterable[int]) -> Iterator[str]:
        return self._decoded([(index, 0, self.listed[index].size_bytes) for index in indexes])

    def fragments(self, extents: Sequence[Extent]) -> list[Fragment]:
        texts = self._decoded([(extent.document, extent.start, extent.end) for extent in extents])
        return [self._fragment(text, extent) for text, extent in zip(texts, extents, strict=True)]

    def chunks(self, max_tokens: int | None) -> list[Fragment]:
        extents: list[Extent] = []
        after = None
        while page := self._channel.look_up(Chunks(max_tokens, after)).extents:
            extents += page
            after = page[-1]
        return self.fragments(extents)

    def grep(self, pattern: re.Pattern[str]) -> list[Fragment]:
        whole = [(index, 0, document.size_bytes) for index, document in enumerate(self.listed)]
        blocks = self._read(piece for each in whole for piece in _pieces(each))
        found = []
        for index, document in enumerate(self.listed):
            start = 0
            lines = _lines(islice(blocks, len(_pieces(whole[index]))))
            for number, line in enumerate(lines, document.first_line):
                data = line.removesuffix(b"\r")
                if pattern.search(text := data.decode(errors="replace")):
                    extent = Extent(index, start, start + len(data), number, number)
                    found.append(self._fragment(text, extent))
                start += len(line) + 1
        return found

    def _fragment(self, text: str, extent: Extent) -> Fragment:
        lines = (extent.first_line, extent.last_line)
        return Fragment(text, extent.id, self.listed[extent.document].name, lines, extent.page)

    def _decoded(self, ranges: Sequence[Range]) -> Iterator[str]:
        blocks = self._read(piece for each in ranges for piece in _pieces(each))
        for each in ranges:
            yield b"".join(islice(blocks, len(_pieces(each)))).decode(errors="replace")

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
            document = self.listed[index]
            if document.path is None:
                yield next(fetched)
                continue
            descriptor = os.open(document.path, os.O_RDONLY)
            try:
                data = os.pread(descriptor, end - start, start)
                status = os.fstat(descriptor)
                if document.version not in (None, version_of(status)):
                    raise UsageError(f"{document.name} changed during the run; run again")
            finally:
                os.close(descriptor)
            yield data


def _pieces(whole: Range) -> list[Range]:
    index, start, end = whole
    return [(index, at, min(at + MAX_READ_BYTES, end)) for at in range(start, end, MAX_READ_BYTES)]


def _lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        *lines, rest = (rest + block).split(b"\n")
        yield from lines
    if rest:
        yield rest


class Files(Mapping[str, str]):
    """The text of each file, by name, read when it is asked for."""

    def __init__(self, documents: Documents) -> None:
        self._places: dict[str, tuple[int, int]] = {}  # the shelf, and the position on it
        shelves: list[list[int]] = [[]]
        size = 0
        for index, document in enumerate(documents.listed):
            if size + document.size_bytes > SHELF_BYTES:
                shelves.append([])
                size = 0
            self._places[document.name] = (len(shelves) - 1, len(shelves[-1]))
            shelves[-1].append(index)
            size += document.size_bytes
        self._shelf = functools.lru_cache(MAX_SHELVES)(
            lambda number: list(documents.texts(shelves[number]))
        )

    def __getitem__(self, name: str) -> str:
        shelf, position = self._places[name]
        return self._shelf(shelf)[position]

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"<{len(self):,} files by name, starting with {list(islice(self, 5))}>"


class TooLarge:
    """Stands for a context that is too large to be one string."""

    def __init__(self, size_bytes: int) -> None:
        self._size_bytes = size_bytes

    def __repr__(self) -> str:
        return (
            f"the context is {self._size_bytes:,} bytes, and `context` holds at most "
            f"{MAX_CONTEXT_BYTES:,}; use chunks(), grep() or select_fragments()"
        )

    def _refuse(self, *args: object) -> NoReturn:
        raise UsageError(repr(self))

    __getattr__ = __getitem__ = __len__ = __iter__ = __contains__ = _refuse
    __add__ = __radd__ = __str__ = __format__ = _refuse
