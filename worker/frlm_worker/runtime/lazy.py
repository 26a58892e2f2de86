"""Text that is too large for a `str`. It reads only what is asked for, and counts in bytes."""

import operator
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NoReturn

import stringzilla

from frlm_protocol.contexts import MAX_WHOLE_BYTES
from frlm_worker.runtime.documents import Documents
from frlm_worker.runtime.matching import PatternLike, collected, matching_lines
from frlm_worker.runtime.values import Fragment, TooLarge, checked_text

_MAX_CONTINUATION_BYTES = 3


def headings(names: Sequence[str]) -> list[str]:
    """What stands above each file's text in `context`."""
    if len(names) == 1:
        return [""]
    return ["\n" * bool(number) + f"==> {name} <==\n" for number, name in enumerate(names)]


class LazyText(TooLarge):
    """The text that a `str` would hold, with every length and position in bytes of UTF-8."""

    def __init__(self, documents: Documents, indexes: Sequence[int]) -> None:
        self._documents = documents
        self._indexes = indexes
        self.is_whole_context = len(indexes) == len(documents.listed)
        listed = [documents.listed[index] for index in indexes]
        self._headings = [text.encode() for text in headings([each.name for each in listed])]
        sizes = map(operator.add, map(len, self._headings), (each.size_bytes for each in listed))
        self._starts = list(accumulate(sizes, initial=0))  # of each heading, and then the end

    def __len__(self) -> int:
        return self._starts[-1]

    def __repr__(self) -> str:
        return (
            f"<lazy text of {len(self):,} bytes, too large for a str. It has len(), [start:end], "
            "`in`, .find() and .count(), all in bytes, and .lines() and .grep(). "
            "For a model to read it, use chunks()>"
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(f"there is no .{name} on {self!r}")

    def __getitem__(self, key: int | slice) -> str:
        """A character belongs to the slice that it starts in, so neighbouring slices add up."""
        span = range(len(self))[key]
        if isinstance(span, int):
            span = range(span, span + 1)
        if span.step != 1:
            raise ValueError("a slice of lazy text takes no step; slice the slice")
        if len(span) > MAX_WHOLE_BYTES:
            raise ValueError(
                f"the slice is {len(span):,} bytes, the limit {MAX_WHOLE_BYTES:,}; "
                "take less, or use .lines() or chunks()"
            )
        blocks = self._blocks(self._next_character(span.start), self._next_character(span.stop))
        return b"".join(blocks).decode(errors="replace")

    def __contains__(self, sub: str) -> bool:
        return self.find(sub) >= 0

    def find(self, sub: str, start: int | None = None, end: int | None = None) -> int:
        """The byte at which `sub` first occurs, or -1."""
        needle, span = _needle(sub), range(len(self))[start:end]
        at, data = span.start, b""
        for block in self._blocks(span.start, span.stop):
            passed = max(0, len(data) - len(needle) + 1)
            at, data = at + passed, data[passed:] + block
            if (found := stringzilla.find(data, needle)) >= 0:
                return at + int(found)
        return -1

    def count(self, sub: str, start: int | None = None, end: int | None = None) -> int:
        """How often `sub` occurs, without overlaps."""
        needle, span = _needle(sub), range(len(self))[start:end]
        total, rest = 0, b""
        for block in self._blocks(span.start, span.stop):
            data = rest + block
            total += stringzilla.count(data, needle)
            unfinished = max(0, len(data) - len(needle) + 1)
            # An occurrence near the end must not share its bytes with one in the next block.
            if needle in data[max(0, unfinished - len(needle) + 1) :]:
                unfinished = max(unfinished, len(data) - len(data.split(needle)[-1]))
            rest = data[unfinished:]
        return total

    def lines(self, pattern: PatternLike = "") -> Iterator[Fragment]:
        """Each line in turn, or each that matches. None is kept, so there is no limit."""
        return matching_lines(self._documents, self._indexes, pattern)

    def grep(self, pattern: PatternLike, limit: int | None = None) -> list[Fragment]:
        """As `grep`, in this text alone."""
        return collected(self.lines(pattern), limit)

    def _next_character(self, at: int) -> int:
        for byte in b"".join(self._blocks(at, at + _MAX_CONTINUATION_BYTES)):
            if byte & 0xC0 != 0x80:
                break
            at += 1
        return at

    def _blocks(self, start: int, end: int) -> Iterator[bytes]:
        starts = self._starts
        end = min(end, len(self))
        above, ranges = [], []
        for number in range(bisect_right(starts, start) - 1, bisect_left(starts, end)):
            heading, at = self._headings[number], starts[number]
            above.append(heading[max(0, start - at) : end - at])
            at += len(heading)
            last = min(end, starts[number + 1])
            ranges.append((self._indexes[number], max(0, start - at), max(0, last - at)))
        for heading, blocks in zip(above, self._documents.blocks_of(ranges), strict=True):
            yield heading
            yield from blocks


def _needle(sub: object) -> bytes:
    if needle := checked_text("the text to look for", sub).encode():
        return needle
    raise ValueError("the text to look for is empty")
