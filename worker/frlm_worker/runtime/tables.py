"""The context's tables as records of text."""

import csv
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

import msgspec

from frlm_protocol.columns import is_record, shared_columns
from frlm_protocol.contexts import Gap
from frlm_worker.runtime import odd_rows
from frlm_worker.runtime.documents import Documents
from frlm_worker.runtime.sampling import sampled

# As dicts, records take up to twenty times their size in a file.
MAX_LISTED_BYTES = 16 * 2**20
MAX_CELL_CHARS = 2**31 - 1

Record = tuple[dict[str, str], int, int]  # with its first line and its last

_OBJECTS = msgspec.json.Decoder(dict[str, msgspec.Raw])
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
        for index, columns in self._columns.items():
            document = self._documents.listed[index]
            assert document.table
            head: list[Row] = []
            totals: list[Row] = []
            rows = self._records(index, totals) if document.table.may_have_totals else None
            overlong, first_overlong = 0, ""
            for row in rows or self._rows(index):
                if len(head) < odd_rows.HEAD_ROWS:
                    head.append(row)
                if len(row) > len(columns) and _has_surplus(row, columns):
                    overlong, first_overlong = overlong + 1, first_overlong or _place(row)
                yield row
            if index in self._looked_over:
                continue
            self._looked_over.add(index)
            if overlong:
                why = _OVERLONG if document.table.delimiter else _NO_OBJECT
                self._add_gap(Gap(_and_more(first_overlong, overlong), why, overlong))
            if totals:
                places = _and_more(_place(totals[0]), len(totals))
                print(f"{places} is a row of totals, and is left out", file=sys.stderr)
            if head and document.table.delimiter and odd_rows.may_be_units(head):
                self._add_gap(Gap(_place(head[0]), _UNITS))

    def _records(self, index: int, totals: list[Row]) -> Iterator[Row]:
        """A table's rows, less those that it moves to `totals`."""
        held: Row | None = None  # it is a record, unless it proves to be the last row
        count = 0
        for row in self._rows(index):
            is_labelled = odd_rows.has_total_label(row)
            if is_labelled and odd_rows.is_subtotal(row):
                totals.append(row)
                continue
            if held:
                yield held
            held, count = row if is_labelled and count else None, count + 1
            if not held:
                yield row
        if held:
            above = (row for row in self._rows(index) if not odd_rows.has_total_label(row))
            if odd_rows.is_total(held, above):
                totals.append(held)
            else:
                self._add_gap(Gap(_place(held), _DOUBTFUL_TOTAL))
                yield held

    def _rows(self, index: int) -> Iterator[Row]:
        document, columns = self._documents.listed[index], self._columns[index]
        assert document.table
        lines = _lines(self._documents.blocks(index, document.table.start))
        if delimiter := document.table.delimiter:
            records = _delimited(lines, columns, delimiter)
        else:
            records = _objects(lines, dict(zip(document.table.columns, columns, strict=True)))
        start = document.table.first_line
        for cells, first, last in records:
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


def _place(row: Row) -> str:
    return f"{row.file}:{row.lines[0]}"


def _and_more(first: str, count: int) -> str:
    return first if count == 1 else f"{first} (and {count - 1:,} more)"


def _has_surplus(row: Row, columns: Sequence[str]) -> bool:
    """A line of JSON Lines may also have keys that the first lines lack, and is none the worse."""
    return any(name.startswith("extra ") for name in islice(row, len(columns), None))


def _lines(blocks: Iterable[bytes]) -> Iterator[str]:
    """With their ends, which a cell of several lines keeps."""
    rest = b""
    for block in blocks:
        *whole, rest = (rest + block).splitlines(keepends=True) or [b""]
        yield from (line.decode(errors="replace") for line in whole)
    if rest:
        yield rest.decode(errors="replace")


def _delimited(lines: Iterable[str], columns: Sequence[str], delimiter: str) -> Iterator[Record]:
    csv.field_size_limit(MAX_CELL_CHARS)
    reader = csv.reader(lines, delimiter=delimiter)
    first = 0
    for cells in reader:
        if is_record(cells):
            record = dict(zip_longest(columns, cells[: len(columns)], fillvalue=""))
            yield _with_surplus(record, cells[len(columns) :]), first, reader.line_num - 1
        first = reader.line_num


def _objects(lines: Iterable[str], names: dict[str, str]) -> Iterator[Record]:
    for number, line in enumerate(lines):
        if line.strip():
            record = dict.fromkeys(names.values(), "")
            try:
                fields = _OBJECTS.decode(line).items()
                record.update({names.get(key, key): _text(value) for key, value in fields})
            except msgspec.DecodeError:
                _with_surplus(record, [line.strip()])
            yield record, number, number


def _text(value: msgspec.Raw) -> str:
    """Any value but a string stays as it was written, so `1.10` is not 1.1."""
    written = bytes(value).decode()
    if written.startswith('"'):
        return msgspec.json.decode(written, type=str)
    return "" if written == "null" else written


def _with_surplus(record: dict[str, str], cells: Sequence[str]) -> dict[str, str]:
    for number, cell in enumerate(cells, 1):
        if cell:
            name = f"extra {number}"
            while name in record:
                name += "_"
            record[name] = cell
    return record
