"""What the journal keeps of a request."""

from msgspec import json

from frlm_protocol import sessions
from frlm_protocol.calls import Request
from frlm_traces.tracing import Span


def open_span(parent: Span, place: str, call: sessions.Call) -> Span:
    request = call.request
    attributes = {
        "frlm.place": place,
        "frlm.fragment": call.fragment_id,
        "frlm.request.venue": call.venue,
        "gen_ai.request.model": request.model,
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.request.temperature": request.temperature,
        "frlm.bid_msats": request.bid_msats,
    }
    span = parent.child(
        "SubQuery.Submit", {name: value for name, value in attributes.items() if value is not None}
    )
    keep_request(span, request)
    if call.claimed is not None:
        span.payloads["claimed"] = call.claimed.encode()
    return span


def keep_request(span: Span, request: Request) -> None:
    span.payloads["prompt"] = request.prompt.encode()
    if request.fragment is not None:
        span.payloads["fragment"] = request.fragment.encode()
    if request.schema is not None:
        span.payloads["schema"] = request.schema.encode()
    if request.labels is not None:
        span.payloads["labels"] = json.encode(request.labels)
    if request.history:
        span.payloads["history"] = json.encode(request.history)
