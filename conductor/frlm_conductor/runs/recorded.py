"""Reads steps back from a run's journal, or from that of the run whose program it is an edit of."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Final

from frlm_conductor.runs.state import Answer, Provenance
from frlm_protocol.calls import Failure, Kind
from frlm_protocol.checks import Policy
from frlm_protocol.codec import encode
from frlm_traces.recording import Recording
from frlm_traces.spans import StoredSpan
from frlm_traces.tracing import Span

POLICY: Final = "frlm.policy_hash"
_COMPARED = (POLICY, "frlm.request")


def policy_hash(policy: Policy) -> str:
    return hashlib.sha256(encode(policy)).hexdigest()[:16]


def provenance_of(call: StoredSpan) -> Provenance:
    figures = call.attributes
    return Provenance(
        figures.get("frlm.worker.name"),
        figures.get("frlm.model"),
        tuple(figures.get("frlm.unchecked", "").split()),
        figures.get("frlm.unaudited", False),
    )


def answer_of(call: StoredSpan, text: bytes, reused_from: int | None = None) -> Answer:
    confidence = call.attributes.get("frlm.confidence")
    return Answer(text.decode(), provenance_of(call), reused_from, confidence)


def value_of(recording: Recording, call: StoredSpan) -> Answer | Failure:
    """How a sub-query or a root turn ended."""
    if kind := call.attributes.get("error.type"):
        return Failure(Kind(kind), call.error or "")
    return answer_of(call, recording.payload(call, "answer"))


def earlier_answers(
    earlier: Recording, asked: Sequence[Span], objection: Callable[[Sequence[str]], str | None]
) -> dict[Span, Answer]:
    """For the calls that the earlier run made too, in the order in which its answers came."""
    spans = earlier.at([str(call.figures["frlm.place"]) for call in asked])
    pairs = [
        (call, span)
        for call, span in zip(asked, spans, strict=True)
        if span
        and _asked_the_same(earlier, span, call)
        and not objection(provenance_of(span).rests_on)
    ]
    return {
        call: answer_of(span, earlier.payload(span, "answer"), span.key)
        for call, span in sorted(pairs, key=lambda pair: pair[1].attributes.get("frlm.order", 0))
    }


def _asked_the_same(earlier: Recording, span: StoredSpan, call: Span) -> bool:
    """A sub-query's key holds its request's hash, but a root turn's holds only its number."""
    if any(span.attributes.get(name) != call.figures.get(name) for name in _COMPARED):
        return False
    history = call.payloads.get("history")
    return history is None or earlier.payload(span, "history") == history
