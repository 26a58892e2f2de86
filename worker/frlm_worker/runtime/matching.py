"""The lines that a regular expression matches, found in one pass that holds a block at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise

import stringzilla

from frlm_protocol.contexts import Document, Extent
from frlm_worker.runtime.arguments import checked_count
from frlm_worker.runtime.documents import Documents
from frlm_worker.runtime.needles import Needles
from frlm_worker.runtime.values import Fragment

MAX_MATCHES = 250_000
MAX_MATCHED_CHARS = 64 * 2**20
MAX_LINE_BYTES = 64 * 2**20

PatternLike = str | re.Pattern[str]
Line = tuple[int, int, bytes]  # its number, the byte at which it starts, and it without its end


def collected(matches: Iterable[Fragment], limit: int | None) -> list[Fragment]:
    """All of them, or the first `limit`. Raises sooner than leave out any that were asked for."""
    found: list[Fragment] = []
    chars = 0
    for match in islice(matches, None if limit is None else checked_count("limit", limit)):
        found.append(match)
        chars += len(match)
        if len(found) > MAX_MATCHES or chars > MAX_MATCHED_CHARS:
            raise ValueError(
                f"grep gives at most {MAX_MATCHES:,} lines and {MAX_MATCHED_CHARS:,} characters, "
                "and more match; narrow the pattern, take the first few with limit=, "
                "or loop over the text's lines"
            )
    return found


def matching_lines(
    documents: Documents, indexes: Sequence[int], pattern: PatternLike
) -> Iterator[Fragment]:
    if isinstance(pattern, str):
        pattern = re.compile(pattern)
    elif not hasattr(pattern, "search"):
        raise TypeError(f"the pattern must be a str or compiled, not {type(pattern).__name__}")
    needles = Needles(pattern)
    ranges = [(index, 0, documents.listed[index].size_bytes) for index in indexes]
    for index, blocks in zip(indexes, documents.blocks_of(ranges), strict=True):
        document = documents.listed[index]
        for number, start, line in _candidates(document, blocks, needles):
            data = line.removesuffix(b"\r")
            if pattern.search(data.decode(errors="replace")):
                for at, part in _by_page(document, start, data, pattern):
                    extent = Extent(index, at, at + len(part), number, number, document.page_at(at))
                    yield documents.fragment(part.decode(errors="replace"), extent)


def _candidates(document: Document, blocks: Iterable[bytes], needles: Needles) -> Iterator[Line]:
    offset, number = 0, document.first_line
    for data in _whole_lines(document, blocks):
        starts = needles.line_starts(data)
        if starts is None:
            for line in data.split(b"\n")[:-1]:
                yield number, offset, line
                number, offset = number + 1, offset + len(line) + 1
            continue
        counted = 0
        for start in starts:
            number, counted = number + stringzilla.count(data, b"\n", counted, start), start
            yield number, offset + start, data[start : data.index(b"\n", start)]
        number, offset = number + stringzilla.count(data, b"\n", counted), offset + len(data)


def _whole_lines(document: Document, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes in runs that each end in a newline, which the last may have been lent."""
    rest = bytearray()
    for block in blocks:
        if end := block.rfind(b"\n") + 1:
            yield b"".join((rest, memoryview(block)[:end]))
            rest.clear()
        rest += block[end:]
        if len(rest) > MAX_LINE_BYTES:
            raise ValueError(
                f"{document.name} has a line of over {MAX_LINE_BYTES:,} bytes; "
                "use chunks(), or the text's .find()"
            )
    if rest:
        yield b"".join((rest, b"\n"))


def _by_page(
    document: Document, start: int, line: bytes, pattern: re.Pattern[str]
) -> list[tuple[int, bytes]]:
    """A line that runs over a page break gives its matching parts, unless the match does too."""
    if not document.pages:
        return [(start, line)]
    end = start + len(line)
    breaks = document.pages[document.page_at(start) : document.page_at(end - 1)]
    parts = [(at, line[at - start : to - start]) for at, to in pairwise((start, *breaks, end))]
    matching = [(at, part) for at, part in parts if pattern.search(part.decode(errors="replace"))]
    return matching or [(start, line)]
