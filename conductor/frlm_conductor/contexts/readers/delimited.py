"""CSV and TSV: finds the delimiter and the header, or says why the file leaves them in doubt."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from frlm_conductor.contexts.readers.outcomes import Unreadable
from frlm_protocol.contexts import Table

_SAMPLE_ROWS = 200
_MIN_SPLIT_SHARE = 0.8
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_SEP_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*\r?\n', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9][0-9.,:/-]*")


class _Row(NamedTuple):
    cells: list[str]
    line: int
    end: int  # the byte after it
    before_blank: bool = False

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def numbers(self) -> set[int]:
        """The columns in which it has a number or a date."""
        return {at for at, cell in enumerate(self.cells) if _NUMBER.fullmatch(cell.strip())}


def layout(head: bytes, delimiter: str | None = None) -> Table | None:
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    if declared := _SEP_LINE.match(head, start):
        delimiter, start = declared[1].decode(), declared.end()
    samples = {each: _sample(head, start, each) for each in delimiter or _DELIMITERS}
    delimiter = delimiter or _delimiter(samples)
    rows = samples[delimiter]
    if not rows:
        return None
    width = max(_reach(rows[0]), _usual_reach(rows))
    header = _header(rows, width)
    # A column with no name still counts if a row that is as long as the header fills it.
    below = [row for row in rows if row.line >= header.line]
    width = max(_reach(row) for row in below if len(row.cells) <= len(header.cells))
    columns = _distinct(header.cells[:width])
    first_line = head.count(b"\n", 0, header.end) + 1
    return Table(columns, delimiter, header.end, first_line, may_have_totals=True)


def _sample(head: bytes, start: int, delimiter: str) -> list[_Row]:
    """The first rows that are not empty."""
    lines = head[start:].splitlines(keepends=True)
    csv.field_size_limit(max(csv.field_size_limit(), len(head)))
    reader = csv.reader((line.decode(errors="replace") for line in lines), delimiter=delimiter)
    rows: list[_Row] = []
    taken, end, skipped = 0, start, head.count(b"\n", 0, start)
    for cells in reader:
        end += sum(map(len, lines[taken : reader.line_num]))
        row, taken = _Row(cells, skipped + taken + 1, end), reader.line_num
        if any(cell.strip(" \t,;") for cell in cells):
            rows.append(row)
        elif rows:
            rows[-1] = rows[-1]._replace(before_blank=True)
        if len(rows) == _SAMPLE_ROWS:
            break
    return rows


def _delimiter(samples: dict[str, list[_Row]]) -> str:
    fits = {each: fit for each, rows in samples.items() if (fit := _fit(rows))}
    if not fits:  # one column, so the best delimiter is one that splits nothing
        return min(samples, key=lambda each: sum(len(row.cells) > 1 for row in samples[each]))
    best = [each for each, fit in fits.items() if fit == max(fits.values())]
    if "\t" in best:  # nobody types one inside a cell
        return "\t"
    if best[1:] and best[1] != "|":
        raise Unreadable(
            f"both {_DELIMITERS[best[0]]} and {_DELIMITERS[best[1]]} could separate its cells; "
            f"add a first line such as sep={best[1]}"
        )
    return best[0]


def _fit(rows: list[_Row]) -> tuple[float, float] | None:
    """How many of the rows a delimiter splits, and how evenly. None if it makes no table."""
    split = [index for index, row in enumerate(rows) if len(row.cells) > 1]
    if not split:
        return None
    if split[0] and (len(split) < 2 or len(split) < _MIN_SPLIT_SHARE * (len(rows) - split[0])):
        return None
    # A quote that is left at one end of a cell shows a cut through a quoted one.
    whole = [
        rows[index]
        for index in split
        if not any(cell.endswith('"') and cell.count('"') % 2 for cell in rows[index].cells)
    ]
    lengths = Counter(len(row.cells) for row in whole)
    return len(split) / len(rows), max(lengths.values(), default=0) / len(rows)


def _reach(row: _Row) -> int:
    """How many cells it has, up to the last that is filled."""
    return max(index for index, cell in enumerate(row.cells, 1) if cell.strip())


def _usual_reach(rows: list[_Row]) -> int:
    """The table's width: that of its widest row, passing over one with a stray delimiter."""
    lengths = Counter(len(row.cells) for row in rows)
    usual = max(lengths, key=lambda length: (length > 1 and lengths[length], length))
    return max(_reach(row) for row in rows if len(row.cells) <= usual)


def _is_title(rows: list[_Row], width: int, most_filled: int) -> bool:
    """Whether the first of these rows stands above the header."""
    row, *below = rows
    if not below:
        return False
    if len(row.filled) >= most_filled:  # as in "Exported,2024-01-01" over two columns
        return row.before_blank and bool(row.numbers) and not below[0].numbers
    for each in rows:
        if len(each.filled) >= most_filled:
            break
        if each.before_blank:  # a block of short rows, set apart
            return True
    is_sparse = len(row.filled) * 2 <= most_filled
    if is_sparse and _reach(row) < width:
        return True
    # A date or the names of column groups, over a row of names, over a column of numbers.
    has_names = len(below[0].filled) == most_filled and not below[0].numbers
    has_numbers = bool(below[1:] and set.intersection(*(each.numbers for each in below[1:])))
    return (is_sparse or bool(row.numbers)) and has_names and has_numbers


def _header(rows: list[_Row], width: int) -> _Row:
    most_filled = max(len(row.filled) for row in rows if _reach(row) <= width)
    header = next(
        row for at, row in enumerate(rows) if not _is_title(rows[at:], width, most_filled)
    )
    first = header.filled[0]
    if _NUMBER.fullmatch(first) and header is not rows[0] and len(rows[0].cells) >= width:
        return rows[0]  # not a title after all, but a header that leaves columns unnamed
    if _NUMBER.fullmatch(first) and header.cells[0].strip():
        raise Unreadable(
            f"line {header.line} starts with {first[:40]!r}, which looks like data; "
            "put a row above it that names every column"
        )
    if len(header.cells) < width:
        raise Unreadable(
            f"line {header.line} has {len(header.cells)} cells and the rows below have {width}; "
            "name every column if it is the header, or put an empty line under it if it is a title"
        )
    is_prose = len(header.cells) > 1 and header.cells[1].startswith(" ")
    if is_prose and len(rows[0].cells) == 1 and not rows[0].before_blank:
        raise Unreadable(
            f"line {rows[0].line} may be a title or the name of its only column; "
            "remove the title, or put the cells in quotes"
        )
    return header


def _distinct(cells: Sequence[str]) -> tuple[str, ...]:
    """Names that differ in more than letter case, since that is how `--column` matches."""
    names = [" ".join(cell.split()) for cell in cells]
    given = {name.casefold() for name in names}
    columns: dict[str, str] = {}
    for position, name in enumerate(names, 1):
        stem = column = name or f"column_{position}"
        count = 1
        while column.casefold() in columns or (column != name and column.casefold() in given):
            count += 1
            column = f"{stem}_{count}"
        columns[column.casefold()] = column
    return tuple(columns.values())
