"""A stored span as OpenTelemetry has it, with its conventions for generative AI."""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from msgspec import json
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from frlm_protocol.calls import TOOL_PREFIX
from frlm_traces.span_schema import untyped
from frlm_traces.spans import Spans, StoredSpan, span_key, split_key

MAX_CONTENT_CHARS = 32_768
_KEPT_NODES = 1024
_ATTEMPT = "SubQuery.Execute"
_MAX_CHECK_DEPTH = 8
# The conventions' own names, by how a host's name ends. Any other server goes by the API it speaks.
_PROVIDERS = {
    "anthropic.com": "anthropic",
    "openai.azure.com": "azure.ai.openai",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "deepseek.com": "deepseek",
    "groq.com": "groq",
    "mistral.ai": "mistral_ai",
    "perplexity.ai": "perplexity",
    "x.ai": "x_ai",
}
_SCOPE = InstrumentationScope("frlm")
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


class Translator:
    def __init__(self, spans: Spans, *, capture: bool) -> None:
        """Without `capture`, no text from a prompt or a reply is let out."""
        self.captured_chars = 0
        self._spans = spans
        self._capture = capture
        self._conductor = Resource.create()
        if str(self._conductor.attributes["service.name"]).startswith("unknown_service"):
            self._conductor = self._conductor.merge(Resource({"service.name": "frlm"}))
        self._node = lru_cache(_KEPT_NODES)(self._make_node)

    def must_wait(self, span: StoredSpan) -> bool:
        """An attempt's prompt is kept with its call, which is written only when that ends."""
        return self._capture and span.name == _ATTEMPT and self._call_of(span) is None

    def translate(self, run: str, span: StoredSpan) -> ReadableSpan:
        def context(span_id: int) -> SpanContext:
            trace_id = int(run, 16) << 64 | 1
            return SpanContext(trace_id, span_id, is_remote=False, trace_flags=_SAMPLED)

        figures, resource, kind = dict(untyped(span.attributes)), self._conductor, SpanKind.INTERNAL
        if span.name == _ATTEMPT:
            role = "validator" if figures.get("frlm.validator") else "worker"
            resource = self._node(role, figures["frlm.worker.name"], figures["frlm.worker.id"])
            is_tool = figures["gen_ai.request.model"].startswith(TOOL_PREFIX)
            figures["gen_ai.operation.name"] = "execute_tool" if is_tool else "chat"
            figures.update(_server(figures.pop("server.address", ""), figures.get("frlm.api")))
            kind = SpanKind.CLIENT
        if self._capture:
            figures.update(self._content(span))
        status = Status()
        if span.error is not None:
            # An error's message may quote a reply.
            said = span.error if self._capture else figures.get("error.type")
            status = Status(StatusCode.ERROR, said)
        return ReadableSpan(
            span.name,
            context(span.id),
            context(span.parent) if span.parent else None,
            resource,
            figures,
            [Event(name, untyped(attributes), at_ns) for name, at_ns, attributes in span.events],
            [Link(context(span.cause))] if span.cause else [],
            kind,
            status=status,
            start_time=span.start_ns,
            end_time=span.end_ns,
            instrumentation_scope=_SCOPE,
        )

    def _make_node(self, role: str, name: str, node_id: str) -> Resource:
        service = f"{self._conductor.attributes['service.name']!s}.{role}.{name}"
        own = Resource({"service.name": service, "service.instance.id": node_id})
        return self._conductor.merge(own)

    def _call_of(self, span: StoredSpan) -> StoredSpan | None:
        """The nearest span, from this one upwards, that has a prompt."""
        number = split_key(span.key)[0]
        for _ in range(_MAX_CHECK_DEPTH):
            if "prompt" in span.payloads or not span.parent:
                break
            key = span_key(number, span.parent)
            parent = self._spans.get([key]).get(key)
            if parent is None or (parent.end_ns is None and "prompt" not in parent.payloads):
                return None
            span = parent
        return span

    def _content(self, span: StoredSpan) -> dict[str, Any]:
        def parts(source: StoredSpan, *names: str) -> list[dict[str, str]]:
            found = [self._spans.payload(source, n) for n in names if n in source.payloads]
            return [{"type": "text", "content": _cut(text.decode())} for text in found]

        messages = {}
        call = (span.name == _ATTEMPT and self._call_of(span)) or span
        if asked := parts(call, "prompt", "fragment"):
            messages["gen_ai.input.messages"] = {"role": "user", "parts": asked}
        if said := parts(span, "reply", "answer"):
            reason = "stop" if span.error is None else "error"
            messages["gen_ai.output.messages"] = {
                "role": "assistant",
                "parts": said,
                "finish_reason": reason,
            }
        content = {name: json.encode([message]).decode() for name, message in messages.items()}
        self.captured_chars += sum(map(len, content.values()))
        return content


@lru_cache(_KEPT_NODES)
def _server(url: str, api: str | None) -> dict[str, str | int]:
    """The journal has a server's URL, where the conventions have its host and port."""
    if not url:
        return {"gen_ai.provider.name": "frlm"}
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or (443 if parts.scheme in ("https", "wss") else 80)
    except ValueError:  # a worker may call its server anything
        host = None
    if not host:
        return {"gen_ai.provider.name": api or "frlm", "server.address": url}
    known = (name for end, name in _PROVIDERS.items() if re.search(rf"[.-]{re.escape(end)}$", host))
    provider = next(known, api or "openai")
    return {"gen_ai.provider.name": provider, "server.address": host, "server.port": port}


def _cut(text: str) -> str:
    more = len(text) - MAX_CONTENT_CHARS
    return f"{text[:MAX_CONTENT_CHARS]}… ({more:,} more characters)" if more > 0 else text
