"""What the checks made of each reply to a call, as the call's span holds it.

A reply that nobody checked has no verdict, nor has one that only words an answer differently.
Release 0.1.0 recorded none.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import convert, json

from frlm_traces.spans import Spans, StoredSpan
from frlm_traces.tracing import Span

# A reply is disputed if it, or its operator, was contradicted and nobody could say who is right.
Status = Literal["upheld", "rejected", "disputed"]


class ReplyVerdict(NamedTuple):
    status: Status
    why: str = ""


def write_verdicts(call: Span, verdicts: Mapping[int, ReplyVerdict]) -> None:
    """`verdicts` are by their attempts' span ids. A reason may quote a reply, so is a payload."""
    call.figures["frlm.verdicts"] = " ".join(f"{id}={it.status}" for id, it in verdicts.items())
    if reasons := {id: it.why for id, it in verdicts.items() if it.status != "upheld"}:
        call.payloads["reasons"] = json.encode(reasons)


def statuses(attribute: str) -> dict[int, Status]:
    """Reads a `frlm.verdicts`."""
    pairs = dict(each.split("=") for each in attribute.split())
    return convert(pairs, dict[int, Status], str_keys=True)


def read_verdicts(spans: Spans, call: StoredSpan) -> dict[int, ReplyVerdict]:
    reasons = json.decode(spans.text(call, "reasons") or "{}", type=dict[int, str])
    found = statuses(call.attributes.get("frlm.verdicts", ""))
    return {id: ReplyVerdict(status, reasons.get(id, "")) for id, status in found.items()}
