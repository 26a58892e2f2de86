"""Rows as CSV, as JSON Lines and as a workbook."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

from frlm.tables.cells import as_text
from frlm_protocol.errors import StorageError

# Excel's own limits.
MAX_COLUMNS = 16_384
MAX_SHEET_ROWS = 1_048_576
MAX_XLSX_CELL_CHARS = 32_767


def csv_header(columns: Sequence[str]) -> bytes:
    """Without a byte-order mark, Excel does not read the file as UTF-8."""
    return _csv([map(as_text, columns)]).encode("utf-8-sig") if columns else b""


def csv_rows(columns: Sequence[str], lines: Iterable[bytes]) -> bytes:
    places = {name: place for place, name in enumerate(columns)}

    def cells(line: bytes) -> list[str]:
        row = [""] * len(columns)
        for name, value in json.loads(line).items():
            row[places[name]] = as_text(_cell(value))
        return row

    return _csv(map(cells, lines)).encode()


def write_xlsx(file: BinaryIO, columns: Sequence[str], lines: Iterable[bytes]) -> None:
    """Every cell is typed as text. Rows that one sheet cannot hold go on in another."""
    import xlsxwriter
    from xlsxwriter.exceptions import XlsxFileError

    try:
        with xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True}) as book:
            text = book.add_format({"num_format": "@"})
            bold = book.add_format({"num_format": "@", "bold": True})

            def new_sheet() -> Any:
                sheet = book.add_worksheet()
                sheet.freeze_panes(1, 0)
                _write_row(sheet, 0, columns, bold)
                return sheet

            sheet = new_sheet()
            for number, line in enumerate(lines):
                row = number % (MAX_SHEET_ROWS - 1)
                if number and not row:
                    sheet = new_sheet()
                _write_row(sheet, row + 1, _cells(columns, line), text)
    except XlsxFileError as error:
        raise StorageError(str(error)) from error


def _write_row(sheet: Any, row: int, cells: Sequence[str], style: Any) -> None:
    for column, cell in enumerate(cells):
        if len(cell) > MAX_XLSX_CELL_CHARS:
            raise StorageError(
                f"a cell in row {row + 1:,} has {len(cell):,} characters, and Excel holds "
                f"{MAX_XLSX_CELL_CHARS:,}; use .csv or .jsonl"
            )
        if cell.startswith("<r>") and cell.endswith("</r>"):
            # XlsxWriter would take this for its own markup, and leave it unescaped.
            sheet.write_rich_string(row, column, cell[0], cell[1], cell[2:], style)
        elif cell:
            sheet.write_string(row, column, cell, style)


def _cells(columns: Sequence[str], line: bytes) -> list[str]:
    row = json.loads(line)
    return [_cell(row.get(column)) for column in columns]


def _cell(value: object) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _csv(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
