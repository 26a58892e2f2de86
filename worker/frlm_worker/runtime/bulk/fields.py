"""`llm_extract`: a record for each item, in which every value has a quote that supports it."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from frlm_protocol.contexts import Gap
from frlm_protocol.quotes import QuotedText
from frlm_worker.runtime.bulk.embedded import is_embedded
from frlm_worker.runtime.bulk.items import Key, answers, listed, record_schema, room_bytes, text_of
from frlm_worker.runtime.bulk.support import folded, supports
from frlm_worker.runtime.session import current
from frlm_worker.runtime.values import Failed, Fragment, checked_text, json_text, size_bytes

MAX_PIECE_BYTES = 24_000
MIN_PIECE_CHARS = 200
OVERLAP_CHARS = 400  # so that a value on a boundary is seen with its heading
MAX_VALUES = 3  # of a field, from one piece

_FIND = """Find these fields in the text below. For each, list the value that the text states, \
with a short quote that holds it, copied word for word. If the text does not state it, leave its \
list empty. List a second value only if the text contradicts itself. Never work a value out."""


class _Item:
    """An item's text, which knows where each part of it lies."""

    def __init__(self, parts: Sequence[str], number: int) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(map(len, parts))]
        self.text = "".join(parts)
        self.name = getattr(parts[0], "file", f"item {number}")

    def passage(self, start: int, end: int) -> str:
        index = bisect_right(self._starts, start) - 1
        home, words = self._parts[index], self.text[start:end]
        if not isinstance(home, Fragment):
            return words
        if not home.id:  # a row, whose text is not laid out as its file is
            return Fragment(words, "", home.file, home.lines, home.page)
        first = home.lines[0] + home.count("\n", 0, start - self._starts[index])
        lines = first, first + words.rstrip().count("\n")
        return Fragment(words, home.id, home.file, lines, home.page)


class _Piece(NamedTuple):
    number: int
    start: int
    end: int


def extract(
    items: Iterable[object],
    schema: Mapping[str, Any],
    instruction: str,
    key: Key,
    model: str | None,
) -> list[Any]:
    if not (isinstance(schema, Mapping) and schema.get("properties")):
        raise ValueError('the schema must name its fields, as in {"properties": {"total": {}}}')
    schema = json.loads(json_text(schema))
    fields = {name: _resolved(field, schema) for name, field in schema["properties"].items()}
    asked = _reply_schema(schema, fields)
    prompt = f"{checked_text('the instruction', instruction)}\n{_FIND}".strip()
    read = [_item(item, key, number) for number, item in enumerate(listed(items))]
    if is_embedded(model):
        return _copied(read, fields)
    room = min(room_bytes(model) - size_bytes(prompt + json.dumps(asked)), MAX_PIECE_BYTES)
    replies, failures = _read(read, room, lambda texts: answers(prompt, texts, asked, model=model))
    records: list[Any] = []
    for number, item in enumerate(read):
        if isinstance(item, Failed) or number in failures:  # a null would say "not in the text"
            records.append(failures.get(number, item))
        else:
            seen = sorted(replies[number], key=lambda pair: pair[0])
            records.append({name: _field(item, name, fields[name], seen) for name in fields})
    return records


def _copied(items: list[_Item | Failed], fields: dict[str, Any]) -> list[Any]:
    from frlm_worker.runtime.bulk.embedded.copying import can_copy, copies

    wanted = {name: field for name, field in fields.items() if can_copy(field)}
    for name in (name for name in fields if name not in wanted):
        why = "the embedded models copy only single strings and numbers; use a larger --model"
        current().added_gaps.add(Gap(f"the field {name}", why))

    def record(item: _Item) -> Any:
        if isinstance(found := copies(item.text, wanted), Failed):
            return found
        filled: dict[str, Any] = dict.fromkeys(fields)
        for name, copy in found.items():
            if copy:
                quote = item.passage(*copy.quote)
                filled[name] = _one_of([_mention(value, quote) for value in copy.values])
        return filled

    return [item if isinstance(item, Failed) else record(item) for item in items]


def _mention(value: object, quote: str) -> dict[str, Any]:
    place = {each: getattr(quote, each, None) for each in ("file", "page", "lines")}
    return {"value": value, "quote": str(quote), **place}


def _item(item: Any, key: Key, number: int) -> _Item | Failed:
    if not key and isinstance(item, list) and item and all(isinstance(p, str) for p in item):
        return _Item(item, number) if any(map(str.strip, item)) else _item("", None, number)
    text = text_of(item, key)
    return text if isinstance(text, Failed) else _Item([text], number)


def _resolved(field: Any, schema: dict[str, Any], *, is_outermost: bool = True) -> dict[str, Any]:
    """A field's own schema, from behind a reference or a choice between it and null."""
    field = field if isinstance(field, dict) else {}
    choices = [each for each in field.get("anyOf", ()) if each != {"type": "null"}]
    if len(choices) == 1 and isinstance(choices[0], dict):
        field = {name: value for name, value in field.items() if name != "anyOf"} | choices[0]
    _, *path = field.get("$ref", "").split("/")
    if len(path) == 2 and isinstance(target := schema.get(path[0], {}).get(path[1]), dict):
        field = target | {name: value for name, value in field.items() if name != "$ref"}
    if is_outermost and isinstance(field.get("items"), dict):
        field = field | {"items": _resolved(field["items"], schema, is_outermost=False)}
    return {name: value for name, value in field.items() if name not in ("default", "title")}


def _reply_schema(schema: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    def mentions(field: dict[str, Any]) -> dict[str, Any]:
        is_list = field.get("type") == "array"
        value = (field.get("items") if is_list else field) or {}
        if isinstance(value, dict) and not value.keys() - {"description"}:
            value = value | {"type": "string"}
        entry = record_schema({"quote": {"type": "string"}, "value": value})
        more = {"description": field.get("description", "All")} if is_list else {}
        return {"type": "array", "items": entry} | (more or {"maxItems": MAX_VALUES})

    shared = {name: schema[name] for name in ("$defs", "definitions") if name in schema}
    return record_schema({name: mentions(field) for name, field in fields.items()}) | shared


def _read(
    items: list[_Item | Failed], room: int, ask: Any
) -> tuple[dict[int, list[tuple[_Piece, Any]]], dict[int, Failed]]:
    """Each item's replies, and the items that have a piece with none."""
    texts = {number: item for number, item in enumerate(items) if isinstance(item, _Item)}
    replies: dict[int, list[tuple[_Piece, Any]]] = {number: [] for number in texts}
    failures: dict[int, Failed] = {}
    pieces: list[_Piece] = []
    for number, item in texts.items():
        chars = max(2 * MIN_PIECE_CHARS, room * len(item.text) // size_bytes(item.text))
        pieces += _cut(_Piece(number, 0, len(item.text)), chars)
    while pieces:
        asked, pieces = pieces, []
        found = ask(texts[number].passage(start, end) for number, start, end in asked)
        for piece, reply in zip(asked, found, strict=True):
            size = piece.end - piece.start
            if not isinstance(reply, Failed):
                replies[piece.number].append((piece, reply))
            elif reply.kind in ("too_long", "cut_short") and size > MIN_PIECE_CHARS:
                reply.dismiss()
                pieces += _cut(piece, size * 3 // 5)
            else:
                failures.setdefault(piece.number, reply)
    return replies, failures


def _cut(whole: _Piece, chars: int) -> Iterator[_Piece]:
    overlap = min(OVERLAP_CHARS, chars // 8)
    for start in range(whole.start, max(whole.end - overlap, whole.start + 1), chars - overlap):
        yield _Piece(whole.number, start, min(start + chars, whole.end))


def _field(
    item: _Item, name: str, field: dict[str, Any], replies: list[tuple[_Piece, Any]]
) -> dict[str, Any] | None:
    is_list = field.get("type") == "array"
    kind = field.get("items") if is_list else field
    is_choice = isinstance(kind, dict) and "enum" in kind
    found: dict[str, dict[str, Any]] = {}
    unsupported = False
    for piece, reply in replies:
        for mention in reply[name]:
            if (value := mention["value"]) is None or not str(value).strip():
                continue
            if (quote := _quote(item, piece, mention, is_choice)) is None:
                unsupported = True
                continue
            # 30 and 30.0 are one value, and so are ACME and Acme.
            is_whole = type(value) is float and value.is_integer()
            same = folded(repr(int(value) if is_whole else value))
            found.setdefault(same, _mention(value, quote))
    if unsupported and (is_list or not found):
        why = "the model gave a value that its quote from the text does not support"
        current().added_gaps.add(Gap(f"{name} in {item.name}", why))
    mentions = list(found.values())
    if is_list and mentions:
        return mentions[0] | {"value": [each["value"] for each in mentions], "parts": mentions}
    return _one_of(mentions)


def _one_of(mentions: list[dict[str, Any]]) -> dict[str, Any] | None:
    if len(mentions) > 1:
        return dict.fromkeys(mentions[0]) | {"conflict": mentions}
    return mentions[0] if mentions else None


def _quote(item: _Item, piece: _Piece, mention: Any, is_choice: bool) -> str | None:
    """The text's own words, which are not cut in the middle of a word or a number."""
    text = item.text
    if not (span := QuotedText(text[piece.start : piece.end]).find(mention["quote"])):
        return None
    start, end = piece.start + span[0], piece.start + span[1]
    while _is_inside(text, start):
        start -= 1
    while _is_inside(text, end):
        end += 1
    quote = item.passage(start, end)
    return quote if is_choice or supports(quote, mention["value"]) else None


def _is_inside(text: str, at: int) -> bool:
    if not 0 < at < len(text):
        return False
    pair = text[at - 1 : at + 1]
    spans = (text[at - 1 : at + 2], text[max(0, at - 2) : at + 1])
    in_number = any(len(s) == 3 and s[1] in ".," and s[::2].isdigit() for s in spans)
    return in_number or (pair.isalnum() and max(pair) < "\u0e00")  # from Thai on, no spaces
