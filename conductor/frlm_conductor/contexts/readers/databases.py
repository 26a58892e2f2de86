"""What the readers of typed tables share: rows of values as CSV."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from datetime import date, time
from decimal import Decimal

from frlm_conductor.contexts.readers.archives import MAX_UNZIPPED_BYTES
from frlm_conductor.contexts.readers.delimited import distinct
from frlm_conductor.contexts.readers.outcomes import Text, Unreadable
from frlm_protocol.contexts import Table

_MAX_HEX_BYTES = 32


def as_table(names: Sequence[str], rows: Iterable[Iterable[object]], part: str = "") -> Text:
    """The header is known and every row is a record, so nothing is left to be found out."""
    data = io.BytesIO()
    text = io.TextIOWrapper(data, "utf-8", errors="replace", newline="", write_through=True)
    writer = csv.writer(text)
    writer.writerow(columns := distinct(names))
    table = Table(columns, ",", start=data.tell(), first_line=2)
    for row in rows:
        writer.writerow(map(_text, row))
        if data.tell() > MAX_UNZIPPED_BYTES:
            raise Unreadable(
                f"it expands past the limit of {MAX_UNZIPPED_BYTES:,} bytes; save it as CSV"
            )
    return Text(data.getvalue(), part, table=table)


def _text(value: object) -> str:
    match value:
        case str():
            return value
        case None:
            return ""
        case bytes():
            try:
                return value.decode() if b"\0" not in value else _binary(value)
            except UnicodeDecodeError:
                return _binary(value)
        case Decimal():
            return f"{value:f}"
        case date() | time():
            return value.isoformat().replace("T", " ")
        case bool() | list() | tuple() | dict():
            return json.dumps(value, ensure_ascii=False, default=_text)
    return str(value)


def _binary(value: bytes) -> str:
    """A short one is most often an id or a hash."""
    return value.hex() if len(value) <= _MAX_HEX_BYTES else f"[{len(value):,} bytes]"
