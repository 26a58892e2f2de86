"""What the readers of workbooks share: the cells that a person sees, as one CSV text a table."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from frlm_conductor.contexts.readers import delimited, format_of
from frlm_conductor.contexts.readers.outcomes import Converted, Text, Unreadable, not_a_table
from frlm_protocol.contexts import Gap, Skip
from frlm_protocol.plurals import plural

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_MAX_NOTE_ROWS = 20
_NOTES_TITLE = re.compile(r"(?i)(notes?|read ?me|about|info(rmation)?|cover|instructions?|legend)")
_NO_NAME = re.compile(r"(?i)\W*|\W*\d.*|n/?a|n\.a\.|none|null|tb[acd]|unknown|.*\btotals?\W*|sum")
_MERGED_AMOUNT = (
    "a number that is merged over several rows stands in each, so a sum would count it for each; "
    "unmerge it, and fill it in where it belongs"
)


class Cell(NamedTuple):
    text: str  # as it is shown
    value: object = None  # a number, date, time or truth value; None for text
    code: str = "General"  # its number format
    is_bold: bool = False


Row = dict[int, Cell]  # by column; empty cells are absent


@dataclass
class Sheet:
    """Rows and columns count from 0."""

    title: str
    is_hidden: bool = False
    rows: dict[int, Row] = field(default_factory=dict)
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    merged: list[tuple[int, range]] = field(default_factory=list)  # a first column, and its rows
    notes: list[str] = field(default_factory=list)  # comments and text boxes


class Block(NamedTuple):
    """One table of a sheet, with its title and any notes under it."""

    name: str
    rows: dict[int, Row]
    first_row: int

    @property
    def columns(self) -> range:
        filled = {column for row in self.rows.values() for column in row}
        return range(min(filled), max(filled) + 1)

    def as_csv(self) -> bytes:
        text, columns, blank = io.StringIO(), self.columns, Cell("")
        writer = csv.writer(text, lineterminator="\r\n")  # so that either in a cell gets quotes
        at = self.first_row
        for number, row in self.rows.items():
            text.write("\n" * (number - at))
            writer.writerow([row.get(column, blank).text for column in columns])
            text.seek(text.tell() - 2)
            text.write("\n")
            at = number + 1
        text.truncate()
        return text.getvalue().encode(errors="replace")


def as_tables(sheets: Iterable[Sheet]) -> Iterator[Converted]:
    found: list[Block] = []
    notes: list[Text] = []
    for sheet in sheets:
        if sheet.is_hidden:
            yield Skip(f"#{sheet.title}", "a hidden sheet", may_hold_answer=True)
            continue
        yield from _hidden_in(sheet)
        yield from _merged_amounts(sheet)
        found += blocks(sheet)
        if sheet.notes:
            text = "".join(f"{note}\n" for note in sheet.notes).encode(errors="replace")
            notes.append(Text(text, f"#{sheet.title} [notes]"))
    has_table = any(len(block.columns) > 1 for block in found)
    for block in found:
        data, line = block.as_csv(), block.first_row + 1
        text_only = Text(data, f"#{block.name}" if found[1:] else "", first_line=line)
        try:
            is_notes = has_table and _is_notes(block)
            yield text_only._replace(table=None if is_notes else delimited.layout(data, ",", line))
        except Unreadable as cause:
            yield from (text_only, not_a_table(text_only.part, cause))
    yield from notes


def records_in(path: Path) -> Iterator[list[dict[str, Cell]]]:
    """For each table of a workbook, its rows by the names of their columns, in lower case."""
    reader = import_module(f"{__package__}.{format_of(path.name).module}")
    for sheet in reader.sheets(path.read_bytes()):
        for block in () if sheet.is_hidden else blocks(sheet):
            with suppress(Unreadable):
                if table := delimited.layout(block.as_csv(), ","):
                    names = dict(zip(block.columns, map(str.casefold, table.columns), strict=False))
                    yield [
                        {names[column]: cell for column, cell in row.items() if column in names}
                        for row in block.rows.values()
                    ]


def blocks(sheet: Sheet) -> Iterator[Block]:
    """Its visible cells. A table ends where an empty row is followed by another header."""
    rows = _visible(sheet)
    numbers, starts = list(rows), [0]
    above = _Above()
    gap: int | None = None  # the first of the rows since an empty one, while they may be titles
    for at, number in enumerate(numbers):
        skipped = range(numbers[at - 1] + 1, number) if at else ()
        if gap is None and not sheet.hidden_rows.issuperset(skipped):
            gap = at
        if len(row := rows[number]) > 1:
            if gap is not None and number + 1 in rows and above.ends_at(row, rows[number + 1]):
                starts.append(gap)
                above = _Above()
            above.add(row)
            gap = None
    for count, (start, end) in enumerate(zip(starts, [*starts[1:], len(rows)], strict=True), 1):
        if part := {number: rows[number] for number in numbers[start:end]}:
            name = sheet.title if count == 1 else f"{sheet.title} [table {count}]"
            yield Block(name, part, numbers[start] if start else 0)


def pictures_in(package: ZipFile, folder: str) -> Iterator[Skip]:
    if count := sum(name.startswith(folder) and name != folder for name in package.namelist()):
        yield Skip(f" ({plural(count, 'picture')})", "a picture", may_hold_answer=True)


def struck(text: str) -> str:
    """It is marked and not dropped, since `--out` gives the user's cells back."""
    return f"~~{text}~~" if text.strip() else text


class _Above:
    """The rows of a table so far."""

    def __init__(self) -> None:
        self._header: Row = {}
        self._last: Row = {}
        self._words: dict[int, set[str]] = {}  # by column, below the header
        self._count = 0

    def add(self, row: Row) -> None:
        if not self._count and (len(row) > len(self._header) or _has_values(self._header)):
            self._header = row  # what came before was a title
            return
        self._last, self._count = row, self._count + 1
        for column, cell in row.items():
            if cell.value is None:
                self._words.setdefault(column, set()).add(cell.text)

    def ends_at(self, row: Row, below: Row) -> bool:
        """Whether this is another header: names, in bold or over a column of numbers."""
        names = [cell.text for cell in row.values()]
        if not self._count or _has_values(row) or any(map(_NO_NAME.fullmatch, names)):
            return False
        if names == [cell.text for cell in self._header.values()]:
            return False  # `rows()` passes over it
        if any(cell.text in self._words.get(column, ()) for column, cell in row.items()):
            return False
        is_bold = [all(cell.is_bold for cell in each.values()) for each in (self._last, row, below)]
        numeric = self._last.keys() - self._words.keys()
        return is_bold == [False, True, False] or bool(numeric & row.keys())


def _has_values(row: Row) -> bool:
    return any(cell.value is not None for cell in row.values())


def _visible(sheet: Sheet) -> dict[int, Row]:
    """A cell that is merged downwards stands in each of its rows that has other cells."""
    for column, numbers in sheet.merged:
        if cell := sheet.rows.get(numbers[0], {}).get(column):
            for number in numbers:
                if row := sheet.rows.get(number):
                    row[column] = cell
    used = sorted({column for row in sheet.rows.values() for column in row})
    shown = [
        each for each in range(used[-1] + 1 if used else 0) if each not in sheet.hidden_columns
    ]
    places = {column: place for place, column in enumerate(shown)}
    rows = (
        (number, {places[column]: row[column] for column in sorted(row) if column in places})
        for number, row in sorted(sheet.rows.items())
        if number not in sheet.hidden_rows
    )
    return {number: row for number, row in rows if row}


def _hidden_in(sheet: Sheet) -> Iterator[Skip]:
    columns = {column for row in sheet.rows.values() for column in row}
    counts = {
        "row": sum(bool(sheet.rows.get(number)) for number in sheet.hidden_rows),
        "column": len(columns & sheet.hidden_columns),
    }
    for noun, count in counts.items():
        if count:
            what = f"#{sheet.title} ({plural(count, noun)})"
            yield Skip(what, "hidden or filtered out", may_hold_answer=True)


def _merged_amounts(sheet: Sheet) -> Iterator[Gap]:
    """Such a number may be each row's, or their total. In the first column it names its rows."""
    first = min((min(row) for row in sheet.rows.values() if row), default=0)
    lines = [
        numbers[0] + 1
        for column, numbers in sheet.merged
        if column != first and column not in sheet.hidden_columns
        if (cell := sheet.rows.get(numbers[0], {}).get(column)) and type(cell.value) in (int, float)
        if any(sheet.rows.get(each) and each not in sheet.hidden_rows for each in numbers[1:])
    ]
    if lines:
        more = f" and {len(lines) - 1:,} more" * (len(lines) > 1)
        yield Gap(f"#{sheet.title} (row {min(lines)}{more})", _MERGED_AMOUNT, len(lines))


def _is_notes(block: Block) -> bool:
    """A few lines in one column, whose sheet or first line does not read like a table's."""
    if len(block.columns) > 1 or len(block.rows) > _MAX_NOTE_ROWS:
        return False
    (first,) = next(iter(block.rows.values())).values()
    is_prose = len(first.text.split()) > 3 or len(block.rows) == 1
    return is_prose or bool(_NOTES_TITLE.fullmatch(block.name))
