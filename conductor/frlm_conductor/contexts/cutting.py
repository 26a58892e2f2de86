"""Cuts UTF-8 text into fragments that end where a reader would pause."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

_BLOCK_BYTES = 2**20
_MAX_CHARACTER_BYTES = 4
_PARAGRAPH_ENDS = (b"\n\n", b"\n\r\n")
_SENTENCE_ENDS = (b". ", b"? ", b"! ", *(mark.encode() for mark in "\u3002\uff1f\uff01"))
_WORD_ENDS = (b" ", b"\t")


class Piece(NamedTuple):
    start: int
    data: bytes
    first_line: int
    last_line: int

    @property
    def end(self) -> int:
        return self.start + len(self.data)


def cut(
    read: Callable[[int, int], bytes], start: int, end: int, line: int, max_bytes: int
) -> Iterator[Piece]:
    """The pieces from `start`, which lies on `line`, to `end`.

    A cut depends only on the text after the one before, so starting again from any piece's end
    gives the same pieces.
    """
    block, at = b"", 0
    while start < end:
        # The second `max_bytes` show whether the line that straddles a cut would fit whole.
        wanted = min(2 * max_bytes, end - start)
        if len(block) - at < wanted:
            block, at = read(start, min(end, start + wanted + _BLOCK_BYTES)), 0
        data = block[at : at + _length(block[at : at + wanted], max_bytes)]
        yield Piece(start, data, line, line + data.count(b"\n", 0, -1))
        start, at, line = start + len(data), at + len(data), line + data.count(b"\n")


def starts_character(byte: int) -> bool:
    return byte & 0xC0 != 0x80


def _length(text: bytes, max_bytes: int) -> int:
    if len(text) <= max_bytes:
        return len(text)
    half = max_bytes // 2

    def last(marks: tuple[bytes, ...], earliest: int) -> int:
        found = ((text.rfind(mark, earliest, max_bytes), len(mark)) for mark in marks)
        return max((at + size for at, size in found if at >= 0), default=0)

    if paragraph := last(_PARAGRAPH_ENDS, half):
        return paragraph
    # A line may be a record, so one that can stay whole does, even after a short piece.
    line = last((b"\n",), 0)
    if line > half or (
        line and (len(text) - line <= max_bytes or b"\n" in text[line : line + max_bytes])
    ):
        return line
    nearby = range(max_bytes, max_bytes - _MAX_CHARACTER_BYTES, -1)
    return (
        last(_SENTENCE_ENDS, half)
        or last(_WORD_ENDS, half)
        or next((at for at in nearby if starts_character(text[at])), max_bytes)
    )
