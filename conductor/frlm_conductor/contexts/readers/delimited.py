"""CSV and TSV: finds the delimiter and the header, or says why the file leaves them in doubt."""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise, zip_longest
from typing import NamedTuple

from frlm_conductor.contexts.readers.outcomes import Unreadable
from frlm_protocol import records
from frlm_protocol.contexts import Table

_SAMPLE_ROWS = 200
_MIN_SPLIT_SHARE = 0.8
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_SEP_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*\r?\n', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9][0-9.,:/-]*")
_YEAR = re.compile(r"(19|20)[0-9]{2}")
_MAX_HEADER_ROWS = 4
_MAX_TITLE_ROWS = 20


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


def layout(head: bytes, delimiter: str | None = None, first_line: int = 1) -> Table | None:
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    if declared := _SEP_LINE.match(head, start):
        delimiter, start = declared[1].decode(), declared.end()
    samples = {each: _sample(head, start, each) for each in delimiter or _DELIMITERS}
    padded = {each for each, rows in samples.items() if _is_padded(rows)}
    samples |= {each: _sample(head, start, each, is_padded=True) for each in padded}
    delimiter = delimiter or _delimiter(samples)
    rows = _with_groups_named(samples[delimiter])
    if not rows:
        return None
    width = max(_reach(rows[0]), _usual_reach(rows))
    header = _header(rows, width, is_padded=delimiter in padded)
    # A column with no name still counts if a row that is as long as the header fills it.
    below = [row for row in rows if row.line >= header.line]
    width = max(_reach(row) for row in below if len(row.cells) <= len(header.cells))
    return Table(
        distinct(header.cells[:width]),
        delimiter,
        header.end,
        head.count(b"\n", 0, header.end) + first_line,
        may_have_totals=True,
        is_checked=True,
        is_padded=delimiter in padded,
    )


def is_unicode_text(head: bytes) -> bool:
    """Whether it is a sheet as Excel's "Unicode Text" saves it: UTF-16, with tabs in each row."""
    text = head.decode("utf-16", errors="ignore").encode()
    rows = _sample(text, 0, "\t")
    filled = sum(len(row.filled) > 1 for row in rows)  # a tab that only indents fills one cell
    if filled < 2 or filled * 2 < len(rows) or min(_fit(rows) or [0]) < _MIN_SPLIT_SHARE:
        return False
    try:
        table = layout(text)
    except Unreadable:  # such as a log, which has no header
        return False
    return table is not None and table.delimiter == "\t"


def _sample(head: bytes, start: int, delimiter: str, *, is_padded: bool = False) -> list[_Row]:
    """The first rows that are not empty."""
    lines = head[start:].splitlines(keepends=True)
    table = Table((), delimiter, is_checked=True, is_padded=is_padded)
    rows: list[_Row] = []
    end, skipped = start, head.count(b"\n", 0, start)
    for record in records.delimited((line.decode(errors="replace") for line in lines), table):
        end += sum(map(len, lines[record.first : record.last + 1]))
        if any(cell.strip(" \t,;") for cell in record.cells) and records.is_record(record.cells):
            rows.append(_Row(record.cells, skipped + record.first + 1, end))
        elif rows:
            rows[-1] = rows[-1]._replace(before_blank=True)
        if len(rows) == _SAMPLE_ROWS:
            break
    return rows


def _is_padded(rows: list[_Row]) -> bool:
    """Whether most rows have a space beside each delimiter, as in a table that was typed."""
    split = [row.cells for row in rows if len(row.filled) > 1]
    spaced = sum(
        all(b[:1] in ("", " ") or a.endswith(" ") for a, b in pairwise(cells)) for cells in split
    )
    return spaced * 2 >= len(split) > 0


def _with_groups_named(rows: list[_Row]) -> list[_Row]:
    """Makes one row of a header's several, so that Q1 under Sales is `Sales Q1`."""
    for at in range(min(len(rows) - 2, _MAX_TITLE_ROWS)):
        for depth in range(min(_MAX_HEADER_ROWS, len(rows) - at - 1), 1, -1):
            block = rows[at : at + depth]
            if _is_grouped_header(block, rows[at + depth :]):
                names = zip_longest(*map(_spread, block[:-1]), block[-1].cells, fillvalue="")
                joined = [" ".join(dict.fromkeys(map(str.strip, each))).strip() for each in names]
                cells = [*joined[: max(map(_reach, block))], *[""] * len(joined)][: len(joined)]
                return [*rows[:at], block[-1]._replace(cells=cells), *rows[at + depth :]]
        if len(rows[at].filled) * 2 > len(rows[at + 1].cells) and len(rows[at].filled) > 2:
            break  # a header of one row
    return rows


def _is_grouped_header(block: list[_Row], below: list[_Row]) -> bool:
    """Whether the last row's names need those above: some are repeated, or stand only above."""
    *upper, names = block
    if any(row.before_blank for row in upper) or len(names.filled) < 2:
        return False
    if any(not _YEAR.fullmatch(row.cells[at].strip()) for row in block for at in row.numbers):
        return False
    spanned = [_spanned(row, names) for row in upper]
    if not all(spanned) or any(len(row.filled) == 1 and row.cells[0].strip() for row in upper):
        return False
    columns = set.union(*spanned)
    is_over_numbers = all(columns & row.numbers for row in islice(below, 3))
    if len(set(names.filled)) < len(names.filled):  # which a record may do, but not in turn
        named = list(zip(_spread(upper[-1]), names.cells, strict=False))
        in_groups = Counter(name for _, name in set(named) if name.strip())
        return is_over_numbers or sum(count > 1 for count in in_groups.values()) > 1
    stands_above = any(
        top.strip() and name.strip() in ("", top.strip())
        for top, name in zip(upper[0].cells, names.cells, strict=False)
    )
    return stands_above and is_over_numbers


def _spanned(groups: _Row, names: _Row) -> set[int]:
    """The named columns over which a group's name runs on from the column before."""
    spread = [*_spread(groups), *[""] * len(names.cells)]
    return {
        at
        for at, name in enumerate(names.cells)
        if at and name.strip() and spread[at] and spread[at] == spread[at - 1]
    }


def _spread(row: _Row) -> list[str]:
    """A name that stands over several columns is saved in the first, and the rest are empty."""
    name = ""
    return [name := cell.strip() or name for cell in row.cells]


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


def _header(rows: list[_Row], width: int, *, is_padded: bool) -> _Row:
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
    if is_padded and len(header.cells) > 1 and len(rows[0].cells) == 1 and not rows[0].before_blank:
        raise Unreadable(
            f"line {rows[0].line} may be a title or the name of its only column; "
            "remove the title, or put the cells in quotes"
        )
    return header


def distinct(cells: Sequence[str]) -> tuple[str, ...]:
    """Names that differ in more than letter case, since that is how `--column` matches."""
    names = [" ".join(cell.split()) for cell in cells]
    given = {name.casefold() for name in names}
    columns: dict[str, str] = {}
    repeats = Counter[str]()
    for position, name in enumerate(names, 1):
        stem = column = name or f"column_{position}"
        while column.casefold() in columns or (column != name and column.casefold() in given):
            repeats[stem.casefold()] += 1
            column = f"{stem}_{repeats[stem.casefold()] + 1}"
        columns[column.casefold()] = column
    return tuple(columns.values())
