"""JSON: an array of objects becomes JSON Lines, and anything else stays as it is."""

from collections.abc import Iterator

import msgspec

from frlm_conductor.contexts.readers.outcomes import Converted, Text
from frlm_protocol.contexts import Table
from frlm_protocol.records import strict_json


def convert(data: bytes) -> Iterator[Converted]:
    for read in (bytes, strict_json):
        try:
            # Raw, so that every number keeps its spelling.
            items = msgspec.json.decode(read(data), type=list[msgspec.Raw])
            objects = (msgspec.json.decode(item, type=dict[str, msgspec.Raw]) for item in items)
            keys = dict.fromkeys(key for each in objects for key in each)
        except msgspec.ValidationError:  # sound JSON, of another shape
            break
        except (ValueError, RecursionError):
            continue
        if keys:
            lines = b"".join(msgspec.json.format(item, indent=0) + b"\n" for item in items)
            yield Text(lines, table=Table(tuple(filter(None, keys)), None, is_checked=True))
            return
    yield Text(data)
