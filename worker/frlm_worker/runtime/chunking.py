"""The whole context as fragments: a list, or for a lazy context a sequence that keeps no text."""

import functools
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import overload

from msgspec import msgpack

from frlm_protocol.contexts import Extent
from frlm_protocol.sessions import Chunks
from frlm_worker.runtime.channel import Channel
from frlm_worker.runtime.documents import Documents
from frlm_worker.runtime.sampling import sampled
from frlm_worker.runtime.values import Fragment

_PAGE = msgpack.Decoder(list[Extent])


class Places:
    """Where the fragments lie, asked of the conductor a page at a time as they are needed."""

    def __init__(self, channel: Channel, max_tokens: int | None) -> None:
        self._channel = channel
        self._max_tokens = max_tokens
        self._pages: list[bytes] = []  # packed, since there may be millions of extents
        self._starts = [0]  # the number of each page's first fragment, and then of the next
        self._unpacked = functools.lru_cache(1)(lambda page: _PAGE.decode(self._pages[page]))
        self._ended = False

    def __len__(self) -> int:
        while self.page(len(self._pages)):
            pass
        return self._starts[-1]

    def __getitem__(self, number: int) -> Extent:
        """`number` is one that `reach` has shown to exist."""
        page = bisect_right(self._starts, number) - 1
        return self.page(page)[number - self._starts[page]]

    def reach(self, count: int) -> int:
        """How many of the first `count` there are."""
        while self._starts[-1] < count and self.page(len(self._pages)):
            pass
        return min(count, self._starts[-1])

    def page(self, page: int) -> list[Extent]:
        """One that has been seen, or the next. The one after the last is empty."""
        if page == len(self._pages) and not self._ended:
            after = self._unpacked(page - 1)[-1] if page else None
            extents = self._channel.look_up(Chunks(self._max_tokens, after)).extents
            with self._channel.lock:  # another thread may have asked for it too
                if not extents:
                    self._ended = True
                elif page == len(self._pages):
                    self._pages.append(msgpack.encode(extents))
                    self._starts.append(self._starts[-1] + len(extents))
        return self._unpacked(page) if page < len(self._pages) else []


class LazyChunks(Sequence[Fragment]):
    """Reads a fragment when it is asked for. `len` takes one pass over the text, the first time."""

    def __init__(self, documents: Documents, places: Places, numbers: range | None = None) -> None:
        self._documents = documents
        self._places = places
        self._numbers = numbers  # of a slice

    def __len__(self) -> int:
        return len(self._places if self._numbers is None else self._numbers)

    def __bool__(self) -> bool:
        return bool(self._places.reach(1) if self._numbers is None else self._numbers)

    @overload
    def __getitem__(self, key: int) -> Fragment: ...
    @overload
    def __getitem__(self, key: slice) -> "LazyChunks": ...
    def __getitem__(self, key: int | slice) -> "Fragment | LazyChunks":
        numbers = self._numbers
        if numbers is None:
            needed = _needed(key)
            numbers = range(len(self) if needed is None else self._places.reach(needed))
        if isinstance(key, slice):
            return LazyChunks(self._documents, self._places, numbers[key])
        return self._documents.fragments([self._places[numbers[key]]])[0]

    def __iter__(self) -> Iterator[Fragment]:
        if self._numbers is not None:
            yield from map(self.__getitem__, range(len(self)))
            return
        page = 0
        while extents := self._places.page(page):
            yield from self._documents.each_fragment(extents)
            page += 1

    def __repr__(self) -> str:
        return "<lazy fragments: loop over them, index or slice them; list() would hold them all>"


def _needed(key: int | slice) -> int | None:
    """How many fragments from the start settle what the key means. None if it takes them all."""
    if not isinstance(key, slice):
        return key + 1 if key >= 0 else None
    if key.stop is None or min(key.start or 0, key.stop, key.step or 1) < 0:
        return None
    return int(key.stop)


def chunks_of(
    documents: Documents, channel: Channel, max_tokens: int | None, sample: int | None, seed: int
) -> Sequence[Fragment]:
    fragments = LazyChunks(documents, Places(channel, max_tokens))
    if sample:
        return [fragments[number] for number in sampled(range(len(fragments)), sample, seed)]
    return fragments if documents.is_lazy else list(fragments)
