"""The `openai:` backend: chat completions, from OpenAI or any server that speaks its API.

Servers differ in the fields that they take. When one rejects a field that frlm can do without,
the request goes again without it; no model ran, so that is still one attempt. The lesson is kept
only once the server has accepted the changed request.
"""

import os
import re
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

import msgspec

from frlm_protocol.calls import Failure, Kind, Outcome, Request
from frlm_worker.models.backend import Backend, ModelOptions, ModelSpec
from frlm_worker.models.remote.faults import Complaint, rejected, unreachable
from frlm_worker.models.remote.http import Broken, Client, Response, Unreachable
from frlm_worker.models.remote.openai_discovery import Discovery, discover
from frlm_worker.models.remote.openai_replies import OpenAICompletion
from frlm_worker.models.remote.schemas import REMEMBERED_SCHEMAS, is_strict, read_schema
from frlm_worker.models.remote.servers import choose_server

_OPTIONAL = ("response_format", "chat_template_kwargs", "stream_options", "temperature", "stream")
_ABOUT_THE_VALUE = re.compile(r"too large|at most|at least|less than|greater than")


@asynccontextmanager
async def open_backend(spec: ModelSpec, options: ModelOptions) -> AsyncIterator[Backend]:
    server = choose_server(spec, options, os.environ)
    with closing(Client(server, server.authorization())) as client:
        yield OpenAIBackend(client, await discover(client, spec.name, options.window_tokens))


class OpenAIBackend:
    def __init__(self, client: Client, discovery: Discovery) -> None:
        self.info = discovery.info
        self._self_run = discovery.self_run
        self._client = client
        self._server = client.server
        self._has_answered = False
        # Ollama ignores max_completion_tokens without a word, so only OpenAI is offered it first.
        self._unwanted = {"max_tokens"} if client.server.is_provider else set()
        # One schema that a server cannot follow says nothing about the next.
        self._unwanted_schemas: deque[str | None] = deque(maxlen=REMEMBERED_SCHEMAS)

    async def complete(self, request: Request) -> Outcome:
        unwanted = set(self._unwanted)
        if request.schema in self._unwanted_schemas:
            unwanted.add("response_format")
        path = f"{self._server.path}/chat/completions"
        try:
            while True:  # each round adds one of a few fields to `unwanted`
                body = self._body(request, unwanted)
                async with self._client.request(path, msgspec.json.encode(body)) as response:
                    if response.status == 200:
                        self._remember(request, unwanted)
                        return await OpenAICompletion(self._server, request).gather(response)
                    complaint = Complaint.read(await response.read())
                failure = self._failure(response, complaint)
                field = _field_at_fault(request, body, complaint)
                malformed = failure.kind is Kind.REFUSED and response.status in (400, 422)
                if not malformed or field is None:
                    return failure
                unwanted.add(field)
        except Unreachable as cause:
            return unreachable(self._server, cause)
        except Broken as cause:
            return OpenAICompletion(self._server, request).outcome(cause)

    def _body(self, request: Request, unwanted: set[str]) -> dict[str, Any]:
        optional: dict[str, Any] = {}
        if "stream" not in unwanted:
            optional |= {"stream": True, "stream_options": {"include_usage": True}}
        if self._self_run:
            optional |= {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}
        if (schema := read_schema(request.schema)) is not None:
            optional["response_format"] = _response_format(schema)
        cap = "max_completion_tokens" if "max_tokens" in unwanted else "max_tokens"
        body = {
            "model": self.info.name,
            "messages": [{"role": turn.role, "content": turn.content} for turn in request.chat()],
            cap: request.max_tokens,
            **{field: value for field, value in optional.items() if field not in unwanted},
        }
        if request.temperature is not None:
            body["temperature"] = request.temperature
        return body

    def _remember(self, request: Request, unwanted: set[str]) -> None:
        self._has_answered = True
        self._unwanted |= unwanted - {"response_format"}
        if "response_format" in unwanted and request.schema not in self._unwanted_schemas:
            self._unwanted_schemas.append(request.schema)

    def _failure(self, response: Response, complaint: Complaint) -> Failure:
        # mlx-lm gives 404 for any failure to start generating.
        stumbled = response.status == 404 and self._has_answered
        meaning = 500 if stumbled and not complaint.names("model_not_found") else None
        return rejected(self._server, response.status, response.headers, complaint, meaning)


def _field_at_fault(request: Request, body: dict[str, Any], complaint: Complaint) -> str | None:
    """The field that the server names, among those sent that can be left out or renamed."""
    cap_named = "max_tokens" in body and complaint.names("max_tokens")
    if cap_named and not _ABOUT_THE_VALUE.search(complaint.text):
        return "max_tokens"
    if "response_format" in body and re.search(r"schema|grammar", complaint.text):
        return "response_format"
    asked_for = "temperature" if request.temperature is not None else None
    sent = (field for field in _OPTIONAL if field in body and field != asked_for)
    return next(filter(complaint.names, sent), None)


def _response_format(schema: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "json_schema",
        "json_schema": {"name": "answer", "schema": schema, "strict": is_strict(schema)},
    }
