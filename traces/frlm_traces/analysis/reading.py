"""What the conductor writes into spans, read the same way by every analysis."""

from collections.abc import Iterator
from typing import Any, Final

from msgspec import Struct, json

from frlm_protocol.errors import UsageError
from frlm_traces.spans import Spans, StoredSpan, span_key

SESSION: Final = "Run.Init"
TURN: Final = "Run.Decode"
CELL: Final = "Env.Exec"
DONE: Final = "Run.Done"
BATCH: Final = "SubQuery.Collect"
CALL: Final = "SubQuery.Submit"
ATTEMPT: Final = "SubQuery.Execute"
SEARCH: Final = "Env.SelectFragments"
LOAD: Final = "Env.LoadFragment"
WINDOW: Final = "Env.Window"
CHECKS: Final = ("Verify.Redundant", "Verify.Attest", "Verify.Objective")

_MAX_ID = 2**32 - 1


class Spend(Struct, gc=False):
    input_tokens: int = 0
    output_tokens: int = 0
    cost_nanos: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def add(self, other: "Spend") -> None:
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.cost_nanos += other.cost_nanos


def spend_of(attempt: StoredSpan) -> Spend:
    figures = attempt.attributes
    return Spend(
        figures.get("gen_ai.usage.input_tokens", 0),
        figures.get("gen_ai.usage.output_tokens", 0),
        figures.get("frlm.cost_nanos", 0),
    )


def span_at(spans: Spans, run_number: int, span_id: int) -> StoredSpan | None:
    key = span_key(run_number, span_id)
    return spans.get([key]).get(key) if 0 < span_id <= _MAX_ID else None


def require_span(spans: Spans, run_number: int, span_id: int) -> StoredSpan:
    if span := span_at(spans, run_number, span_id):
        return span
    raise UsageError(f"the run has no span {span_id}; `frlm trace show --all` lists them")


def text_of(spans: Spans, span: StoredSpan, name: str) -> str | None:
    return spans.payload(span, name).decode(errors="replace") if name in span.payloads else None


def asked_in(spans: Spans, call: StoredSpan) -> str:
    """The prompt, and after it the fragment."""
    return "\n\n".join(filter(None, (text_of(spans, call, n) for n in ("prompt", "fragment"))))


def duration_ms(span: StoredSpan) -> float | None:
    return None if span.end_ns is None else (span.end_ns - span.start_ns) / 1e6


def cache_source(call: StoredSpan) -> int | None:
    """The key of the span whose answer it reused."""
    for name, _, figures in call.events:
        if name == "Memory.CacheHit":
            return int(figures["frlm.source"])
    return None


def claim_source(call: StoredSpan) -> int | None:
    """The key of the span in which it was asked ahead."""
    claims = (figures for name, _, figures in call.events if name == "SubQuery.Claim")
    return next((figures["frlm.source"] for figures in claims), None)


def is_embedding(span: StoredSpan) -> bool:
    """A search's own call. No program sees it, so it has no place."""
    return span.name == CALL and "frlm.place" not in span.attributes


def leaves(value: Any) -> Iterator[str]:
    """The strings and numbers in a JSON value, as text."""
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, dict | list):
            pending += reversed(each.values() if isinstance(each, dict) else each)
        elif each is not None:
            yield each if isinstance(each, str) else json.encode(each).decode()


def lasting(ms: float) -> str:
    if ms < 1000:
        return f"{ms:.0f} ms"
    return f"{ms / 1000:.1f} s" if ms < 120_000 else f"{ms / 60_000:,.1f} min"
