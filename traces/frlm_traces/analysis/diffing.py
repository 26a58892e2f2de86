"""Where two runs part, and why.

Steps are paired by their places in the journal, so the order of results is no difference.
"""

import os
from collections.abc import Iterator
from itertools import zip_longest
from typing import Literal, NamedTuple

from msgspec import Struct, json

from frlm_protocol.codec import Decoder
from frlm_protocol.contexts import Document
from frlm_protocol.runs import RunSpec
from frlm_protocol.sessions import Found
from frlm_traces.analysis.calls import explain
from frlm_traces.analysis.reading import (
    CALL,
    LOAD,
    SEARCH,
    TURN,
    WINDOW,
    asked_in,
    require_span,
    text_of,
)
from frlm_traces.blobs import Blobs
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.spans import Spans
from frlm_traces.store import Store
from frlm_traces.totals import RUN_CANCELLED

Cause = Literal["input", "code", "options", "routing", "reply", "cancelled", "unfinished"]

MAX_SIDE_CHARS = 2000
_LEAD_CHARS = 60  # of what the two sides share, before they differ and after
_BLOCK_BYTES = 2**20
_ROUTING = ("root", "model", "only_model", "venue", "trusted_only", "window", "root_window")
_REQUEST_TEXTS = ("labels", "schema", "claimed")
_NOUNS = {CALL: "a sub-query", TURN: "a root turn", SEARCH: "a search", LOAD: "a list of fragments"}
_FOUND = Decoder(Found)


class Side(Struct):
    text: str | None  # from just before the sides differ. None: this run has no such thing
    span: int | None = None
    model: str | None = None
    worker: str | None = None


class Difference(Struct):
    cause: Cause
    what: str
    a: Side
    b: Side
    asked: str | None = None  # the request, where it is the same and the outcome is not


class Diff(Struct):
    a: str
    b: str
    identical: bool
    cause: Cause | None
    setup: list[Difference]  # in what the runs were given
    step: Difference | None  # the first at which they part
    answer: Difference | None
    shared_steps: int  # before that one


class _Step(NamedTuple):
    span: int
    outcome: int  # a hash


def diff(store: Store, a: str | Entry, b: str | Entry) -> Diff:
    """A name is an id, the start of one, or `last`. Raises UsageError for one that is unknown."""
    catalog, spans = Catalog(store), Spans(store)
    one, two = (catalog.find(each) if isinstance(each, str) else each for each in (a, b))
    setup = list(_setup(Blobs(store), catalog.spec(one.run), catalog.spec(two.run)))
    shared, step = _first_step(spans, one, two, setup)
    cause = step.cause if step else setup[0].cause if setup else None
    answer = None
    if (first := _ending(one)) != (second := _ending(two)):
        cause = (None if step else _stop(one) or _stop(two)) or cause or "code"
        answer = _difference(cause, "the answer", Side(first), Side(second))
    return Diff(one.run, two.run, cause is None, cause, setup, step, answer, shared)


def _difference(cause: Cause, what: str, a: Side, b: Side) -> Difference:
    """Cuts both texts down to the part where they differ."""
    shared = os.path.commonprefix([a.text or "", b.text or ""])  # noqa: RUF071
    start = max(0, len(shared) - _LEAD_CHARS)
    start = start and max(start, shared.find("\n", start) + 1)
    lead = "…" if start and shared[start - 1] != "\n" else ""
    rests = [(side.text or "")[len(shared) :][::-1] for side in (a, b)]
    ending = os.path.commonprefix(rests)[::-1]  # noqa: RUF071
    unneeded = max(0, len(ending) - _LEAD_CHARS)
    for side in (a, b):
        if side.text:
            end = min(len(side.text) - unneeded, start + MAX_SIDE_CHARS)
            side.text = lead + side.text[start:end] + "…" * (end < len(side.text))
    return Difference(cause, what, a, b)


def _stop(entry: Entry) -> Cause | None:
    """Why the run did not come to its program's end, if nothing in its setup is the reason."""
    if entry.result is None:
        return "unfinished"
    return "cancelled" if entry.result.error == RUN_CANCELLED else None


def _ending(entry: Entry) -> str | None:
    result = entry.result
    if result is None or result.status == "complete":
        return result.answer if result else None
    return f"{result.status}: {result.error or result.answer}"


# What the runs were given.


def _setup(blobs: Blobs, a: RunSpec, b: RunSpec) -> Iterator[Difference]:
    if a.query != b.query:
        yield _difference("input", "the question", Side(a.query), Side(b.query))
    for pair in zip_longest(a.manifest.documents, b.manifest.documents):
        if _identity(pair[0]) != _identity(pair[1]):
            yield _documents(blobs, *pair)
            break
    if (first := _code(a)) != (second := _code(b)):
        line = os.path.commonprefix([first, second]).count("\n") + 1  # noqa: RUF071
        yield _difference("code", f"the program, at line {line}", Side(first), Side(second))
    for groups in ((a.arguments, b.arguments), (a.options, b.options)):
        for name in groups[0].__struct_fields__:
            first, second = (json.encode(getattr(each, name)).decode() for each in groups)
            if first != second:
                cause: Cause = "routing" if name in _ROUTING else "options"
                yield Difference(cause, f"--{name.replace('_', '-')}", Side(first), Side(second))


def _code(spec: RunSpec) -> str:
    return spec.top_program.listing if spec.top_program else "(the root loop)"


def _identity(document: Document | None) -> tuple[str, str | None] | None:
    return (document.name, document.blob or document.version) if document else None


def _documents(blobs: Blobs, a: Document | None, b: Document | None) -> Difference:
    if a and b and a.blob and b.blob and a.blob != b.blob:
        line = 1
        for at in range(0, max(a.size_bytes, b.size_bytes), _BLOCK_BYTES):
            one, two = (blobs.read(blob, at, at + _BLOCK_BYTES) for blob in (a.blob, b.blob))
            if one != two:
                texts = [block.decode(errors="replace") for block in (one, two)]
                line += os.path.commonprefix(texts).count("\n")  # noqa: RUF071
                what = f"{' and '.join(dict.fromkeys([a.name, b.name]))}, at line {line:,}"
                return _difference("input", what, *map(Side, texts))
            line += one.count(b"\n")
    first, second = (
        Side(f"{each.name}, {each.size_bytes:,} bytes {each.version or ''}" if each else None)
        for each in (a, b)
    )
    return Difference("input", "the files", first, second)


# What the runs did.


def _steps(spans: Spans, entry: Entry) -> dict[str, _Step]:
    """By place, in order. What a resumed run wrote again takes the earlier one's position."""
    steps = {}
    cut_off = ("cancelled", "lost") if _stop(entry) else ()
    for span in spans.named(entry.number, CALL, TURN, SEARCH, LOAD, WINDOW):
        figures, payload = span.attributes, span.payloads.get
        if span.end_ns is None or figures.get("error.type") in cut_off:
            continue
        if place := figures.get("frlm.place"):
            outcome = hash((payload("answer"), payload("found"), figures.get("error.type")))
            steps[place + figures.get("frlm.request", "")] = _Step(span.id, outcome)
    return steps


def _first_step(
    spans: Spans, one: Entry, two: Entry, setup: list[Difference]
) -> tuple[int, Difference | None]:
    a, b = one.number, two.number
    ours, theirs = _steps(spans, one), _steps(spans, two)
    # With the same setup and the same replies, only the code can have chosen otherwise.
    given: Cause = next((each.cause for each in setup if each.cause != "routing"), "code")
    for entry, own, other in ((one, ours, theirs), (two, theirs, ours)):
        if (stop := _stop(entry)) and own.keys() < other.keys():
            for shared, place in enumerate(own):
                if ours[place].outcome != theirs[place].outcome:
                    return shared, _outcomes(spans, (a, ours[place]), (b, theirs[place]), given)
            sides = _unpaired(spans, a, ours, theirs), _unpaired(spans, b, theirs, ours)
            return len(own), _difference(stop, f"run {entry.run} got no further", *sides)
    for shared, places in enumerate(zip_longest(ours, theirs)):
        for place in places:
            if place in ours and place in theirs and ours[place].outcome != theirs[place].outcome:
                return shared, _outcomes(spans, (a, ours[place]), (b, theirs[place]), given)
        if any(place and not (place in ours and place in theirs) for place in places):
            sides = _unpaired(spans, a, ours, theirs), _unpaired(spans, b, theirs, ours)
            both = all(side.span for side in sides)
            what = "they asked different things" if both else "one run asked more than the other"
            return shared, _difference(given, what, *sides)
    return len(ours), None


def _unpaired(spans: Spans, number: int, own: dict[str, _Step], other: dict[str, _Step]) -> Side:
    step = next((step for place, step in own.items() if place not in other), None)
    if step is None:
        return Side(None)
    span = require_span(spans, number, step.span)
    parts = [asked_in(spans, span) or text_of(spans, span, "query") or span.name]
    parts += [
        f"{name}: {text_of(spans, span, name)}" for name in _REQUEST_TEXTS if name in span.payloads
    ]
    parts += [
        f"{name.rpartition('.')[2]}: {value}"
        for name, value in span.attributes.items()
        if name.startswith("gen_ai.request.")
    ]
    return Side("\n".join(parts), span.id)


def _outcomes(spans: Spans, a: tuple[int, _Step], b: tuple[int, _Step], given: Cause) -> Difference:
    pair = [require_span(spans, number, step.span) for number, step in (a, b)]
    name = pair[0].name
    if name in (CALL, TURN):
        told = [explain(spans, number, step.span) for number, step in (a, b)]
        sides = [
            Side(
                f"failed: {each.error}" if each.answer is None else each.answer,
                each.span,
                each.model,
                each.worker,
            )
            for each in told
        ]
        cause: Cause = "reply"
        if any(span.attributes.get("error.type") == "limit" for span in pair):
            cause = "options"
        elif all(side.model for side in sides) and len({(s.model, s.worker) for s in sides}) > 1:
            cause = "routing"
        found = _difference(cause, f"{_NOUNS[name]} was answered differently", *sides)
        found.asked = asked_in(spans, pair[0])[:MAX_SIDE_CHARS]
        return found
    sides = []
    for span in pair:
        got = _FOUND.decode(spans.payload(span, "found"))
        listed = " ".join(extent.id for extent in got.extents)
        sides.append(
            Side(f"{got.tokens:,} tokens" if name == WINDOW else got.error or listed, span.id)
        )
    if name == WINDOW:
        return Difference("routing", "the models' windows differ", sides[0], sides[1])
    # Over the same text, fragments differ only by the window or the model that ranks them.
    cause = "input" if given == "input" else "routing"
    found = _difference(cause, f"{_NOUNS[name]} came out differently", *sides)
    found.asked = text_of(spans, pair[0], "query")
    return found
