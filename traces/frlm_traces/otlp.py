"""Sends runs' spans from the journal to an OpenTelemetry collector, as the OTEL_* variables say.

The journal is the queue, so no burst overflows it, and a run never waits for the collector. One
daemon thread does the sending: the exporter blocks, and an exit must be able to leave it behind.
"""

import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from itertools import islice
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import trio
from msgspec import Struct, field

from frlm_traces.spans import Spans, StoredSpan, from_row, pages_of, span_key
from frlm_traces.store import Store

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

    from frlm_traces.conventions import Translator

log = logging.getLogger("frlm.otlp")

BATCH_SPANS = 512
MAX_BATCH_CHARS = 2**20  # of prompts and replies; a batch ends once it is past this
# How long an exit waits for one request: the first, and one to a collector that has taken some.
EXIT_PATIENCE_S, PROVEN_PATIENCE_S = 2.0, 5.0
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURES_ON_SPANS = ("span_only", "span_and_event", "true")
_POLL_S = 1.0
_THREAD = "frlm-otlp"
_EXPORTER_LOG = "opentelemetry.exporter.otlp.proto.http.trace_exporter"


class _Cursor(Struct, eq=False):
    """Spans are written as they end, so the journal fills out of order."""

    run: str
    number: int
    after_id: int
    awaited: set[int] = field(default_factory=set)  # ids up to `after_id` that are still to send
    ended: bool = False


class Export:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._spans = Spans(store)
        self._cursors: list[_Cursor] = []
        self._thread: threading.Thread | None = None
        self._stirred = threading.Event()
        self._closing = self._abandoned = self._reported = False
        self._sending_since: float | None = None
        self._patience_s = EXIT_PATIENCE_S
        self._complaint = ""  # the exporter's first, since it last succeeded

    @contextmanager
    def following(self, run: str, number: int, first_id: int) -> Iterator[None]:
        """Sends the spans from `first_id` on, which the run writes during the block."""
        if not self._is_wanted():
            yield
            return
        cursor = _Cursor(run, number, first_id - 1)
        self._cursors.append(cursor)
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name=_THREAD, daemon=True)
            self._thread.start()
        try:
            yield
        finally:
            cursor.ended = True
            self._stirred.set()

    def close(self) -> None:
        """Blocks until all is sent, or the collector has let one request wait too long."""
        self._closing = True
        self._stirred.set()
        while self._thread and self._thread.is_alive():
            since = self._sending_since
            if since and time.monotonic() - since > self._patience_s:
                self._abandoned = True
                self._report_failure()
                return
            self._thread.join(0.02)

    def _is_wanted(self) -> bool:
        exporters = os.environ.get("OTEL_TRACES_EXPORTER") or "otlp"
        if not _setting("ENDPOINT") or _is_on("OTEL_SDK_DISABLED") or "otlp" not in exporters:
            return False
        if (protocol := _setting("PROTOCOL") or "http/protobuf") != "http/protobuf":
            self._report(
                f"frlm sends OTLP as http/protobuf, not {protocol!r}. Set "
                "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf and the HTTP port, usually 4318."
            )
            return False
        return not self._abandoned

    def _work(self) -> None:
        exporter_log = logging.getLogger(_EXPORTER_LOG)
        exporter_log.addFilter(self._keep_complaint)
        try:
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

            from frlm_traces.conventions import Translator

            exporter: SpanExporter = OTLPSpanExporter()
            capture = os.environ.get(_CAPTURE, "").strip().lower() in _CAPTURES_ON_SPANS
            try:
                self._keep_sending(exporter, Translator(self._spans, capture=capture))
            finally:
                exporter.shutdown()
        except Exception as error:  # whatever is wrong with telemetry, the runs go on
            self._abandoned = True
            self._report(f"{error!r:.300}")
        finally:
            exporter_log.removeFilter(self._keep_complaint)

    def _keep_sending(self, exporter: "SpanExporter", translator: "Translator") -> None:
        while not self._abandoned:
            closing = self._closing
            self._stirred.clear()
            for cursor in list(self._cursors):
                ended = cursor.ended
                if not self._catch_up(cursor, exporter, translator):
                    self._report_failure()
                    # A live run is tried again from where it was. An ended one is given up.
                    for each in [each for each in self._cursors if each.ended]:
                        self._cursors.remove(each)
                    break
                if ended:
                    self._cursors.remove(cursor)
            if closing:
                return
            self._stirred.wait(_POLL_S)

    def _catch_up(
        self, cursor: _Cursor, exporter: "SpanExporter", translator: "Translator"
    ) -> bool:
        from opentelemetry.sdk.trace.export import SpanExportResult

        ended = cursor.ended
        ready = (span for span in self._ready(cursor) if ended or not translator.must_wait(span))
        while not self._abandoned:
            ids, batch, translator.captured_chars = [], [], 0
            for span in islice(ready, BATCH_SPANS):
                ids.append(span.id)
                batch.append(translator.translate(cursor.run, span))
                if translator.captured_chars > MAX_BATCH_CHARS:
                    break
            if not batch:
                return True
            self._sending_since = time.monotonic()
            result = exporter.export(batch)
            self._sending_since = None
            if result is not SpanExportResult.SUCCESS:
                break
            cursor.awaited.difference_update(ids)
            self._complaint, self._patience_s = "", PROVEN_PATIENCE_S
        return False

    def _ready(self, cursor: _Cursor) -> Iterator[StoredSpan]:
        """The spans that have ended and are unsent. Each is in `awaited` until its sender says."""
        keys = [span_key(cursor.number, each) for each in sorted(cursor.awaited)]
        for start in range(0, len(keys), BATCH_SPANS):
            found = self._spans.get(keys[start : start + BATCH_SPANS])
            yield from (span for span in found.values() if span.end_ns is not None)
        select = "SELECT * FROM spans"
        for rows in pages_of(self._store, select, cursor.number, BATCH_SPANS, cursor.after_id):
            for span in map(from_row, rows):
                cursor.awaited.update(range(cursor.after_id + 1, span.id + 1))
                cursor.after_id = span.id
                if span.end_ns is not None:
                    yield span

    def _keep_complaint(self, record: logging.LogRecord) -> bool:
        """The exporter logs every retry. Those of another exporter in this process pass."""
        if self._thread is None or record.thread != self._thread.ident:
            return True
        self._complaint = self._complaint or record.getMessage()
        return False

    def _report_failure(self) -> None:
        # The rest of the address may hold a secret.
        host = urlsplit(_setting("ENDPOINT")).netloc.rpartition("@")[2] or "the endpoint"
        said = self._complaint.removeprefix("Transient error ")
        if "refused" in said:
            why = "it refuses connections"
        else:
            why = f"{said!r:.200}" if said else "it does not answer"
        self._report(
            f"the collector at {host} is not taking them: {why}. The journal has them all."
        )

    def _report(self, why: str) -> None:
        if not self._reported:
            self._reported = True
            log.warning("Spans were not sent by OTLP: %s", why)


@asynccontextmanager
async def open_export(store: Store) -> AsyncIterator[Export]:
    export = Export(store)
    try:
        yield export
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(export.close)


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() == "true"


def _setting(name: str) -> str:
    own, shared = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return (os.environ.get(own) or os.environ.get(shared, "")).strip()
