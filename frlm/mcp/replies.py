"""Makes a reply fit an agent's window, and says what that took."""

import json
from collections.abc import Mapping
from itertools import islice
from typing import Any

MAX_REPLY_CHARS = 40_000
_ROOM_FOR_NAMES = 500  # of the fields, and `cut`
_MAX_DEPTH = 32
# The characters of each text and the items of each list or object, tried in turn.
_SIZES = ((32_000, 1000), (16_000, 300), (8000, 100), (4000, 30), (1000, 30), (200, 30), (100, 5))


def as_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def fit(reply: Mapping[str, Any]) -> dict[str, Any]:
    """Short fields stay whole, and long ones share what is left. `cut` names those shortened."""
    fitted, room = dict(reply), MAX_REPLY_CHARS - _ROOM_FOR_NAMES
    names = sorted(reply, key=lambda name: len(as_text(reply[name])))
    for done, name in enumerate(names):
        fitted[name] = _within(reply[name], room // (len(names) - done))
        room -= len(as_text(fitted[name]))
    cut = [name for name in reply if as_text(fitted[name]) != as_text(reply[name])]
    return fitted | ({"cut": cut} if cut else {})


def _within(value: object, room: int) -> object:
    for chars, items in ((room, room), *_SIZES):
        if len(as_text(shorter := _shorten(value, chars, items, _MAX_DEPTH))) <= room:
            return shorter
    return "… too large to show"


def _shorten(value: object, chars: int, items: int, depth: int) -> object:
    if isinstance(value, str):
        more = len(value) - chars
        text = f"{value[:chars]}… and {more:,} more characters" if more > 0 else value
        return text.encode(errors="backslashreplace").decode()  # a lone surrogate cannot be sent
    if not isinstance(value, dict | list | tuple):
        return value
    if not depth:
        return "… too deep to show"

    def inner(each: object) -> object:
        return _shorten(each, chars, items, depth - 1)

    rest = [f"… and {len(value) - items:,} more"] if len(value) > items else []
    if isinstance(value, dict):
        kept = {inner(key): inner(each) for key, each in islice(value.items(), items)}
        return kept | dict.fromkeys(rest)
    return [*map(inner, value[:items]), *rest]
