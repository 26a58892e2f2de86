"""Cuts UTF-8 text into fragments that end where a reader would pause."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

import stringzilla

from frlm_protocol.contexts import Document, Table
from frlm_protocol.tokens import prefix_tokens

# A page this short is blank or has only its number, and stays with the one before.
TINY_PAGE_BYTES = 8
# Of the longest piece. With less, edges fall back into step sooner, and pieces are smaller.
_LEAST_SHARE = 0.6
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
    read: Callable[[int, int], bytes],
    start: int,
    end: int,
    line: int,
    max_bytes: int,
    document: Document | None = None,
    max_tokens: int | None = None,
) -> Iterator[Piece]:
    """The pieces from `start`, which lies on `line`, to `end`.

    With `document`, they keep within its pages, and end between its records. With `max_tokens`,
    they are shorter where the text takes many tokens for its size, and their edges depend on the
    content, so that an edit moves only those near it.

    A cut depends only on the text after the one before, so starting again from any piece's end
    gives the same pieces.
    """
    pages = pairwise((*document.pages, document.size_bytes)) if document else ()
    stops = [first for first, after in pages if first < end and after - first > TINY_PAGE_BYTES]
    records = _records(document.table) if document and document.table else None
    block, at = b"", 0
    for stop in (*stops, end):
        while start < stop:
            # The second `max_bytes` show whether the line that straddles a cut would fit whole.
            wanted = min(2 * max_bytes, stop - start)
            if len(block) - at < wanted:
                block, at = read(start, min(end, start + wanted + _BLOCK_BYTES)), 0
            ahead = block[at : at + wanted]
            most = (max_tokens and _fitting(ahead[:max_bytes], max_tokens)) or max_bytes
            length = _length(ahead[: 2 * most], most, records)
            if max_tokens and length < len(ahead):
                length = _by_content(ahead, length, int(most * _LEAST_SHARE), records)
            data = ahead[:length]
            next_line = line + stringzilla.count(data, b"\n")
            yield Piece(start, data, line, next_line - data.endswith(b"\n"))
            start, at, line = start + len(data), at + len(data), next_line


def starts_character(byte: int) -> bool:
    return byte & 0xC0 != 0x80


def _records(table: Table) -> re.Pattern[bytes]:
    """Matches as many whole records as there are. A quoted cell may span lines."""
    if table.delimiter is None:
        return re.compile(rb"(?s).*\n")
    delimiter = re.escape(table.delimiter)
    cell = rf'(?:"(?:[^"]++|"")*+"|(?!"))[^{delimiter}\n]*+'
    return re.compile(rf"(?:{cell}(?:{delimiter}{cell})*+\n)+".encode())


def _fitting(text: bytes, max_tokens: int) -> int | None:
    """How many bytes from the start come to at most so many tokens. None if they all do."""
    size, tokens_in = len(text), prefix_tokens(text)
    while size > _MAX_CHARACTER_BYTES and (tokens := tokens_in(size)) > max_tokens:
        size = max(min(size * max_tokens // tokens, size - 1 - size // 64), _MAX_CHARACTER_BYTES)
    return size if size < len(text) else None


def _length(text: bytes, max_bytes: int, records: re.Pattern[bytes] | None) -> int:
    if len(text) <= max_bytes:
        return len(text)
    if records and (whole := records.match(text, 0, max_bytes)):
        return whole.end()
    half = max_bytes // 2

    def last(marks: tuple[bytes, ...], earliest: int) -> int:
        found = ((stringzilla.rfind(text, mark, earliest, max_bytes), len(mark)) for mark in marks)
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


def _by_content(text: bytes, last: int, least: int, records: re.Pattern[bytes] | None) -> int:
    """Of the edges from `least` to `last` that are of `last`'s kind, the one that the text picks.

    That is the end of the paragraph, line, sentence or word with the lowest hash. Two cuts that
    start a little apart see mostly the same ones, so they soon pick the same, and then stay alike.
    """
    marks = (b"\n",) if records else (*_PARAGRAPH_ENDS, b"\n", *_SENTENCE_ENDS, *_WORD_ENDS)
    mark = next((mark for mark in marks if text.endswith(mark, 0, last)), None)
    if mark is None or last <= least:
        return last
    before = text.rfind(mark, 0, least)
    first = 0 if before < 0 else before + len(mark)
    units = text[first:last].split(mark)[:-1]
    hashes = [*map(crc32, reversed(units))]  # of equal ones, the last gives the longest piece
    if not hashes:
        return last
    count = len(units) - hashes.index(min(hashes))
    edge = first + sum(map(len, units[:count])) + count * len(mark)
    if records:  # a line may end inside a quoted cell
        whole = records.match(text, 0, edge)
        return whole.end() if whole and whole.end() >= least else last
    return edge
