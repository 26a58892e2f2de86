"""Writing spans. They are the OpenTelemetry SDK's, and the journal is the processor that gets them.

They do not come from the SDK's tracer, which doubles a sub-query's cost in the conductor, and which
`OTEL_*` variables can tell to sample, cut or drop what a replay needs.
"""

import itertools
from time import time_ns
from typing import Self

import msgpack
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanProcessor
from opentelemetry.trace import SpanContext, Status, StatusCode

from frlm_traces.journal import Journal
from frlm_traces.span_schema import Attributes, EventName, SpanName, untyped
from frlm_traces.spans import span_key

_RESOURCE = Resource({"service.name": "frlm"})


def trace_id(run: str) -> int:
    return int(run, 16) << 64 | 1


class Span(ReadableSpan):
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
        self.parent_id = parent
        self.cause = cause
        self.figures = attributes.copy()
        self.notes: list[tuple[EventName, int, Attributes]] = []
        self.payloads: dict[str, bytes] = {}
        self.error: str | None = None
        self._trace = trace
        self._ended: int | None = None
        trace.unwritten[self.id] = self
        super().__init__(name, None, None, _RESOURCE, untyped(self.figures), start_time=time_ns())

    def child(self, name: SpanName, attributes: Attributes, cause: int | None = None) -> "Span":
        """`cause` is the span that led to this one, where that is not just its parent."""
        return Span(self._trace, name, attributes, self.id, cause)

    def set(self, attributes: Attributes) -> None:
        self.figures.update(attributes)

    def event(self, name: EventName, attributes: Attributes | None = None) -> None:
        self.notes.append((name, time_ns(), attributes or {}))

    def start_later(self, seconds: float) -> None:
        self._start_time = min((self.start_time or 0) + int(seconds * 1e9), time_ns())

    def show(self) -> None:
        """Writes it while it is still open, so that a live view and a crash both have it."""
        self._trace.on_start(self)

    def end(self, error: str | None = None) -> None:
        if self._ended is None:
            self._ended, self.error = time_ns(), error
            self._trace.on_end(self)

    def __enter__(self) -> Self:
        self.show()
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is None:
            self.end()
        else:
            self.end(str(error) if isinstance(error, Exception) else "cancelled")

    # The rest of the SDK's view, made only when it is asked for.

    @property
    def context(self) -> SpanContext:
        return SpanContext(self._trace.id, self.id, is_remote=False)

    @property
    def parent(self) -> SpanContext | None:
        return SpanContext(self._trace.id, self.parent_id, False) if self.parent_id else None

    @property
    def events(self) -> list[Event]:
        return [Event(name, untyped(attributes), at_ns) for name, at_ns, attributes in self.notes]

    @property
    def end_time(self) -> int | None:
        return self._ended

    @property
    def status(self) -> Status:
        return Status() if self.error is None else Status(StatusCode.ERROR, self.error)


class Trace(SpanProcessor):
    """One run's spans. Their ids count up, so they are short to type and ordered by start."""

    def __init__(self, run: str, number: int, journal: Journal, first_id: int = 1) -> None:
        self.id = trace_id(run)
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

    def on_start(self, span: ReadableSpan, parent_context: Context | None = None) -> None:
        self.on_end(span)

    def on_end(self, span: ReadableSpan) -> None:
        assert isinstance(span, Span)
        self.unwritten.pop(span.id, None)
        row = (
            span.key,
            span.parent_id,
            span.cause,
            span.name,
            span.start_time,
            span.end_time,
            span.error,
            self._pack(span.figures),
            self._pack(span.notes),
        )
        self._journal.add_span(row, dict(span.payloads))
