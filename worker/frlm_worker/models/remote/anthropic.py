"""The `anthropic:` backend: the Messages API."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from frlm_protocol.calls import DEFAULT_WINDOW_TOKENS, Count, ModelInfo, Request
from frlm_protocol.makers import closed_model
from frlm_worker.models.backend import Backend, ModelOptions, ModelSpec
from frlm_worker.models.remote.faults import ErrorBody
from frlm_worker.models.remote.http import Client
from frlm_worker.models.remote.native import NativeBackend
from frlm_worker.models.remote.pictures import MEDIA_TYPE, encoded_picture, sees_by_name
from frlm_worker.models.remote.probes import MAX_WINDOW_TOKENS, look_up, positive, probe, reach
from frlm_worker.models.remote.replies import Completion
from frlm_worker.models.remote.schemas import is_strict
from frlm_worker.models.remote.servers import Server, choose_server

API_VERSION = "2023-06-01"

# An error inside a stream has no status, only a type.
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


@asynccontextmanager
async def open_backend(spec: ModelSpec, options: ModelOptions) -> AsyncIterator[Backend]:
    server = choose_server(spec, options, os.environ)
    key = {"x-api-key": server.key} if server.key and not server.basic else server.authorization()
    with closing(Client(server, {"anthropic-version": API_VERSION, **key})) as client:
        hosted = await reach(client)
        path = f"{server.path}/v1/models/{quote(spec.name, safe='')}"
        model = await probe(client, path, judges_key=True)
        hosted = hosted or bool(closed_model(spec.name))
        window_tokens = options.window_tokens or positive(model.get("max_input_tokens"))
        if hosted and not window_tokens:
            window_tokens = (await look_up(spec.name, server)).window_tokens
        info = ModelInfo(
            name=spec.name,
            identity=spec.name,
            window_tokens=window_tokens or DEFAULT_WINDOW_TOKENS,
            max_output_tokens=positive(model.get("max_tokens")),
            server=server.name,
            hosted=hosted,
            api="anthropic",
            sees=sees_by_name(spec.name),
        )
        yield AnthropicBackend(client, info)


class _Counts(Struct, gc=False):
    input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    output_tokens: Count | None = None


class _Part(Struct, gc=False):
    """A block of content, or a change to a block or to the message."""

    text: str | None = None
    thinking: str | None = None
    stop_reason: str | None = None
    type: str | None = None
    name: str | None = None  # of a tool
    input: dict[str, Any] | None = None  # in a stream it is empty, and follows as `partial_json`
    partial_json: str | None = None


class _Typed(Struct, gc=False):
    type: str


class _Event(Struct, gc=False):
    """An event, or a whole message: the fields of all the types that frlm reads."""

    message: "_Event | None" = None
    content: tuple[_Part, ...] = ()
    content_block: _Part | None = None
    delta: _Part | None = None
    stop_reason: str | None = None
    usage: _Counts | None = None
    error: _Typed | None = None


_decode_type = msgspec.json.Decoder(_Typed).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class AnthropicCompletion(Completion):
    def __init__(self, server: Server, request: Request) -> None:
        super().__init__(server, request)
        self._inputs: dict[str, int] = {}
        self._stop_reason: str | None = None

    def _read(self, data: bytes) -> None:
        match _decode_type(data).type:  # other types are skipped, whatever their shape
            case "message_start":
                if message := _decode_event(data).message:
                    self._take(message)
                    self._output_tokens = None  # a token or two, which a broken stream would keep
            case "content_block_start" | "content_block_delta" | "message_delta":
                self._take(_decode_event(data))
            case "message_stop":
                self._finish_reason = self._stop_reason
                self._done = True
            case "message":
                self._take(_decode_event(data))
                self._finish_reason = self._stop_reason
            case "error":
                error = _decode_event(data).error
                status = _STATUSES.get(error.type) if error else None
                self._error = msgspec.structs.replace(ErrorBody.read(data), status=status)

    def _take(self, event: _Event) -> None:
        for part in filter(None, (*event.content, event.content_block, event.delta)):
            self._write(part.text, part.thinking)
            if part.type in ("tool_use", "input_json_delta"):  # one block ends before the next
                whole = msgspec.json.encode(part.input).decode() if part.input else None
                self._call_tool(None, part.name, whole or part.partial_json)
            self._stop_reason = part.stop_reason or self._stop_reason
        self._stop_reason = event.stop_reason or self._stop_reason
        if event.usage:  # running totals, so each replaces the one before
            counts = msgspec.structs.asdict(event.usage)
            self._output_tokens = counts.pop("output_tokens") or self._output_tokens
            self._inputs |= {name: count for name, count in counts.items() if count is not None}
            self._input_tokens = min(sum(self._inputs.values()), MAX_WINDOW_TOKENS)
            self._cache_read_tokens = self._inputs.get("cache_read_input_tokens", 0)
            self._cache_write_tokens = self._inputs.get("cache_creation_input_tokens", 0)


class AnthropicBackend(NativeBackend):
    path = "/v1/messages"
    completion = AnthropicCompletion

    def _body(self, request: Request) -> dict[str, Any]:
        system: list[dict[str, Any]] = []
        messages: list[dict[str, Any]] = []
        *history, last = request.chat()
        # The API refuses a blank block, and joins turns of one role that follow each other.
        for turn in (*(turn for turn in history if turn.content.strip()), last):
            block = {"type": "text", "text": turn.content}
            if turn.role == "system":
                system.append(block)
            else:
                messages.append({"role": turn.role, "content": [block]})
        if picture := encoded_picture(request):
            source = {"type": "base64", "media_type": MEDIA_TYPE, "data": picture}
            messages[-1]["content"].insert(0, {"type": "image", "source": source})
        # Writing to the cache costs extra, and only a root turn is sure to be read again.
        if request.is_root_turn:
            for marked in (*system[-1:], *messages[-1]["content"]):
                marked["cache_control"] = {"type": "ephemeral"}
        body: dict[str, Any] = {
            "model": self.info.name,
            "max_tokens": request.max_tokens,
            "messages": messages,
            "stream": True,
        }
        if system:
            body["system"] = system
        if request.temperature is not None:
            body["temperature"] = request.temperature
        return body

    def _enforcing(self, schema: dict[str, Any]) -> dict[str, Any]:
        output_format = {"type": "json_schema", "schema": schema}
        return {"output_config": {"format": output_format}} if is_strict(schema) else {}
