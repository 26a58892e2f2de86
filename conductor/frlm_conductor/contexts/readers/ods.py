"""OpenDocument spreadsheets, which save each cell's text as it is shown, beside its value."""

import re
import zipfile
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from lxml import etree
from openpyxl.utils import get_column_letter

from frlm_conductor.contexts.readers.archives import office_package
from frlm_conductor.contexts.readers.cell_formats import code_for, shown
from frlm_conductor.contexts.readers.outcomes import ENCRYPTED, Converted, Unreadable
from frlm_conductor.contexts.readers.pages.notation import finished, lowered, raised
from frlm_conductor.contexts.readers.sheets import (
    Cell,
    Sheet,
    as_tables,
    pictures_in,
    struck,
)

MAX_CELLS = 50_000_000  # a row or a cell may ask to be repeated any number of times
_MAX_ROWS, _MAX_COLUMNS, _MAX_SPACES = 2**24, 2**14, 2**15

_TABLE, _OFFICE, _TEXT, _STYLE = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("table", "office", "text", "style")
)
_WEIGHT = "{urn:oasis:names:tc:opendocument:xmlns:xsl-fo-compatible:1.0}font-weight"
_DURATION = re.compile(r"(-?)P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?")

Styles = dict[str | None, dict[str, str]]  # by name, the attributes of all of a style's properties


def convert(data: bytes) -> Iterator[Converted]:
    yield from as_tables(sheets(data))
    yield from pictures_in(office_package(data), "Pictures/")


def sheets(data: bytes) -> Iterator[Sheet]:
    package = office_package(data)
    if _is_encrypted(package):
        raise Unreadable(ENCRYPTED)
    styles: Styles = {None: {}}
    sheet, columns, number, cells = Sheet(""), list[str | None](), 0, 0
    tags = [f"{_STYLE}style", *(_TABLE + tag for tag in ("table", "table-column", "table-row"))]
    with package.open("content.xml") as xml:
        for _, element in etree.iterparse(xml, tag=tags, resolve_entities=False):
            is_hidden = element.get(f"{_TABLE}visibility", "visible") != "visible"
            if element.tag == f"{_STYLE}style":
                properties = {key: value for each in element for key, value in each.items()}
                styles[element.get(f"{_STYLE}name")] = properties
            elif element.tag == f"{_TABLE}table-column":
                count = min(_count(element, "columns-repeated"), _MAX_COLUMNS - len(columns))
                sheet.hidden_columns.update(range(len(columns), len(columns) + count * is_hidden))
                columns += [element.get(f"{_TABLE}default-cell-style-name")] * count
            elif element.tag == f"{_TABLE}table-row":
                numbers = range(number, min(number + _count(element, "rows-repeated"), _MAX_ROWS))
                row = _row(element, number, sheet, columns, styles)
                if (cells := cells + len(row) * len(numbers)) > MAX_CELLS:
                    raise Unreadable(f"over the limit of {MAX_CELLS:,} cells; split it")
                sheet.rows.update((each, dict(row)) for each in (numbers if row else ()))
                sheet.hidden_rows.update(numbers if row and is_hidden else ())
                number = numbers.stop
                element.clear()
            else:
                style = styles.get(element.get(f"{_TABLE}style-name"), {})
                sheet.title = element.get(f"{_TABLE}name", "")
                sheet.is_hidden = style.get(f"{_TABLE}display") == "false"
                for shapes in element.iterchildren(f"{_TABLE}shapes"):
                    sheet.notes += _text_boxes(shapes, styles)
                yield sheet
                sheet, columns, number = Sheet(""), [], 0
                element.clear()


def _is_encrypted(package: zipfile.ZipFile) -> bool:
    name = "META-INF/manifest.xml"
    return name in package.NameToInfo and b"encryption-data" in package.read(name)


def _count(element: Any, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _row(
    element: Any, number: int, sheet: Sheet, columns: list[str | None], styles: Styles
) -> dict[int, Cell]:
    row: dict[int, Cell] = {}
    column = 0
    for each in element:
        end = min(column + _count(each, "columns-repeated"), _MAX_COLUMNS)
        if each.tag == f"{_TABLE}table-cell" and (len(each) or each.get(f"{_OFFICE}value-type")):
            default = columns[column] if column < len(columns) else None
            style = styles.get(each.get(f"{_TABLE}style-name", default), {})
            if (cell := _cell(each, style, styles)).text:
                row |= dict.fromkeys(range(column, end), cell)
            if (count := _count(each, "rows-spanned")) > 1:
                sheet.merged.append((column, range(number, min(number + count, _MAX_ROWS))))
            for comment in each.iterchildren(f"{_OFFICE}annotation"):
                place = f"{get_column_letter(column + 1)}{number + 1}"
                sheet.notes.append(f"Comment on {place}: {_paragraphs(comment, styles)}")
            sheet.notes += _text_boxes(each, styles)
        column = end
    return row


def _cell(element: Any, style: dict[str, str], styles: Styles) -> Cell:
    text, value = _paragraphs(element, styles), _value(element)
    if value is not None and element.find(f"{_TEXT}p") is None:  # a script may save only this
        text = shown(value, "mm-dd-yy" if isinstance(value, datetime) else "General")
    if value in (0, 1) and text in ("FALSE", "TRUE"):  # as LibreOffice saves Excel's truth values
        value = bool(value)
    code = "General" if value is None else code_for(value, text)
    return Cell(
        struck(text) if _is_struck(style) else text, value, code, style.get(_WEIGHT) == "bold"
    )


def _value(element: Any) -> object:
    match element.get(f"{_OFFICE}value-type"):
        case "float" | "currency" | "percentage":
            return float(element.get(f"{_OFFICE}value"))
        case "boolean":
            return element.get(f"{_OFFICE}boolean-value") == "true"
        case "date":
            return datetime.fromisoformat(element.get(f"{_OFFICE}date-value")).replace(tzinfo=None)
        case "time" if found := _DURATION.fullmatch(element.get(f"{_OFFICE}time-value")):
            days, hours, minutes, seconds = (float(part or 0) for part in found.groups()[1:])
            length = timedelta(days, seconds, minutes=minutes, hours=hours)
            return -length if found[1] else length
    return None


def _text_boxes(parent: Any, styles: Styles) -> Iterator[str]:
    for shape in parent:
        if "xmlns:drawing" in shape.tag:
            lines = (_inline(each, styles) for each in shape.iter(f"{_TEXT}p"))
            if text := "\n".join(lines).strip():
                yield f"Text box: {finished(text)}"


def _paragraphs(parent: Any, styles: Styles) -> str:
    text = "\n".join(_inline(each, styles) for each in parent.iterchildren(f"{_TEXT}p"))
    return text if parent.find(f".//{_TEXT}span") is None else finished(text)


def _inline(element: Any, styles: Styles) -> str:
    if element.tag == f"{_TEXT}s":
        return " " * min(int(element.get(f"{_TEXT}c", 1)), _MAX_SPACES)
    if element.tag in (f"{_TEXT}tab", f"{_TEXT}line-break"):
        return "\t" if element.tag == f"{_TEXT}tab" else "\n"
    text = element.text or ""
    text += "".join(_inline(child, styles) + (child.tail or "") for child in element)
    style = styles.get(element.get(f"{_TEXT}style-name"), {})
    height = style.get(f"{_STYLE}text-position", "0%").split()[0]
    if height.strip("0%."):
        text = lowered(text) if height.startswith(("sub", "-")) else raised(text)
    return struck(text) if _is_struck(style) else text


def _is_struck(style: dict[str, str]) -> bool:
    """LibreOffice may give only one of the two."""
    given = {style.get(f"{_STYLE}text-line-through-{part}") for part in ("style", "type")} - {None}
    return bool(given) and "none" not in given
