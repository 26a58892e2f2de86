"""Excel workbooks, through openpyxl's streaming parser."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import openpyxl
from lxml import etree
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.packaging.relationship import get_dependents
from openpyxl.worksheet._reader import WorkSheetParser

from frlm_conductor.contexts.readers.archives import office_package
from frlm_conductor.contexts.readers.cell_formats import shown
from frlm_conductor.contexts.readers.outcomes import Converted
from frlm_conductor.contexts.readers.pages.notation import finished, lowered, raised
from frlm_conductor.contexts.readers.sheets import (
    Cell,
    Sheet,
    as_tables,
    pictures_in,
    struck,
)
from frlm_protocol.contexts import Gap

# A formula's cell with no result saved. One of type "str" may have the empty text as its result.
_UNCOMPUTED = re.compile(rb'<c (?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_TRUE = ("1", "true")
_XML = etree.XMLParser(resolve_entities=False)


def convert(data: bytes) -> Iterator[Converted]:
    yield from as_tables(sheets(data))
    package = office_package(data)
    yield from pictures_in(package, "xl/media/")
    parts = (package.read(name) for name in package.namelist() if "worksheets/" in name)
    if count := sum(len(_UNCOMPUTED.findall(part)) for part in parts if b"</f>" in part):
        yield Gap("", f"{count:,} of its formulas have no saved result; open it and save it again")


def sheets(data: bytes) -> Iterator[Sheet]:
    package = office_package(data)
    with warnings.catch_warnings(action="ignore"):  # of parts that openpyxl could not save again
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, rich_text=True)
    for source in book.worksheets:
        sheet = Sheet(source.title, is_hidden=source.sheet_state != "visible")
        if not sheet.is_hidden:
            with warnings.catch_warnings(action="ignore"):
                _read(source, sheet, package)
        yield sheet


def _read(source: Any, sheet: Sheet, package: zipfile.ZipFile) -> None:
    """A read-only sheet hides its parser, which alone knows what is hidden and what is merged."""
    book = source.parent
    styles: dict[int, tuple[str, Any]] = {}
    with package.open(source._worksheet_path) as xml:
        parser: Any = WorkSheetParser(
            xml,
            source._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
            rich_text=True,
        )
        for number, cells in parser.parse():
            attributes = parser.row_dimensions.pop(str(number), {})
            if attributes.get("hidden") in _TRUE:
                sheet.hidden_rows.add(number - 1)
            row = sheet.rows.setdefault(number - 1, {})
            for each in cells:
                if each["value"] is None:
                    continue
                if each["style_id"] not in styles:
                    sample = openpyxl.cell.ReadOnlyCell(source, **each)
                    styles[each["style_id"]] = sample.number_format or "General", sample.font
                if (cell := _cell(each["value"], *styles[each["style_id"]])).text:
                    row[each["column"] - 1] = cell
    for column in parser.column_dimensions.values():
        if column.get("hidden") in _TRUE:
            sheet.hidden_columns.update(range(int(column["min"]) - 1, int(column["max"])))
    for area in parser.merged_cells.mergeCell if parser.merged_cells else ():
        sheet.merged.append((area.min_col - 1, range(area.min_row - 1, area.max_row)))
    sheet.notes += _notes(package, source._worksheet_path)


def _cell(value: object, code: str, font: Any) -> Cell:
    if isinstance(value, CellRichText | tuple):
        runs = (
            _styled(shown(run.text, code), run.font)
            if isinstance(run, TextBlock)
            else _styled(shown(run, code), font)
            for run in value
        )
        return Cell(finished("".join(runs)), is_bold=bool(font.b))
    text = shown(value, code)
    typed = None if isinstance(value, str) else value
    return Cell(struck(text) if font.strike else text, typed, code, bool(font.b))


def _styled(text: str, font: Any) -> str:
    if font.vertAlign in ("superscript", "subscript"):
        text = raised(text) if font.vertAlign == "superscript" else lowered(text)
    return struck(text) if font.strike else text


def _notes(package: zipfile.ZipFile, path: str) -> Iterator[str]:
    folder, _, name = path.rpartition("/")
    if (links := f"{folder}/_rels/{name}.rels") not in package.NameToInfo:
        return
    for link in get_dependents(package, links):
        kind = link.Type.rpartition("/")[2]
        if kind not in ("comments", "drawing") or link.target not in package.NameToInfo:
            continue
        root = etree.fromstring(package.read(link.target), _XML)
        for comment in root.iter("{*}comment"):
            yield f"Comment on {comment.get('ref')}: {_text(comment)}"
        for box in root.iter("{*}txBody"):
            if text := "\n".join(map(_text, box.iter("{*}p"))).strip():
                yield f"Text box: {text}"


def _text(element: Any) -> str:
    return "".join(run.text or "" for run in element.iter("{*}t"))
