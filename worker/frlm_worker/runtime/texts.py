"""`context` and `files`: a `str` wherever that is small enough, and otherwise lazy."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from frlm_protocol.contexts import MAX_WHOLE_BYTES
from frlm_worker.runtime.documents import Documents
from frlm_worker.runtime.lazy import LazyText, headings

# `files` reads neighbouring small files together, and keeps this many such shelves.
SHELF_BYTES = 2**20
MAX_SHELVES = 32


def joined(texts: Sequence[tuple[str, str]]) -> str:
    """One document's text, or several under their names."""
    above = headings([name for name, _ in texts])
    return "".join(heading + text for heading, (_, text) in zip(above, texts, strict=True))


def whole(documents: Documents) -> str | LazyText:
    indexes = range(len(documents.listed))
    if documents.is_lazy:
        return LazyText(documents, indexes)
    names = [document.name for document in documents.listed]
    return joined(list(zip(names, documents.texts(indexes), strict=True)))


class Files(Mapping[str, str | LazyText]):
    """The text of each file, by name, read when it is asked for."""

    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        self._places: dict[str, tuple[int, int]] = {}  # the shelf, and the position on it
        self._shelves: list[list[int]] = [[]]
        size = 0
        for index, document in enumerate(documents.listed):
            if size + document.size_bytes > SHELF_BYTES:
                self._shelves.append([])
                size = 0
            self._places[document.name] = (len(self._shelves) - 1, len(self._shelves[-1]))
            self._shelves[-1].append(index)
            size += document.size_bytes
        self._small = functools.lru_cache(MAX_SHELVES)(self._read)
        self._large = functools.lru_cache(1)(self._read)

    def __getitem__(self, name: str) -> str | LazyText:
        shelf, position = self._places[name]
        index = self._shelves[shelf][position]
        size_bytes = self._documents.listed[index].size_bytes
        if size_bytes > MAX_WHOLE_BYTES:
            return LazyText(self._documents, [index])
        return (self._large if size_bytes > SHELF_BYTES else self._small)(shelf)[position]

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"<{len(self):,} files by name, starting with {list(islice(self, 5))}>"

    def _read(self, shelf: int) -> list[str]:
        return list(self._documents.texts(self._shelves[shelf]))
