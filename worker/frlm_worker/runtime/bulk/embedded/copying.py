"""Copies each field's value out of a text. No model writes one, so none can be made up.

The layout is tried first. Prose is then put to the `reader` tool, which points at its answer.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from frlm_worker.runtime.bulk.embedded import mentions
from frlm_worker.runtime.bulk.embedded.forms import Field, Form
from frlm_worker.runtime.bulk.embedded.mentions import Span
from frlm_worker.runtime.bulk.items import allow_time, answers
from frlm_worker.runtime.values import Failed

READER, RELEVANCE = "tool:reader", "tool:relevance"
MAX_QUESTION_CHARS = 250
PASSAGES_RANKED = 24
PASSAGES_READ = 3
MIN_ODDS = 1.0  # against there being no answer
QUOTE_REACH = 120  # characters to each side of a value

_PASSAGE = re.compile(r"(?s)\S(?:.{0,900}\Z|.{300,900}\n\s*\n|.{300,900}[.;\n]\s|.{0,900})")
_PARTIES = {"issuer", "customer", "party", "landlord", "tenant", "author", "employer", "employee"}


class Copied(NamedTuple):
    values: list[Any]  # two, for a date that can be read either way
    quote: Span


def can_copy(schema: dict[str, Any]) -> bool:
    """A truth value, a list or a record is a judgement, which these models cannot make."""
    return Field("", schema).types <= {"string", "number", "integer"}


def copies(text: str, fields: dict[str, Any]) -> dict[str, Copied | None] | Failed:
    form, found = Form(text), dict[str, Copied | None]()
    for name, schema in fields.items():
        allow_time(1)
        field = Field(name, schema)
        span = form.find(field)
        found[name] = span and _copied(text, span, field, schema)
        if not found[name] and form.has_prose:
            if isinstance(spans := _read(text, field, schema), Failed):
                return spans
            typed = (each for span in spans for each in _narrowed(form, span, field))
            found[name] = next(filter(None, (_copied(text, s, field, schema) for s in typed)), None)
    return found


def _copied(text: str, span: Span, field: Field, schema: dict[str, Any]) -> Copied | None:
    written = text[slice(*span)]
    values: list[Any] = [" ".join(written.split())]
    if field.is_number:
        number = mentions.number(written, text)
        if "number" not in field.types and number != int(number):
            return None
        values = [float(number) if "number" in field.types else int(number)]
    elif schema.get("format") == "date":
        values = mentions.days(written, text)
    if "enum" in schema:
        said = str(values[0]).casefold()
        named = (rf"(?<!\w){re.escape(str(each).casefold())}(?!\w)" for each in schema["enum"])
        values = [v for v, name in zip(schema["enum"], named, strict=True) if re.search(name, said)]
    return Copied(values, mentions.line_of(text, span, QUOTE_REACH)) if values else None


def _narrowed(form: Form, span: Span, field: Field) -> Iterator[Span]:
    """The date or number that an answer holds."""
    if field.kind == "text":
        yield span
        return
    typed = form.dates if field.kind == "date" else form.numbers
    units = field.ideas & {"day", "week", "month", "year"}
    for each in typed:
        after = form.text[each.end : each.end + 30].casefold()
        if each.start < span.end and span.start < each.end and all(u in after for u in units):
            yield each


def _question(field: Field, schema: dict[str, Any]) -> str:
    described = str(schema.get("description", "")).strip().rstrip(".")
    what = re.sub(r"(?i)^the ", "", described or field.words)
    if re.match(r"(?i)(who|what|when|where|which|how)\b", what):
        return what.rstrip("?") + "?"
    if counted := re.fullmatch(r"(.+?) (?:in )?(days|weeks|months|years)", what):
        return f"How many {counted[2]} is the {counted[1]}?"
    is_party = len(field.ideas) == 1 and field.ideas <= _PARTIES
    return f"{'Who' if is_party else 'What'} is the {what}?"


def _read(text: str, field: Field, schema: dict[str, Any]) -> list[Span] | Failed:
    """The reader's answers, best first, from the few passages that suit the question."""
    question = _question(field, schema)[:MAX_QUESTION_CHARS]
    passages = list(_PASSAGE.finditer(text))
    if len(passages) > PASSAGES_READ:
        stems = {word[:5] for word in re.findall(r"\w{4,}", question.casefold())[1:]}
        passages.sort(key=lambda each: -sum(stem in each[0].casefold() for stem in stems))
        passages = passages[:PASSAGES_RANKED]
        scores = list(answers(question, (each[0] for each in passages), model=RELEVANCE))
        if not all(scores):
            return next(score for score in scores if isinstance(score, Failed))
        order = sorted(range(len(passages)), key=lambda at: -float(scores[at]))
        passages = [passages[at] for at in order[:PASSAGES_READ]]
    found: dict[Span, float] = {}
    replies = answers(question, (each[0] for each in passages), model=READER)
    for passage, reply in zip(passages, list(replies), strict=True):
        if isinstance(reply, Failed):
            return reply
        for start, end, odds in json.loads(reply) or ():
            if odds >= MIN_ODDS and passage[0][start:end].strip():
                found[Span(passage.start() + start, passage.start() + end)] = odds
    return sorted(found, key=lambda span: -found[span])
