"""Parquet files as tables, through arro3."""

import io
from collections.abc import Iterator
from typing import Any

from arro3.core import DataType
from arro3.io import read_parquet

from frlm_conductor.contexts.readers.databases import as_table
from frlm_conductor.contexts.readers.outcomes import Converted, Unreadable


def convert(data: bytes) -> Iterator[Converted]:
    if data.endswith(b"PARE"):
        raise Unreadable("encrypted; save a copy with no key")
    batches = read_parquet(io.BytesIO(data))
    rows = (row for batch in batches for row in zip(*map(_values, batch.columns), strict=True))
    yield as_table(batches.schema.names, rows)


def _values(column: Any) -> list[object]:
    """As a Python float, the 32-bit 0.1 would be 0.10000000149011612."""
    is_short = DataType.is_float32(column.type) or DataType.is_float16(column.type)
    values: list[object] = (column.cast(DataType.string()) if is_short else column).to_pylist()
    return values
