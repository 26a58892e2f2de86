"""Writing spans to the journal. `conventions` makes OpenTelemetry's of them, for an export.

They do not come from the SDK's tracer, which doubles a sub-query's cost in the conductor, and which
`OTEL_*` variables can tell to sample, cut or drop what a replay needs.
"""

import itertools
from time import time_ns
from typing import Self

import msgpack

from frlm_traces.journal import Journal
from frlm_traces.span_schema import Attributes, EventName, SpanName
from frlm_traces.spans import span_key


class Span:
    """An open span. Its payloads, the texts of the run, stay out of its attributes."""

    def __init__(
        self,
        trace: "Trace",
        name: SpanName,
        attributes: Attributes,
        parent: int | None,
        cause: int | None,
    ) -> None:
        self.id = next(trace.ids)
        self.key = span_key(trace.number, self.id)
        self.name = name
        self.parent_id = parent
        self.cause = cause
        self.figures = attributes.copy()
        self.notes: list[tuple[EventName, int, Attributes]] = []
        self.payloads: dict[str, bytes] = {}
        self.error: str | None = None
        self._trace = trace
        self.start_ns = time_ns()
        self.end_ns: int | None = None
        trace.unwritten[self.id] = self

    def child(self, name: SpanName, attributes: Attributes, cause: int | None = None) -> "Span":
        """`cause` is the span that led to this one, where that is not just its parent."""
        return Span(self._trace, name, attributes, self.id, cause)

    def set(self, attributes: Attributes) -> None:
        self.figures.update(attributes)

    def event(self, name: EventName, attributes: Attributes | None = None) -> None:
        self.notes.append((name, time_ns(), attributes or {}))

    def start_later(self, seconds: float) -> None:
        self.start_ns = min(self.start_ns + int(seconds * 1e9), time_ns())

    def show(self) -> None:
        """Writes it while it is still open, so that a live view and a crash both have it."""
        self._trace.write(self)

    def end(self, error: str | None = None) -> None:
        if self.end_ns is None:
            self.end_ns, self.error = time_ns(), error
            self._trace.write(self)

    def __enter__(self) -> Self:
        self.show()
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is None:
            self.end()
        else:
            self.end(str(error) if isinstance(error, Exception) else "cancelled")


class Trace:
    """One run's spans. Their ids count up, so they are short to type and ordered by start."""

    def __init__(self, number: int, journal: Journal, first_id: int = 1) -> None:
        self.number = number
        self.ids = itertools.count(first_id)
        self.unwritten: dict[int, Span] = {}  # open, and not yet shown
        self._journal = journal
        self._pack = msgpack.Packer().pack

    def start(self, name: SpanName, attributes: Attributes) -> Span:
        return Span(self, name, attributes, None, None)

    def show_open(self) -> None:
        """Lets a viewer see queued and running calls. Unwatched, a call is written only once."""
        for span in list(self.unwritten.values()):
            span.show()

    def write(self, span: Span) -> None:
        self.unwritten.pop(span.id, None)
        row = (
            span.key,
            span.parent_id,
            span.cause,
            span.name,
            span.start_ns,
            span.end_ns,
            span.error,
            self._pack(span.figures),
            self._pack(span.notes),
        )
        self._journal.add_span(row, dict(span.payloads))
