"""JSON: an array of objects becomes JSON Lines, and anything else stays as it is."""

from collections.abc import Iterator

import msgspec

from frlm_conductor.contexts.readers.outcomes import Converted, Text
from frlm_protocol.contexts import Table


def convert(data: bytes) -> Iterator[Converted]:
    keys: dict[str, msgspec.Raw] = {}
    try:
        # Raw, so that every number keeps its spelling.
        items = msgspec.json.decode(data, type=list[msgspec.Raw])
        for item in items:
            keys |= msgspec.json.decode(item, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        keys = {}
    if not keys:
        yield Text(data)
        return
    lines = b"".join(msgspec.json.format(item, indent=0) + b"\n" for item in items)
    yield Text(lines, table=Table(tuple(filter(None, keys)), None))
