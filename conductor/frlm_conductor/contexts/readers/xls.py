"""Excel 97 to 2003 workbooks, through xlrd."""

import io
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import xlrd
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_timedelta_format
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

from frlm_conductor.contexts.readers import xlsx
from frlm_conductor.contexts.readers.cell_formats import shown
from frlm_conductor.contexts.readers.outcomes import ENCRYPTED, Converted, Unreadable
from frlm_conductor.contexts.readers.pages.notation import finished, lowered, raised
from frlm_conductor.contexts.readers.sheets import Cell, Sheet, as_tables, struck

_DATE_FORMATS = (14, 22)  # built in, and shown as the viewer's locale has them


def convert(data: bytes) -> Iterator[Converted]:
    return xlsx.convert(data) if data.startswith(b"PK") else as_tables(sheets(data))


def sheets(data: bytes) -> Iterator[Sheet]:
    if data.startswith(b"PK"):
        yield from xlsx.sheets(data)
        return
    if b"\0" not in data[:512] or data.startswith((b"\xff\xfe", b"\xfe\xff")):
        suffix = ".html" if b"<" in data[:16] else ".csv"  # as many web sites export
        raise Unreadable(f"it is text, and not a workbook; end its name in {suffix}")
    try:
        book = xlrd.open_workbook(
            file_contents=data, formatting_info=True, ragged_rows=True, logfile=io.StringIO()
        )
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):
            raise Unreadable(ENCRYPTED) from None
        raise
    for source in book.sheets():
        sheet = Sheet(source.name, is_hidden=bool(source.visibility))
        for number in range(0 if sheet.is_hidden else source.nrows):
            cells = (_cell(source, number, column) for column in range(source.row_len(number)))
            sheet.rows[number] = {column: cell for column, cell in enumerate(cells) if cell.text}
        sheet.hidden_rows = {number for number, row in source.rowinfo_map.items() if row.hidden}
        sheet.hidden_columns = {at for at, column in source.colinfo_map.items() if column.hidden}
        sheet.merged = [(left, range(top, end)) for top, end, left, _ in source.merged_cells]
        sheet.notes = [
            f"Comment on {get_column_letter(column + 1)}{row + 1}: {note.text}"
            for (row, column), note in sorted(source.cell_note_map.items())
        ]
        yield sheet


def _cell(source: Any, row: int, column: int) -> Cell:
    book, kind, value = source.book, source.cell_type(row, column), source.cell_value(row, column)
    if value == "":
        return Cell("")
    style = book.xf_list[source.cell_xf_index(row, column)]
    font, key = book.font_list[style.font_index], style.format_key
    own = book.format_map[key].format_str if key in book.format_map else None
    code = BUILTIN_FORMATS[key] if key in _DATE_FORMATS else own or "General"
    if runs := source.rich_text_runlist_map.get((row, column)):
        edges = pairwise([(0, style.font_index), *runs, (len(value), 0)])
        parts = (_styled(value[start:end], book.font_list[at]) for (start, at), (end, _) in edges)
        return Cell(finished("".join(parts)), is_bold=bool(font.bold))
    if kind == xlrd.XL_CELL_DATE:
        epoch = MAC_EPOCH if book.datemode else WINDOWS_EPOCH
        value = from_excel(value, epoch, timedelta=is_timedelta_format(code))
    elif kind == xlrd.XL_CELL_BOOLEAN:
        value = bool(value)
    elif kind == xlrd.XL_CELL_ERROR:
        value = xlrd.error_text_from_code.get(value, "#N/A")
    text = shown(value, code)
    typed = None if isinstance(value, str) else value
    return Cell(struck(text) if font.struck_out else text, typed, code, bool(font.bold))


def _styled(text: str, font: Any) -> str:
    if font.escapement:
        text = raised(text) if font.escapement == 1 else lowered(text)
    return struck(text) if font.struck_out else text
