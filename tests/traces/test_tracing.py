import pytest

from frlm_traces.journal import Journal
from frlm_traces.spans import Spans
from frlm_traces.tracing import Trace

RUN = "0123456789ab"


@pytest.mark.parametrize(
    "setting",
    [
        ("OTEL_SDK_DISABLED", "false"),
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_TRACES_SAMPLER", "always_off"),
        ("OTEL_ATTRIBUTE_COUNT_LIMIT", "0"),
        ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "1"),
        ("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "1"),
        ("OTEL_SPAN_EVENT_COUNT_LIMIT", "0"),
    ],
    ids="=".join,
)
async def test_spans_are_whole_whatever_the_environment_says(store, monkeypatch, setting):
    monkeypatch.setenv(*setting)
    journal, spans = Journal(store), Spans(store)
    with Trace(1, journal).start("Run.Init", {}) as top:
        span = top.child("Env.Exec", {"frlm.place": "/cell1"}, cause=top.id)
        span.payloads.update(short=b"a", long=b"b" * 1000)
        span.event("Memory.CacheHit", {"frlm.source": "far"})
        span.end("it broke")
    await journal.commit()
    _, stored = spans.of_run(1)
    assert (stored.id, stored.parent, stored.cause, stored.error) == (2, 1, 1, "it broke")
    assert stored.attributes == {"frlm.place": "/cell1"}
    assert stored.events[0][::2] == ["Memory.CacheHit", {"frlm.source": "far"}]
    assert [spans.payload(stored, name) for name in ("short", "long")] == [b"a", b"b" * 1000]
    assert not list(spans.of_run(2))
