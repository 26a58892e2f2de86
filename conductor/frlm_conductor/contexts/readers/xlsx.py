"""Excel workbooks: each visible sheet as CSV, with each cell as Excel shows it."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import openpyxl

from frlm_conductor.contexts.readers import delimited
from frlm_conductor.contexts.readers.archives import office_package
from frlm_conductor.contexts.readers.cell_formats import shown
from frlm_conductor.contexts.readers.outcomes import Converted, Text, Unreadable, not_a_table
from frlm_protocol.contexts import Gap, Skip

# A formula's cell with no result saved. One of type "str" may have the empty text as its result.
_UNCOMPUTED = re.compile(rb'<c (?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def convert(data: bytes) -> Iterator[Converted]:
    package = office_package(data)
    book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    texts = {}
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            yield Skip(f"#{sheet.title}", "a hidden sheet", may_hold_answer=True)
        elif text := _as_csv(sheet):
            texts[sheet.title] = text
    for title, text in texts.items():
        part = f"#{title}" if len(texts) > 1 else ""
        try:
            yield Text(text, part, table=delimited.layout(text, ","))
        except Unreadable as cause:
            yield from (Text(text, part), not_a_table(part, cause))
    if count := _uncomputed(package):
        yield Gap("", f"{count:,} of its formulas have no saved result; open it and save it again")


def _as_csv(sheet: Any) -> bytes:
    sheet.reset_dimensions()  # some writers declare a smaller sheet than they fill
    rows = []
    for cells in sheet.iter_rows():
        row = ["" if c.value is None else shown(c.value, c.number_format) for c in cells]
        while row and not row[-1]:
            row.pop()
        rows.append(row)
    while rows and not rows[-1]:
        rows.pop()
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(row + [""] * (width - len(row)) for row in rows)
    return text.getvalue().encode(errors="replace")


def _uncomputed(package: zipfile.ZipFile) -> int:
    sheets = (package.read(name) for name in package.namelist() if "worksheets/" in name)
    return sum(len(_UNCOMPUTED.findall(sheet)) for sheet in sheets if b"</f>" in sheet)
