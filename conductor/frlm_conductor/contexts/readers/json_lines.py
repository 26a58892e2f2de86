"""JSON Lines: a table whose columns are the keys of its first objects."""

import codecs

from frlm_conductor.contexts.readers.outcomes import Unreadable
from frlm_protocol.contexts import Table
from frlm_protocol.records import json_fields


def layout(head: bytes) -> Table | None:
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = [line for line in head[start:].splitlines() if line.strip()]
    # The last line may be cut short, and `rows()` reports any other that holds no object.
    keys = dict.fromkeys(key for line in lines for key in json_fields(line) or ())
    if lines and not keys:
        raise Unreadable("its first lines are not JSON objects; put one object on each line")
    return Table(tuple(filter(None, keys)), None, start, is_checked=True) if keys else None
