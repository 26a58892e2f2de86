"""Rows as CSV, as JSON Lines and as a workbook."""

import csv
import io
import json
import math
from collections.abc import Iterable, Sequence
from datetime import date, time, timedelta
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Any, BinaryIO

from frlm_protocol.csv_cells import as_text
from frlm_protocol.errors import StorageError

if TYPE_CHECKING:
    from frlm.tables.originals import Originals

# Excel's own limits.
MAX_COLUMNS = 16_384
MAX_SHEET_ROWS = 1_048_576
MAX_XLSX_CELL_CHARS = 32_767
_DEFAULT_WIDTH = 9


def csv_header(columns: Sequence[str]) -> bytes:
    """Without a byte-order mark, Excel does not read the file as UTF-8."""
    return _csv([map(as_text, columns)]).encode("utf-8-sig") if columns else b""


def csv_rows(columns: Sequence[str], lines: Iterable[bytes]) -> bytes:
    places = {name: place for place, name in enumerate(columns)}

    def cells(line: bytes) -> list[str]:
        row = [""] * len(columns)
        for name, value in json.loads(line).items():
            row[places[name]] = as_text(cell_text(value))
        return row

    return _csv(map(cells, lines)).encode()


def write_xlsx(
    file: BinaryIO, columns: Sequence[str], lines: Iterable[bytes], originals: "Originals"
) -> None:
    """Text is never a formula. Rows that one sheet cannot hold go on in another."""
    import xlsxwriter
    from xlsxwriter.exceptions import XlsxFileError

    places = {name: place for place, name in enumerate(columns)}
    try:
        with xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True}) as book:
            style = cache(lambda code: book.add_format({"num_format": code}))
            bold = book.add_format({"num_format": "@", "bold": True})
            widths: dict[int, int] = {}  # a number or a date that does not fit is shown as ####

            def new_sheet() -> Any:
                sheet = book.add_worksheet()
                sheet.freeze_panes(1, 0)
                for column, name in enumerate(columns):
                    _write_text(sheet, 0, column, name, bold)
                return sheet

            sheet = new_sheet()
            for number, line in enumerate(lines):
                row = number % (MAX_SHEET_ROWS - 1) + 1
                if number and row == 1:
                    sheet = new_sheet()
                typed = originals.find(values := json.loads(line))
                for name, given in values.items():
                    column, text, cell = places[name], cell_text(given), typed.get(name)
                    value, code = (cell.value, cell.code) if cell else (given, "General")
                    if isinstance(value, int) and cell and not _is_typed(value):
                        value = float(value)  # it was one in the user's workbook
                    if _is_typed(value):
                        sheet.write(row, column, value, style(code))
                        widths[column] = max(widths.get(column, 0), len(text))
                    else:
                        _write_text(sheet, row, column, text, style("@"))
            for sheet, (column, width) in product(book.worksheets(), widths.items()):
                sheet.set_column(column, column, max(width + 2, _DEFAULT_WIDTH))
    except XlsxFileError as error:
        raise StorageError(str(error)) from error


def _is_typed(value: object) -> bool:
    """Whether Excel holds it as it is. It keeps 15 digits, and has no date before 1900."""
    if isinstance(value, int):
        return abs(value) < 10**15
    if isinstance(value, date):
        return value.year >= 1900
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, time | timedelta)


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    if len(text) > MAX_XLSX_CELL_CHARS:
        raise StorageError(
            f"a cell in row {row + 1:,} has {len(text):,} characters, and Excel holds "
            f"{MAX_XLSX_CELL_CHARS:,}; use .csv or .jsonl"
        )
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take this for its own markup, and leave it unescaped.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], style)
    elif text:
        sheet.write_string(row, column, text, style)


def cell_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _csv(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
