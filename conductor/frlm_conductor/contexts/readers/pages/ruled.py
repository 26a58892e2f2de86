"""Tables whose cells are all drawn with lines, which say where each cell starts and ends."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from frlm_conductor.contexts.readers.pages import bidi, notation
from frlm_conductor.contexts.readers.pages.phrases import (
    FIGURE,
    Phrase,
    Rule,
    Rules,
    joined,
    lines_of,
)

_NEAR_POINTS = 3.0
_MAX_PLACES = 100_000  # rows times columns
_MIN_FILLED_SHARE = 0.15  # of the cells; a grid with less text is a chart's
_LIST_LINES = 4

Place = tuple[int, int]  # a row and a column


def with_tables(phrases: Sequence[Phrase], across: Rules, down: Rules) -> list[Phrase]:
    """The phrases, with each such table as one phrase of several lines."""
    rest = list(phrases)
    for rows, columns in _grids(_whole(across), _whole(down)) if across and down else ():
        ys, xs = _edges(rows), _edges(columns)
        if min(len(xs), len(ys)) < 3 or len(xs) * len(ys) > _MAX_PLACES:
            continue
        inside = [p for p in rest if xs[0] < _middle(p) < xs[-1] and ys[0] < p.baseline < ys[-1]]
        if len(inside) > 1 and (text := _table(inside, xs, ys, Rules(rows), Rules(columns))):
            size, order, taken = inside[0].size, inside[0].order, set(inside)
            rest = [phrase for phrase in rest if phrase not in taken]
            rest.append(Phrase(xs[0], xs[-1], ys[0] + size, size, text.rstrip("\n"), order))
    return rest


def _middle(phrase: Phrase) -> float:
    return (phrase.left + phrase.right) / 2


def _whole(rules: Rules) -> list[Rule]:
    """Many programs draw a border cell by cell."""
    by_place: list[list[Rule]] = []
    for rule in rules.between(float("-inf"), float("inf")):
        if not by_place or rule.at - by_place[-1][0].at > _NEAR_POINTS:
            by_place.append([])
        by_place[-1].append(rule)
    result: list[Rule] = []
    for level in by_place:
        first = len(result)
        for rule in sorted(level, key=lambda each: each.start):
            if result[first:] and rule.start <= result[-1].end + _NEAR_POINTS:
                result[-1] = result[-1]._replace(end=max(rule.end, result[-1].end))
            else:
                result.append(rule._replace(at=level[0].at))
    return [rule for rule in result if rule.end - rule.start > 2 * _NEAR_POINTS]


def _grids(across: list[Rule], down: list[Rule]) -> Iterator[tuple[list[Rule], list[Rule]]]:
    """Each set of lines that touch."""
    if len(across) * len(down) > 10 * _MAX_PLACES:
        return
    unseen = set(across), set(down)
    for first in across:
        found: tuple[list[Rule], list[Rule]] = [], []
        waiting = [(first, 0)] * (first in unseen[0])
        unseen[0].discard(first)
        while waiting:
            rule, way = waiting.pop()
            found[way].append(rule)
            met = [
                each for each in unseen[1 - way] if _reaches(rule, each) and _reaches(each, rule)
            ]
            unseen[1 - way].difference_update(met)
            waiting += [(each, 1 - way) for each in met]
        yield found


def _reaches(rule: Rule, other: Rule) -> bool:
    return rule.start - _NEAR_POINTS <= other.at <= rule.end + _NEAR_POINTS


def _edges(rules: list[Rule]) -> list[float]:
    return sorted({rule.at for rule in rules})


def _table(
    phrases: list[Phrase], xs: list[float], ys: list[float], across: Rules, down: Rules
) -> str:
    """ "" if the lines leave some cells undivided."""
    origins: dict[Place, Place] = {}  # for each place, where the cell that covers it starts
    ends: dict[Place, Place] = {}
    for row, (top, bottom) in enumerate(pairwise(ys)):
        for column, (left, right) in enumerate(pairwise(xs)):
            origin = row, column
            if column and not down.part(left, left, (top + bottom) / 2):
                origin = origins[row, column - 1]
            elif row and not across.part(top, top, (left + right) / 2):
                origin = origins[row - 1, column]
            origins[row, column], ends[origin] = origin, (row, column)
    held: dict[Place, list[Phrase]] = defaultdict(list)
    for phrase in phrases:
        row = max(0, bisect_right(ys, phrase.baseline - 0.3 * phrase.size) - 1)
        held[origins[row, bisect_right(xs, _middle(phrase)) - 1]].append(phrase)
    cells = {origin: lines_of(each) for origin, each in held.items()}
    if len(cells) < _MIN_FILLED_SHARE * len(ends) or _is_undivided(list(cells.values())):
        return ""
    rows: list[list[notation.Cell]] = [[] for _ in ys[1:]]
    for (row, column), (last_row, last_column) in sorted(ends.items()):
        text = "\n".join(map(joined, cells.get((row, column), [])))
        rows[row].append(notation.Cell(text, last_column - column + 1, last_row - row + 1))
    is_backward = bidi.is_right_to_left("".join(phrase.text for phrase in phrases))
    return notation.table(rows, is_backward=is_backward)


def _is_undivided(cells: list[list[list[Phrase]]]) -> bool:
    """Whether a cell holds several figures, or cells hold lists: rows or columns of their own."""
    lists = 0
    for lines in cells:
        figures = sum(bool(FIGURE.fullmatch(phrase.text)) for line in lines for phrase in line)
        if figures > 2 or (figures == 2 and len(lines) == 2 == sum(map(len, lines))):
            return True
        lists += len(lines) >= _LIST_LINES and not any(line[0].text[0].islower() for line in lines)
    return lists > 1 and lists * 4 > len(cells)
