"""`llm_group`: a model names the themes of a random sample, and then labels every item."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from frlm_worker.runtime.arguments import checked_count
from frlm_worker.runtime.bulk.embedded import is_embedded
from frlm_worker.runtime.bulk.items import (
    Held,
    Key,
    answers,
    checked_request,
    listed,
    quoted,
    record_schema,
    room_bytes,
    text_of,
)
from frlm_worker.runtime.bulk.labelling import Each, How, label
from frlm_worker.runtime.bulk.results import Labels
from frlm_worker.runtime.sampling import sampled
from frlm_worker.runtime.session import current
from frlm_worker.runtime.values import Failed, SubQueryError, size_bytes

DEFAULT_GROUPS = 8
MAX_GROUPS = 100
SAMPLED_ITEMS = 400
SHOWN_CHARS = 500  # of each
MAX_PROMPT_BYTES = 12_000
MIN_PART = 8  # items, when a part is halved
OTHER = "other"

_NONE_FITS = "none of the other themes fits"
_SPLIT = ("refused", "too_long")
_FORM = (
    "Give at most {most} themes that do not overlap, commonest first. "
    "Each has a name of a few words, and a definition of one sentence."
)
_NAME = "The reader asks: {}\nName the themes that recur in the items below. " + _FORM
_MERGE = (
    "The reader asks: {}\nThe themes below were found in parts of one text. Merge them. " + _FORM
)
_ASSIGN = "The reader asks: {}\nWhich theme fits the text below best?"


def group(
    items: Iterable[Any], instruction: str, groups: int | None, each: Each, how: How
) -> Labels:
    instruction, items = checked_request("the instruction", instruction), listed(items)
    most = DEFAULT_GROUPS if groups is None else checked_count("groups", groups)
    if most > MAX_GROUPS:
        raise ValueError(f"groups is {most:,}, the limit {MAX_GROUPS}")
    if is_embedded(how.get("model")):
        return _by_embedding(items, most, each, how.get("key"))
    texts = filter(None, (text_of(item, how.get("key")) for item in items))
    sample = sampled(map(str, texts), SAMPLED_ITEMS, current().opened.seed)
    lines = [quoted(text[:SHOWN_CHARS]) for text in sample]
    themes = _themes(lines, instruction, most, how.get("model")) if lines else {}
    themes[OTHER] = _NONE_FITS
    return label(items, _ASSIGN.format(instruction), themes, each, how)


def _by_embedding(items: Sequence[Any], most: int, each: Each, key: Key) -> Labels:
    from frlm_worker.runtime.bulk.embedded import grouping

    held, found = Held(text_of(item, key) for item in items), Labels({OTHER: _NONE_FITS})
    labels: Iterator[Any] = iter(())
    if held.texts:
        sample = sampled(held.texts, grouping.SAMPLED_ITEMS, current().opened.seed)
        themes = grouping.Themes(sample, most, OTHER)
        found.definitions = themes.definitions | found.definitions
        labels = themes.labels(held.texts)
    for item, theme in held.paired(items, labels):
        found.append(theme)
        if each:
            each(item, theme)
    return found


def _themes(lines: list[str], instruction: str, most: int, model: str | None) -> dict[str, str]:
    theme = record_schema(
        {
            "name": {"type": "string", "minLength": 1, "maxLength": 60},
            "definition": {"type": "string", "maxLength": 300},
        }
    )
    themes = {"type": "array", "items": theme, "minItems": 1, "maxItems": most}
    schema = record_schema({"themes": themes})
    prompt, room = _NAME, min(room_bytes(model), MAX_PROMPT_BYTES)
    while True:
        asked = prompt.format(instruction, most=most)
        replies = _replies(asked, list(_parts(lines, room)), schema, model)
        if not (found := [_named(reply) for reply in replies if not isinstance(reply, Failed)]):
            raise SubQueryError(replies[0].kind, f"no themes were named: {replies[0].message}")
        if len(found) == 1:
            return found[0]
        prompt = _MERGE
        lines = ["\n".join(f"{name}: {means}" for name, means in each.items()) for each in found]


def _replies(prompt: str, parts: list[list[str]], schema: Any, model: str | None) -> list[Any]:
    """A part that is refused is asked in halves, so that a few of its items cannot spoil it."""
    replies: list[Any] = []
    while parts:
        asked, parts = parts, []
        found = answers(prompt, map("\n".join, asked), schema, model=model)
        for part, reply in zip(asked, found, strict=True):
            if isinstance(reply, Failed) and reply.kind in _SPLIT and len(part) >= 2 * MIN_PART:
                reply.dismiss()
                parts += [part[::2], part[1::2]]
            else:
                replies.append(reply)
    return replies


def _parts(lines: list[str], room: int) -> Iterator[list[str]]:
    """Each has two lines or more, so that merging comes to an end."""
    part: list[str] = []
    for line in lines:
        if len(part) > 1 and size_bytes("\n".join([*part, line])) > room:
            yield part
            part = []
        part.append(line)
    yield part


def _named(reply: Any) -> dict[str, str]:
    """Labels are listed with commas between them, so a name has none."""
    themes: dict[str, tuple[str, str]] = {}
    for theme in reply["themes"]:
        name = " ".join(theme["name"].replace(",", " ").split())
        if name and name.casefold() != OTHER:
            themes.setdefault(name.casefold(), (name, " ".join(theme["definition"].split())))
    return dict(themes.values())
