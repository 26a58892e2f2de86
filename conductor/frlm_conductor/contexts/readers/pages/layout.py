"""Puts a page's phrases in reading order.

Lines that leave the same strip of the page empty form a block. If running text stands beside the
strip, the block is columns, and each is read in turn. Otherwise it is a table.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from frlm_conductor.contexts.readers.pages import bidi, ruled
from frlm_conductor.contexts.readers.pages.grids import Grids
from frlm_conductor.contexts.readers.pages.phrases import (
    Phrase,
    Rules,
    is_marker,
    joined,
    lines_of,
)

Line = list[Phrase]
Span = tuple[float, float]

_BLOCK_GAP_EM = 4.5  # between baselines; lines that are further apart are not one block
_PARAGRAPH_GAP_EM = 1.9
_MIN_STRIP_EM = 0.3
_MAX_DEPTH = 6
_CLAUSE_NUMBER = re.compile(r"\d{1,3}(?:\.\d{1,2})*\.?|o")


class Layout:
    """One for each document, since a table may go on from one page to the next."""

    def __init__(self) -> None:
        self._grids = Grids()

    def text(self, phrases: Sequence[Phrase], across: Rules, down: Rules) -> str:
        phrases = ruled.with_tables(phrases, across, down)
        lines = [_with_markers_joined(line) for line in lines_of(phrases)]
        return "".join(self._region(lines, across, 0)).strip("\n")

    def _region(self, lines: list[Line], across: Rules, depth: int) -> Iterator[str]:
        done = start = 0
        while start < len(lines):
            end, spans = _block(lines, start)
            if len(spans) == 1:
                start += 1
                continue
            strip = (
                _between_columns(lines[start:end], spans, across) if depth < _MAX_DEPTH else None
            )
            if strip is None:
                while len(lines[end - 1]) == 1 and not _goes_on(lines, end - 1, spans):
                    end -= 1
                yield from _plain(lines, done, start)
                yield from self._tables(lines, start, end, across)
            else:
                while start > done and _is_beside(lines[start - 1], strip, lines[start]):
                    start -= 1
                yield from _plain(lines, done, start)
                for side in _sides(lines[start:end], strip):
                    yield "\n"
                    yield from self._region(lines_of(side), across, depth + 1)
            done = start = end
        yield from _plain(lines, done, len(lines))

    def _tables(self, lines: list[Line], start: int, end: int, across: Rules) -> Iterator[str]:
        """A block may be several tables, with more space between them than between their rows."""
        steps = [_step(lines, at) for at in range(start + 1, end)]
        usual = median(steps) if steps else 0
        size = median(line[0].size for line in lines[start:end])
        cuts = [
            at
            for at, step in enumerate(steps, start + 1)
            if step > max(1.7 * usual, 2.6)
            or _stands_alone(lines[at], size)
            or _stands_alone(lines[at - 1], size)
        ]
        for first, last in pairwise([start, *cuts, end]):
            table = (
                None
                if _is_list(lines[first:last])
                else self._grids.table(lines[first:last], across)
            )
            if table is None:
                yield from _plain(lines, first, last)
            else:
                yield "\n" * (first > 0 and _step(lines, first) > _PARAGRAPH_GAP_EM) + table


def _stands_alone(line: Line, usual_size: float) -> bool:
    """Whether it is a heading, or a table that is laid out already."""
    is_heading = len(line) == 1 and line[0].size > 1.15 * usual_size
    return is_heading or any("\n" in phrase.text for phrase in line)


def _plain(lines: list[Line], start: int, end: int) -> Iterator[str]:
    for at in range(start, end):
        # In double-spaced text every line would be a paragraph.
        near = [_step(lines, each) for each in (at - 1, at + 1) if 0 < each < len(lines)]
        is_new = at > 0 and _step(lines, at) > max(_PARAGRAPH_GAP_EM, 1.2 * min(near, default=0))
        yield "\n" * is_new + joined(lines[at]) + "\n"


def _step(lines: list[Line], at: int) -> float:
    """How far a line is below the one before it, in ems."""
    above, line = lines[at - 1][0], lines[at][0]
    return (line.baseline - above.baseline) / max(above.size, line.size)


def _with_markers_joined(line: Line) -> Line:
    """A list item's number is no column."""
    result: Line = []
    for phrase in line:
        last = result[-1] if result else phrase
        is_near = phrase.left - last.right < 3 * phrase.size and phrase.text[0].isalpha()
        if result and is_near and is_marker(last.text):
            result[-1] = phrase._replace(left=last.left, text=f"{last.text} {phrase.text}")
        else:
            result.append(phrase)
    return result


def _block(lines: list[Line], start: int) -> tuple[int, list[Span]]:
    """The end of the lines that keep a strip empty, and the spans that they fill."""
    spans = _merged([], lines[start])
    if len(spans) == 1 and start + 1 < len(lines) and _step(lines, start + 1) < 1:
        spans = _merged(spans, lines[start + 1])  # columns whose lines are not level
    end = start + 1
    while len(spans) > 1 and end < len(lines) and _step(lines, end) < _BLOCK_GAP_EM:
        if len(wider := _merged(spans, lines[end])) == 1:
            break
        spans, end = wider, end + 1
    return end, spans


def _merged(spans: list[Span], line: Line) -> list[Span]:
    least = _MIN_STRIP_EM * line[0].size
    result: list[Span] = []
    for left, right in sorted([*spans, *((each.left, each.right) for each in line)]):
        if result and left - result[-1][1] < least:
            result[-1] = result[-1][0], max(right, result[-1][1])
        else:
            result.append((left, right))
    return result


def _goes_on(lines: list[Line], at: int, spans: list[Span]) -> bool:
    """Whether a lone phrase at the foot of a table is the rest of a cell."""
    if at == 0 or _step(lines, at) > 1.5:
        return at == 0
    return lines[at][0].left > spans[0][1] or lines[at][0].text[0].islower() or _step(lines, at) < 1


def _between_columns(lines: list[Line], spans: list[Span], across: Rules) -> float | None:
    """The middle of a strip that parts columns of running text, if any does."""
    columns: list[Line] = [[] for _ in spans]
    for line in lines:
        at = 0
        for phrase in line:
            while at + 1 < len(spans) and phrase.left >= spans[at + 1][0]:
                at += 1
            columns[at].append(phrase)
    are_prose = [_is_prose(column, span) for column, span in zip(columns, spans, strict=True)]
    for at in range(len(spans) - 1):
        if not (are_prose[at] or are_prose[at + 1]):
            continue
        strip = (spans[at][1] + spans[at + 1][0]) / 2
        inside = across.between(lines[0][0].baseline, lines[-1][0].top)
        if len({round(rule.at) for rule in inside if rule.start < strip < rule.end}) > 1:
            continue  # they are the borders of a table's rows
        drawn = sorted((p.order, p.left < strip) for line in lines for p in line if p.order >= 0)
        crossings = sum(a[1] != b[1] for a, b in pairwise(drawn))
        is_drawn_apart = bool(drawn) and crossings <= 1 + min(3, len(lines) // 8)
        if (are_prose[at] and are_prose[at + 1]) or (
            is_drawn_apart and not _are_level(columns, at)
        ):
            return strip
    return None


def _are_level(columns: list[Line], at: int) -> bool:
    """Whether one of two columns is short values, each level with a line of the other."""
    short, long = sorted(columns[at : at + 2], key=lambda each: median(len(p.text) for p in each))
    baselines = {round(phrase.baseline) for phrase in long}
    return all(len(p.text) < 20 and round(p.baseline) in baselines for p in short)


def _is_prose(column: Line, span: Span) -> bool:
    """Whether its lines are long, fill its width, and run on from one to the next."""
    if len(column) < 2 or span[1] - span[0] < 9 * column[0].size:
        return False
    lines = lines_of(column)
    full = [line[-1].right - line[0].left > 0.7 * (span[1] - span[0]) for line in lines]
    running = sum(
        is_full and _runs_on(line[-1].text, following[0].text)
        for is_full, line, following in zip(full, lines, lines[1:], strict=False)
    )
    return running >= max(1, 0.25 * len(lines)) and (len(lines) > 2 or len(column[0].text) > 30)


def _runs_on(text: str, following: str) -> bool:
    has_words = text.count(" ") >= 2 or not text.isascii()
    return has_words and following[0].isalpha() and not following[0].isupper()


def _is_beside(line: Line, strip: float, below: Line) -> bool:
    is_near = below[0].baseline - line[0].baseline < 2.2 * line[0].size
    return is_near and not any(phrase.left < strip < phrase.right for phrase in line)


def _sides(lines: list[Line], strip: float) -> list[Line]:
    phrases = [phrase for line in lines for phrase in line]
    sides = [[p for p in phrases if p.left < strip], [p for p in phrases if p.left >= strip]]
    return sides[::-1] if bidi.is_right_to_left("".join(p.text for p in phrases)) else sides


def _is_list(lines: list[Line]) -> bool:
    """Whether all that stands apart is numbers, before words."""
    return all(
        len(line) == 1
        or (
            len(line) == 2
            and (is_marker(line[0].text) or bool(_CLAUSE_NUMBER.fullmatch(line[0].text)))
            and line[1].left - line[0].right < 4 * line[1].size
            and not line[1].text[0].isdigit()
        )
        for line in lines
    )
