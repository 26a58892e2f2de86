"""A run's counts as its conductor kept them, on the span of its top session.

A resumed run has a top session for each time that it started, and the last counts the whole run.
Release 0.1.0 recorded none.
"""

from msgspec import Struct, json

from frlm_protocol.runs import RunUsage
from frlm_traces.spans import Spans, StoredSpan
from frlm_traces.tracing import Span

RUN_CANCELLED = "the run was cancelled"  # the error in such a run's result


class Totals(Struct, frozen=True):
    asked: int  # sub-queries, each once however often it was sent
    answered: int
    cached: int  # of those answered
    unanswered: dict[str, int]  # by the kind of failure. The rest of `asked` are still open
    usage: RunUsage
    final: bool  # else the run was going on, and a crash may have left these behind


def write_totals(session: Span, totals: Totals) -> None:
    session.payloads["totals"] = json.encode(totals)
    session.show()


def read_totals(spans: Spans, session: StoredSpan) -> Totals | None:
    text = spans.text(session, "totals")
    return None if text is None else json.decode(text, type=Totals)
