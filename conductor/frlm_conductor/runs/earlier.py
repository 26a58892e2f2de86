"""What an earlier run can answer for a new one, which runs an edited program."""

import hashlib
from collections.abc import Callable, Sequence

from frlm_conductor.runs.cache import Hit
from frlm_conductor.runs.caller import Call
from frlm_protocol.checks import Policy
from frlm_protocol.codec import encode
from frlm_traces.recording import Recording
from frlm_traces.spans import StoredSpan

POLICY = "frlm.policy_hash"
_COMPARED = (POLICY, "frlm.request")


def policy_hash(policy: Policy) -> str:
    return hashlib.sha256(encode(policy)).hexdigest()[:16]


def with_earlier_answers(
    earlier: Recording, calls: Sequence[Call], is_cheat: Callable[[str | None], bool]
) -> list[Call]:
    """Those that it answers come first, in the order in which their answers first came."""
    spans = earlier.at([str(call.span.figures["frlm.place"]) for call in calls])
    orders: dict[Call, int] = {}
    for call, span in zip(calls, spans, strict=True):
        if span and _asked_the_same(earlier, span, call):
            figures, answer = span.attributes, earlier.payload(span, "answer").decode()
            who = figures.get("frlm.unchecked"), figures.get("frlm.worker.name")
            if not is_cheat(who[0]):  # it may have been found out since the run began
                call.earlier = Hit(answer, span.key, *who)
                orders[call] = figures.get("frlm.order", 0)
    return [*sorted(orders, key=orders.__getitem__), *(c for c in calls if c not in orders)]


def _asked_the_same(earlier: Recording, span: StoredSpan, call: Call) -> bool:
    """A sub-query's place holds its request's hash, but a root turn's holds only its number."""
    if any(span.attributes.get(name) != call.span.figures.get(name) for name in _COMPARED):
        return False
    history = call.span.payloads.get("history")
    return history is None or earlier.payload(span, "history") == history
