"""Finds text in a run's prompts, replies, code, output, errors and answer."""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from frlm_protocol.errors import UsageError
from frlm_traces.analysis.reading import (
    ATTEMPT,
    CALL,
    CELL,
    CHECKS,
    DONE,
    TURN,
    is_embedding,
    text_of,
)
from frlm_traces.recording import REFUSED
from frlm_traces.span_schema import SpanName
from frlm_traces.spans import Spans, StoredSpan

# An exported page searches the same steps and texts, in viewer/static/source.js.
TEXTS = ("prompt", "fragment", "answer", "reply", "code", "output", "error", "key", "value")
_STEPS: tuple[SpanName, ...] = (CALL, TURN, CELL, DONE, REFUSED, "Env.SetContext")
_AROUND_CHARS = 40


class Match(Struct, frozen=True):
    span: int  # a sub-query, root turn, cell, buffer or refusal, or a session's end
    name: str
    where: str  # which of its texts
    excerpt: str


def search(spans: Spans, run_number: int, text: str, limit: int) -> list[Match]:
    """The first `limit` steps that hold `text` literally, whatever its case. Each comes once."""
    if not text:
        raise UsageError("the text to search for is empty; give a word from a prompt or reply")
    return list(islice(_matches(spans, run_number, text), limit))


def is_searched(span: StoredSpan) -> bool:
    return span.name in _STEPS and not is_embedding(span)


def _matches(spans: Spans, run_number: int, text: str) -> Iterator[Match]:
    pattern = re.compile(re.escape(text), re.IGNORECASE)
    in_blob: dict[str, str | None] = {}  # a batch's calls often share one long prompt

    def around(whole: str) -> str | None:
        if not (hit := pattern.search(whole)):
            return None
        start, end = max(0, hit.start() - _AROUND_CHARS), hit.end() + _AROUND_CHARS
        return "…" * (start > 0) + whole[start:end] + "…" * (end < len(whole))

    def excerpt(span: StoredSpan, name: str) -> str | None:
        stored = span.payloads.get(name)
        if stored is None:
            return around(span.error) if name == "error" and span.error else None
        if isinstance(stored, str) and stored in in_blob:
            return in_blob[stored]
        found = around(text_of(spans, span, name) or "")
        if isinstance(stored, str):
            in_blob[stored] = found
        return found

    unmatched: dict[int, str] = {}  # each step's name, by id
    step_of: dict[int | None, int] = {}  # by a check's id
    for span in spans.named(run_number, *_STEPS, ATTEMPT, *CHECKS):
        step = span.id
        if span.name == ATTEMPT or span.name in CHECKS:
            step = step_of.get(span.parent, span.parent or 0)
            if span.name in CHECKS:
                step_of[span.id] = step
        elif is_searched(span):
            unmatched[step] = span.name
        if step in unmatched and not span.attributes.get("frlm.validator"):
            for name in TEXTS:
                if found := excerpt(span, name):
                    yield Match(step, unmatched.pop(step), name, found)
                    break
