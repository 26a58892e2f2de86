"""From an answer or a row back to the calls that it rests on.

A row that holds a call's answer is linked to it as it is emitted. Nothing follows other values
through a program's code, so those are matched by their text, and the trail says so.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import DecodeError, Struct, json

from frlm_protocol.contexts import Source
from frlm_protocol.errors import UsageError
from frlm_protocol.plurals import plural
from frlm_traces.analysis.calls import Explanation, explain
from frlm_traces.analysis.fragments import Fragments
from frlm_traces.analysis.reading import (
    CALL,
    CELL,
    DONE,
    TURN,
    asked_in,
    is_embedding,
    leaves,
    require_span,
    text_of,
)
from frlm_traces.catalog import Entry
from frlm_traces.emitted import Emitted, first_row
from frlm_traces.spans import Spans, StoredSpan
from frlm_traces.store import Store

# "latest": no text matched, so these are just the last calls that the run made.
Link = Literal["recorded", "text", "latest"]

MAX_CALLS = 3
MAX_QUOTED = 20
_COMPARED_CHARS = 16_384
_COMPARED_VALUES = 8
_TELLING_CHARS = 12  # a shorter text turns up in a prompt by chance


class Evidence(Struct):
    call: Explanation
    source: Source | None  # of its fragment
    quotes: list[int]  # earlier calls whose answers are in its prompt


class Trail(Struct, kw_only=True):
    run: str
    value: str | None = None  # the answer or the row, as JSON text
    error: str | None = None
    cell: Explanation | None = None  # that gave it
    turn: int | None = None  # the root turn that wrote that cell, or that answered without one
    link: Link = "recorded"
    calls: list[Evidence] = []
    more_calls: int = 0
    sources: tuple[Source, ...] = ()


class Trails:
    def __init__(self, store: Store, entry: Entry) -> None:
        self._spans, self._entry, self._number = Spans(store), entry, entry.number
        self._emitted = Emitted(store, entry.number)
        self._fragments = Fragments(store, entry)

    def of_span(self, span_id: int) -> Trail:
        return Trail(run=self._entry.run, calls=self._evidence([span_id]))

    def of_answer(self) -> Trail:
        run, result = self._entry.run, self._entry.result
        if result is None:
            raise UsageError(f"run {run} has no answer yet; use --row, --grep or --span")
        trail = Trail(run=run, value=result.answer, error=result.error, sources=result.sources)
        root = 0
        for span in self._spans.named(self._number, DONE):
            root = span.parent or 0  # the top session's is the last
        own = [s for s in self._spans.children(self._number, root) if s.name in (CELL, TURN)]
        if own and own[-1].name == CELL:
            trail.cell, trail.turn = explain(self._spans, self._number, own[-1].id), own[-1].cause
        elif own:
            trail.turn = own[-1].id
        values = list(leaves(json.decode(result.answer)))
        whole, distinct = "\n".join(values)[:_COMPARED_CHARS], set(values)

        def gave(call: StoredSpan) -> bool:
            said = (text_of(self._spans, call, "answer") or "").strip()
            return (
                said in distinct
                or _holds(whole, said)
                or (len(values) <= _COMPARED_VALUES and any(_holds(said, each) for each in values))
            )

        if not self._follow(trail, "text", gave):
            self._follow(trail, "latest", lambda call: True)
        return trail

    def of_row(self, row: int) -> Trail:
        """Rows count from 1. In a run that emitted none, it is the sub-query with this number."""
        holder, rows = None, 0
        for span in self._emitted.spans():
            rows = first_row(span) + span.attributes["frlm.size"]
            holder = span if first_row(span) < row else holder
        if not rows:
            ids = list({call.attributes["frlm.place"]: call.id for call in self._calls()}.values())
            if not 0 < row <= len(ids):
                made = plural(len(ids), "sub-query")
                raise UsageError(f"there is no row {row}: the run emitted none, and made {made}")
            return self.of_span(ids[row - 1])
        if holder is None or row > rows:
            raise UsageError(f"there is no row {row}: the run emitted {plural(rows, 'row')}")
        index = row - 1 - first_row(holder)
        trail = Trail(run=self._entry.run, value=self._emitted.lines(holder)[index].decode())
        linked = text_of(self._spans, holder, "orders")
        if orders := set(json.decode(linked)[index] if linked else ()):
            self._follow(
                trail, "recorded", lambda call: call.attributes.get("frlm.order") in orders
            )
        if not trail.calls:
            values = set(leaves(json.decode(trail.value or "")))
            telling = sorted((each for each in values if len(each) >= _TELLING_CHARS), key=len)

            def concerns(call: StoredSpan) -> bool:
                if text_of(self._spans, call, "fragment") in values:
                    return True
                text = asked_in(self._spans, call) + (text_of(self._spans, call, "answer") or "")
                return any(each in text for each in telling[-_COMPARED_VALUES:])

            def shared_fields(call: StoredSpan) -> int:
                try:
                    answer = json.decode(text_of(self._spans, call, "answer") or "")
                except DecodeError:
                    return 0
                return len(values.intersection(leaves(answer)))

            if not self._follow(trail, "text", concerns) and (
                most := max(map(shared_fields, self._calls()), default=0)
            ):
                self._follow(trail, "text", lambda call: shared_fields(call) == most)
        return trail

    def _calls(self) -> Iterator[StoredSpan]:
        return (call for call in self._spans.named(self._number, CALL) if not is_embedding(call))

    def _follow(self, trail: Trail, link: Link, wanted: Callable[[StoredSpan], bool]) -> bool:
        ids = [call.id for call in self._calls() if wanted(call)]
        trail.link, trail.calls = link, self._evidence(ids[-MAX_CALLS:])
        trail.more_calls = len(ids) - len(trail.calls)
        return bool(ids)

    def _evidence(self, ids: list[int]) -> list[Evidence]:
        told = [explain(self._spans, self._number, each) for each in ids]
        asked = {
            each.span: f"{each.prompt}\n{each.fragment or ''}"[:_COMPARED_CHARS]
            for each in told
            if each.prompt is not None
        }
        quotes = {each.span: deque[int](maxlen=MAX_QUOTED) for each in told}
        starts = {each: require_span(self._spans, self._number, each) for each in quotes}
        for call in self._calls() if asked else ():
            if call.id >= max(asked):
                break
            later = [each for each in asked if (call.end_ns or 0) <= starts[each].start_ns]
            said = (text_of(self._spans, call, "answer") or "").strip() if later else ""
            for each in later:
                if len(said) >= _TELLING_CHARS and said in asked[each]:
                    quotes[each].append(call.id)
        return [
            Evidence(each, self._fragments.source_of(starts[each.span]), list(quotes[each.span]))
            for each in told
        ]


def _holds(text: str, part: str) -> bool:
    """Whether `part` is in `text` as whole words. A part under three characters never is."""
    if len(part) < 3 or part not in text:
        return False
    return len(part) > 100 or bool(re.search(rf"(?<!\w){re.escape(part)}(?!\w)", text))
