"""Writing spans: through the OpenTelemetry SDK, into a run's journal."""

import itertools
from collections.abc import Mapping
from typing import Self

import msgpack
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace import Span as SdkSpan
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Status, StatusCode, set_span_in_context

from frlm_traces.journal import Journal
from frlm_traces.spans import span_key

Attributes = Mapping[str, str | int | float | bool]


class Span:
    """An open span. Its payloads, the texts of the run, stay out of its attributes."""

    __slots__ = ("_sdk", "_trace", "cause", "id", "payloads")

    def __init__(self, trace: "Trace", sdk: SdkSpan, cause: int | None) -> None:
        self._trace = trace
        self._sdk = sdk
        self.id = sdk.get_span_context().span_id
        self.cause = cause
        self.payloads: dict[str, bytes] = {}

    @property
    def key(self) -> int:
        return span_key(self._trace.number, self.id)

    def child(self, name: str, attributes: Attributes, cause: int | None = None) -> "Span":
        """`cause` is the span that led to this one, where that is not just its parent."""
        return self._trace.start(name, attributes, set_span_in_context(self._sdk, Context()), cause)

    def set(self, attributes: Attributes) -> None:
        self._sdk.set_attributes(attributes)

    def event(self, name: str, attributes: Attributes | None = None) -> None:
        self._sdk.add_event(name, attributes)

    def end(self, error: str | None = None) -> None:
        if self._sdk.is_recording():
            if error is not None:
                self._sdk.set_status(Status(StatusCode.ERROR, error))
            self._sdk.end()

    def show(self) -> None:
        """Writes it while it is still open, so that a live view and a crash both have it."""
        self._trace.write(self._sdk, self)

    def __enter__(self) -> Self:
        self.show()
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is None:
            self.end()
        else:
            self.end(str(error) if isinstance(error, Exception) else "cancelled")


class Trace(SpanProcessor, IdGenerator):
    """One run's spans. Their ids count up, so they are short to type and ordered by start."""

    def __init__(self, run: str, number: int, journal: Journal, first_id: int = 1) -> None:
        self.number = number
        self._trace_id = int(run, 16) << 64 | 1
        self._journal = journal
        self._ids = itertools.count(first_id)
        self._open: dict[int, Span] = {}
        self._pack = msgpack.Packer().pack
        # The journal must be whole whatever the OTEL_* variables say.
        unlimited = SpanLimits.UNSET
        provider = TracerProvider(
            sampler=ALWAYS_ON,
            resource=Resource({"service.name": "frlm"}),
            shutdown_on_exit=False,
            id_generator=self,
            span_limits=SpanLimits(*[unlimited] * 8),
        )
        provider._disabled = False
        provider.add_span_processor(self)
        self._tracer = provider.get_tracer("frlm")

    def start(
        self,
        name: str,
        attributes: Attributes,
        parent: Context | None = None,
        cause: int | None = None,
    ) -> Span:
        sdk = self._tracer.start_span(name, parent or Context(), attributes=attributes)
        assert isinstance(sdk, SdkSpan)
        span = Span(self, sdk, cause)
        self._open[span.id] = span
        return span

    def write(self, sdk: ReadableSpan, span: Span) -> None:
        events = [(each.name, each.timestamp, dict(each.attributes or {})) for each in sdk.events]
        row = (
            span.key,
            sdk.parent and sdk.parent.span_id,
            span.cause,
            sdk.name,
            sdk.start_time,
            sdk.end_time,
            sdk.status.description,
            self._pack(dict(sdk.attributes or {})),
            self._pack(events),
        )
        self._journal.add_span(row, dict(span.payloads))

    def on_end(self, span: ReadableSpan) -> None:
        self.write(span, self._open.pop(span.context.span_id))

    def generate_span_id(self) -> int:
        return next(self._ids)

    def generate_trace_id(self) -> int:
        return self._trace_id
