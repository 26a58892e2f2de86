"""Finds a table's columns and rows from the places of its phrases."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import pairwise

from frlm_conductor.contexts.readers.pages import bidi, notation
from frlm_conductor.contexts.readers.pages.phrases import FIGURE, Phrase, Rules

Line = list[Phrase]
_Row = dict[int, list[Phrase]]  # by column

_MAX_EMPTY_CELLS = 30  # for each that is filled; past this it is a drawing's labels
_MIN_RIVER_EM = 1.6


class _Columns:
    """Spans from left to right, of which no two overlap."""

    def __init__(self) -> None:
        self.lefts: list[float] = []
        self.rights: list[float] = []

    def under(self, left: float, right: float) -> range:
        return range(bisect_right(self.rights, left), bisect_left(self.lefts, right))

    def add(self, phrase: Phrase) -> None:
        """One that lies over several columns spans them, and changes none."""
        found = self.under(phrase.left, phrase.right)
        if not found:
            self.lefts.insert(found.start, phrase.left)
            self.rights.insert(found.start, phrase.right)
        elif len(found) == 1:
            self.lefts[found.start] = min(self.lefts[found.start], phrase.left)
            self.rights[found.start] = max(self.rights[found.start], phrase.right)

    def join(self, at: int) -> None:
        """Makes one of this column and the next."""
        del self.rights[at], self.lefts[at + 1]

    def of(self, phrase: Phrase) -> int:
        return min(self.under(phrase.left, phrase.right).start, len(self.lefts) - 1)


class Grids:
    """Remembers the last table, whose columns a later part of it may leave empty."""

    def __init__(self) -> None:
        self._last = _Columns()

    def table(self, lines: list[Line], across: Rules) -> str | None:
        """None if the lines are better read as they stand."""
        columns = _columns(lines)
        spans = list(zip(columns.lefts, columns.rights, strict=True))
        places = [self._last.under(*span) for span in spans]
        is_continued = 1 < len(spans) <= len(self._last.lefts) and all(len(p) == 1 for p in places)
        is_continued = is_continued and len({place.start for place in places}) == len(spans)
        if is_continued := is_continued and len(spans) * 2 >= len(self._last.lefts):
            columns.lefts, columns.rights = list(self._last.lefts), list(self._last.rights)
            for place, span in zip(places, spans, strict=True):
                columns.lefts[place.start], columns.rights[place.start] = span
        elif len(spans) == 1 or _is_text(lines):
            return None
        count = len(columns.lefts)
        if len(lines) * count > _MAX_EMPTY_CELLS * sum(map(len, lines)):
            return None
        rows = _rows(lines, columns, across)
        if not is_continued and sum(len(row) == 1 for row in rows) > 0.6 * len(rows):
            return None
        self._last = columns
        is_backward = bidi.is_right_to_left("".join(p.text for line in lines for p in line))
        order = range(count)[:: -1 if is_backward else 1]
        return "".join(notation.row(_cell(row.get(at, [])) for at in order) for row in rows)


def _is_text(lines: list[Line]) -> bool:
    """Whether it is one line, or a few whose wide spaces happen to lie below each other."""
    if sum(len(line) > 1 for line in lines) + sum(len(line) == 1 for line in lines[:1]) < 2:
        return True
    pairs = [pair for line in lines for pair in pairwise(line)]
    return len(lines) < 5 and all(
        b.left - a.right < _MIN_RIVER_EM * a.size and not FIGURE.fullmatch(b.text) for a, b in pairs
    )


def _columns(lines: list[Line]) -> _Columns:
    columns = _Columns()
    # Narrow phrases first, so that a heading over two columns finds both there.
    for phrase in sorted((p for line in lines for p in line), key=lambda p: p.right - p.left):
        columns.add(phrase)
    # A heading may stand to the left of a column of figures, and touch none of them.
    filled: list[set[int]] = [set() for _ in columns.lefts]
    for number, line in enumerate(lines):
        for phrase in line:
            filled[columns.of(phrase)].add(number)
    at = 0
    while at + 1 < len(filled):
        left, right = filled[at : at + 2]
        if len(lines[0]) > 1 and {0} in (left, right) and not left & right:
            columns.join(at)
            filled[at : at + 2] = [left | right]
        at += 1
    return columns


def _rows(lines: list[Line], columns: _Columns, across: Rules) -> list[_Row]:
    """Lines are one row where a cell's text wraps from one to the next."""
    placed: list[_Row] = []
    ends: list[int] = []  # for each line, the last to which a cell that starts in it runs
    lowest: dict[int, tuple[Phrase, int]] = {}  # by column, its last phrase and that cell's line
    for number, line in enumerate(lines):
        placed.append(defaultdict(list))
        ends.append(number)
        for phrase in line:
            column, first = columns.of(phrase), number
            placed[-1][column].append(phrase)
            if column in lowest and _wraps(lowest[column][0], phrase, across):
                first = lowest[column][1]
                ends[first] = number
            lowest[column] = phrase, first
    rows: list[_Row] = []
    start = reached = 0
    for number, end in enumerate(ends):
        if (reached := max(reached, end)) == number:
            rows += _as_one(placed[start : number + 1], across)
            start = number + 1
    return rows


def _wraps(above: Phrase, phrase: Phrase, across: Rules) -> bool:
    """A cell's lines are drawn one after the other. Failing that, a small letter tells."""
    if not 0 < phrase.baseline - above.baseline < 1.65 * phrase.size:
        return False
    if FIGURE.fullmatch(above.text) and FIGURE.fullmatch(phrase.text):
        return False
    if across.part(above.baseline + 0.2 * above.size, phrase.top, phrase.left + phrase.size / 4):
        return False
    return phrase.order == above.order + 1 if above.order >= 0 else phrase.text[0].islower()


def _as_one(lines: list[_Row], across: Rules) -> list[_Row]:
    """The lines as one row, if each column then has one cell."""
    if len(lines) == 1:
        return lines
    row: _Row = defaultdict(list)
    for line in lines:
        for column, phrases in line.items():
            if row[column] and not _wraps(row[column][-1], phrases[0], across):
                return lines
            row[column] += phrases
    # A heading on a line of its own is drawn just before the first cell of the row below it.
    is_heading = set(lines[0]) == {0} and len(row[0]) > 1 and not row[0][1].text[0].islower()
    is_heading = is_heading and all(set(line) == {0} for line in lines[:-1])
    is_by_column = len(lines) > 2 and len(row) > 1 and all(set(line) == set(row) for line in lines)
    is_by_column = is_by_column and not any(
        p.text[0].islower() for each in row.values() for p in each[1:]
    )
    return lines if is_heading or is_by_column or len(row) == 1 else [row]


def _cell(phrases: list[Phrase]) -> str:
    return "\n".join(phrase.text for phrase in phrases)
