"""The context's tables as records of text."""

import functools
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

import msgspec

from frlm_protocol import records
from frlm_protocol.columns import shared_columns
from frlm_protocol.contexts import Document, Gap, Table
from frlm_worker.runtime import odd_rows
from frlm_worker.runtime.documents import Documents
from frlm_worker.runtime.sampling import sampled

# As dicts, records take up to twenty times their size in a file.
MAX_LISTED_BYTES = 16 * 2**20

Cells = tuple[dict[str, str], int, int]  # a record, with its first line and its last

_STRINGS = msgspec.json.Decoder(str)
_OBJECTS = msgspec.json.Decoder(dict[str, msgspec.Raw])

# What is said of a row that was read in one sure way.
_TOTAL = "is a row of totals, and is left out"
_REPEATED_HEADER = "repeats the header, and is left out"
_FOOTNOTE = "is a note under the table, and is left out"
_STRAY_QUOTE = "has a quote that does not enclose its cell, which is read as text"
_NOTICES = (_TOTAL, _REPEATED_HEADER, _FOOTNOTE, _STRAY_QUOTE)

# Why a row is a gap.
_OVERLONG = (
    "more cells than the header, so some may be in the wrong column; "
    "quote any cell that holds the delimiter, with no space before the quote"
)
_NO_OBJECT = "not a JSON object, so it has no columns; mend the line"
_UNITS = (
    "it may be a row of units, and was read as a record; "
    "remove it, or move it down if it is a record"
)
_DOUBTFUL_TOTAL = (
    "it looks like a total but does not add up, and was read as a record; "
    "remove it, or move it up if it is a record"
)
_SECOND_HEADER = (
    "it may be the header of a second table, and was read as a record; "
    "save each table in a file of its own, or remove the empty row above it"
)
_OPEN_QUOTE = (
    "a cell opens a quote and does not close it, so its row may have been cut short; "
    'close the quote, and write a quote inside a cell as ""'
)
_SWALLOWED_ROWS = (
    "a quoted cell runs over lines that look like rows of their own; "
    'if its quote is part of the text, enclose the cell in quotes and write that one as ""'
)


class Row(dict[str, str]):
    """A record of a table: a `dict` of text that knows where it came from."""

    __slots__ = ("file", "lines")

    file: str
    lines: tuple[int, int]
    """The first and the last, counted from 1."""


class Rows(Sequence[Row]):
    """Records that are read afresh for each pass, so that few are in memory at once."""

    def __init__(self, documents: Documents, add_gap: Callable[[Gap], None]) -> None:
        self._documents = documents
        self._add_gap = add_gap
        self._columns = shared_columns(documents.listed)
        self._looked_over: set[int] = set()
        self.size_bytes = sum(documents.listed[index].size_bytes for index in self._columns)

    def __iter__(self) -> Iterator[Row]:
        for index in self._columns:
            document = self._documents.listed[index]
            assert document.table
            findings = _Findings(document)
            head: list[Row] = []
            read = self._without_totals if document.table.may_have_totals else self._rows
            for row in read(index, findings):
                if len(head) < odd_rows.HEAD_ROWS:
                    head.append(row)
                yield row
            if head and document.table.delimiter and odd_rows.may_be_units(head):
                findings.add(_UNITS, head[0].lines[0])
            if index not in self._looked_over:
                self._looked_over.add(index)
                findings.report(self._add_gap)

    def _without_totals(self, index: int, findings: "_Findings") -> Iterator[Row]:
        held: Row | None = None  # it is a record, unless it proves to be the last row
        count = 0
        for row in self._rows(index, findings):
            is_labelled = odd_rows.has_total_label(row)
            if is_labelled and odd_rows.is_subtotal(row):
                findings.add(_TOTAL, row.lines[0])
                continue
            if held:
                yield held
            held, count = row if is_labelled and count else None, count + 1
            if not held:
                yield row
        if held:
            again = self._rows(index, _Findings(self._documents.listed[index]))
            if odd_rows.is_total(held, (row for row in again if not odd_rows.has_total_label(row))):
                findings.add(_TOTAL, held.lines[0])
            else:
                findings.add(_DOUBTFUL_TOTAL, held.lines[0])
                yield held

    def _rows(self, index: int, findings: "_Findings") -> Iterator[Row]:
        document, columns = self._documents.listed[index], self._columns[index]
        assert document.table
        lines = records.lines_of(self._documents.blocks(index, document.table.start))
        read = _delimited if document.table.delimiter else _objects
        start = document.table.first_line

        def note(finding: str, line: int) -> None:
            findings.add(finding, start + line)

        for cells, first, last in read(lines, document.table, columns, note):
            row = Row(cells)
            row.file, row.lines = document.name, (start + first, start + last)
            yield row

    @functools.cached_property
    def _length(self) -> int:
        return sum(1 for _ in self)

    def __len__(self) -> int:
        return self._length

    def __bool__(self) -> bool:
        return any(self)

    def __getitem__(self, at: int | slice) -> Any:
        """Only what counts from the end takes a pass to find the length."""
        if not isinstance(at, slice):
            number = at if at >= 0 else at + len(self)
            if number < 0 or (row := next(islice(self, number, None), None)) is None:
                raise IndexError(f"there is no row {at}")
            return row
        if min(at.start or 0, at.stop or 0, at.step or 0) >= 0:
            return list(islice(self, at.start, at.stop, at.step))
        if not (numbers := range(len(self))[at]):
            return []
        first, last = sorted((numbers[0], numbers[-1]))
        rows = list(islice(self, first, last + 1, abs(numbers.step)))
        return rows if numbers.step > 0 else rows[::-1]

    def __repr__(self) -> str:
        return f"<the rows of {self.size_bytes:,} bytes of tables; loop over them, or slice them>"


def read_rows(
    documents: Documents, sample: int | None, seed: int, add_gap: Callable[[Gap], None]
) -> Sequence[Row]:
    rows = Rows(documents, add_gap)
    if sample is None and rows.size_bytes > MAX_LISTED_BYTES:
        return rows
    return sampled(iter(rows), sample, seed)


class _Findings:
    """The odd rows of one table: how many of each kind, and where the first is."""

    def __init__(self, document: Document) -> None:
        self._name = document.name
        self._lines: dict[str, int] = {}
        self._counts = Counter[str]()

    def add(self, finding: str, line: int) -> None:
        self._lines.setdefault(finding, line)
        self._counts[finding] += 1

    def report(self, add_gap: Callable[[Gap], None]) -> None:
        for finding, count in self._counts.items():
            more = f" (and {count - 1:,} more)" if count > 1 else ""
            place = f"{self._name}:{self._lines[finding]}{more}"
            if finding in _NOTICES:
                print(place, finding, file=sys.stderr)
            else:
                add_gap(Gap(place, finding, count))


def _delimited(
    lines: Iterable[str], table: Table, columns: Sequence[str], note: Callable[[str, int], None]
) -> Iterator[Cells]:
    found: Iterator[records.Record] = (
        each for each in records.delimited(lines, table) if records.is_record(each.cells)
    )
    if table.is_checked:
        found = _checked(found, table, note)
    for cells, first, last, _, _ in found:
        record = dict(zip_longest(columns, cells[: len(columns)], fillvalue=""))
        if any(surplus := cells[len(columns) :]):
            note(_OVERLONG, first)
        yield _with_surplus(record, surplus), first, last


def _checked(
    found: Iterable[records.Record], table: Table, note: Callable[[str, int], None]
) -> Iterator[records.Record]:
    """Leaves out repeated headers and closing notes, and notes the rows that are in doubt."""
    width = len(table.columns)
    above: records.Record | None = None
    notes: list[records.Record] = []  # they are records, unless the table ends with them
    stray_line, most_notes = 0, odd_rows.MAX_NOTES
    for record in found:
        cells = record.cells
        if record.has_stray_quote:
            stray_line = record.first
            note(_STRAY_QUOTE, stray_line)
        if (record.has_stray_quote or record.follows_stray_quote) and len(cells) < width:
            note(_OPEN_QUOTE, stray_line)
        if record.last > record.first and odd_rows.holds_rows(cells, table):
            note(_SWALLOWED_ROWS, record.first)
        if odd_rows.is_header(cells, table.columns):
            note(_REPEATED_HEADER, record.first)
            continue
        if above and (notes or record.first > above.last + 1):  # set apart by an empty row
            if len(notes) < most_notes and odd_rows.may_be_note(cells, above.cells):
                notes.append(record)
                continue
            if odd_rows.may_be_header(cells, above.cells):
                note(_SECOND_HEADER, record.first)
            yield from notes
            notes, most_notes = [], 0  # an empty row does not end this table
        yield (above := record)
    for record in notes:
        note(_FOOTNOTE, record.first)


def _objects(
    lines: Iterable[str], table: Table, columns: Sequence[str], note: Callable[[str, int], None]
) -> Iterator[Cells]:
    names = dict(zip(table.columns, columns, strict=True))
    for number, line in enumerate(lines):
        fields = _fields(line)
        if fields is None and table.is_checked:
            if not records.is_json_record(line):
                continue
            fields = _fields(records.strict_json(line.encode()))
        record = dict.fromkeys(columns, "")
        if fields is not None:
            record.update((names.get(key, key), text) for key, text in fields)
            yield record, number, number
        elif line.strip():
            note(_NO_OBJECT, number)
            yield _with_surplus(record, [line.strip()]), number, number


def _fields(line: str | bytes) -> list[tuple[str, str]] | None:
    try:
        return [(key, _text(value)) for key, value in _OBJECTS.decode(line).items()]
    except (ValueError, RecursionError):
        return None


def _text(value: msgspec.Raw) -> str:
    """Any value but a string stays as it was written, so `1.10` is not 1.1."""
    if memoryview(value)[0] == ord('"'):
        return _STRINGS.decode(value)
    written = bytes(value).decode()
    return "" if written == "null" else written


def _with_surplus(record: dict[str, str], cells: Sequence[str]) -> dict[str, str]:
    for number, cell in enumerate(cells, 1):
        if cell:
            name = f"extra {number}"
            while name in record:
                name += "_"
            record[name] = cell
    return record
