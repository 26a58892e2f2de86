"""JSON Lines: a table whose columns are the keys of its first objects."""

import codecs

import msgspec

from frlm_conductor.contexts.readers.outcomes import Unreadable
from frlm_protocol.contexts import Table

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])


def layout(head: bytes) -> Table | None:
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = [line for line in head[start:].splitlines() if line.strip()]
    keys: dict[str, msgspec.Raw] = {}
    for line in lines:
        try:
            keys |= _OBJECT.decode(line)
        except (ValueError, RecursionError):
            continue  # the last may be cut short, and `rows()` reports any other
    if lines and not keys:
        raise Unreadable("its first lines are not JSON objects; put one object on each line")
    return Table(tuple(filter(None, keys)), None, start) if keys else None
