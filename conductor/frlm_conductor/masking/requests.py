"""Masks each text of a request: its prompt, fragment, earlier turns, labels and schema."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from frlm_conductor.masking.details import Detail
from frlm_conductor.masking.spelling import Plain
from frlm_conductor.masking.table import Table
from frlm_protocol.calls import Failure, Kind, Request, Turn
from frlm_protocol.masks import Masked
from frlm_protocol.names import NameWord

PIECE_CHARS = 8000
ROOT_NOTE = (
    "Personal details are hidden from you behind placeholders such as [NAME_0] and [EMAIL_0]. "
    "Your code sees the real text, and each placeholder that you copy into code or an answer is "
    "replaced by its value first. So search for real details, such as an @, never for "
    "placeholders as a pattern, and do not try to reveal what one hides."
)

# A model could not meet these with a placeholder. They are checked once its value is back.
_ABOUT_SPELLING = ("pattern", "format", "minLength", "maxLength")
_TIMES = ("date", "time", "date-time", "duration")  # formats of what is never masked
_NAMING = ("properties", "patternProperties", "dependentSchemas", "dependentRequired")
_DEFINING = ("$defs", "definitions")
_DATA = ("const", "enum", "default", "examples")
_STRING_OR_BARE = re.compile(r'"(?:[^"\\]|\\.)*+"|(-?\[[A-Z]+_\w+\])')

Found = Mapping[str, Sequence[NameWord]]  # by piece


class _CannotMask(Exception):
    pass


def pieces_of(text: str) -> Iterator[tuple[int, str]]:
    """The parts in which the name model reads a plain text, each with its start."""
    start = 0
    while start < len(text):
        end = start + PIECE_CHARS
        if end < len(text):
            ends = (text.rfind(mark, end - PIECE_CHARS // 4, end) for mark in ("\n", ". ", " "))
            end = next((at + 1 for at in ends if at >= 0), end)
        if (piece := text[start:end]).strip():
            yield start, piece
        start = end


def names_in(plain: Plain, found: Found) -> list[NameWord]:
    return [
        NameWord(start + word.start, start + word.end, word.everyday)
        for start, piece in pieces_of(plain.text)
        for word in found[piece]
    ]


class Draft:
    """A request on its way to being masked: `pieces`, then `study`, then `finish`."""

    def __init__(self, request: Request, claimed: str | None = None) -> None:
        """`claimed` is an answer to it that a validator may be shown."""
        self._request, self._claimed = request, claimed
        self._choices = set(request.labels or ())
        if request.schema:
            _walk(json.loads(request.schema), self._note_choice, False)
        texts = [request.prompt, request.fragment, claimed, *(t.content for t in request.history)]
        self._plain = {t: Plain(t) for t in (*texts, *sorted(self._choices)) if t is not None}
        self._details: dict[str, list[Detail]] = {}

    def _note_choice(self, text: str) -> str:
        self._choices.add(text)
        return text

    def pieces(self) -> list[str]:
        return [piece for plain in self._plain.values() for _, piece in pieces_of(plain.text)]

    def study(self, table: Table, found: Found) -> None:
        for text, plain in self._plain.items():
            names = names_in(plain, found)
            if text in self._choices:  # with no sentence around it, "ham" passes for a name
                names = [n for n in names if not (n.everyday and plain.text[n.start].islower())]
            self._details[text] = table.study(plain, names)

    def finish(self, table: Table) -> tuple[Masked, str | None] | Failure:
        """Gives the masked request and the masked `claimed`."""
        request, values = self._request, dict[str, str]()

        def mask(text: str) -> str:
            plain = self._plain.get(text) or Plain(text)
            details = self._details.get(text, [])
            # A placeholder in a root's reply has become its value, and must not go back as that.
            if any(turn.role == "assistant" and turn.content == text for turn in request.history):
                details = [*details, *table.names_ever_masked(plain.text)]
            return table.mask(plain, details, values)

        history = [Turn(turn.role, mask(turn.content)) for turn in request.history]
        masked = replace(
            request,
            prompt=mask(request.prompt),
            fragment=request.fragment and mask(request.fragment),
            labels=request.labels and tuple(map(mask, request.labels)),
        )
        if history:
            history[0] = Turn(history[0].role, f"{history[0].content}\n\n{ROOT_NOTE}")
        claimed, schema = self._claimed and mask(self._claimed), request.schema
        if schema:
            try:
                _walk(tree := json.loads(schema), mask, False)
            except _CannotMask:
                return Failure(Kind.REFUSED, "--mask cannot hide a number in a schema; quote it")
            if values:
                schema = json.dumps(_walk(tree, mask, True), ensure_ascii=False)
            if claimed:  # a number has become text
                claimed = _STRING_OR_BARE.sub(lambda m: f'"{m[1]}"' if m[1] else m[0], claimed)
        return Masked(replace(masked, history=tuple(history), schema=schema), values), claimed


def _walk(node: Any, change: Callable[[str], str], loosen: bool, *, is_data: bool = False) -> Any:
    """A schema with all of its author's own texts changed, and none of JSON Schema's words."""

    def inner(child: Any, *, is_data: bool = is_data) -> Any:
        return _walk(child, change, loosen, is_data=is_data)

    if isinstance(node, str):
        return change(node)
    if isinstance(node, list):
        return [inner(each) for each in node]
    if is_data and type(node) is int and change(str(node)) != str(node):
        raise _CannotMask
    if not isinstance(node, dict):
        return node
    if is_data:
        return {change(key): inner(value) for key, value in node.items()}
    changed = {}
    for key, value in node.items():
        if key in ("type", "$schema"):
            changed[key] = value
        elif key == "$ref" and isinstance(value, str):
            changed[key] = "/".join(map(change, value.split("/")))
        elif key in (*_NAMING, *_DEFINING) and isinstance(value, dict):
            changed[key] = {change(name): inner(each) for name, each in value.items()}
        else:
            changed[key if key in _KEYWORDS else change(key)] = inner(value, is_data=key in _DATA)
    keys = [key for key in _ABOUT_SPELLING if key in changed]
    if loosen and keys and changed.get("format") not in _TIMES:
        rules = ", ".join(f"{key}: {changed.pop(key)}" for key in keys)
        said = changed.get("description", "")
        changed["description"] = f"{said} (a placeholder, or {rules})".strip()
    return changed


_KEYWORDS = frozenset(
    """$id $anchor $comment title description deprecated readOnly writeOnly required items
    prefixItems contains minContains maxContains minItems maxItems uniqueItems unevaluatedItems
    additionalProperties unevaluatedProperties propertyNames minProperties maxProperties minimum
    maximum exclusiveMinimum exclusiveMaximum multipleOf allOf anyOf oneOf not if then else
    """.split()  # noqa: SIM905
).union(_ABOUT_SPELLING, _DATA)
