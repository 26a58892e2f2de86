"""The `openai:` backend: chat completions, from OpenAI or any server that speaks its API.

Servers differ in the fields that they take. When one rejects a field that frlm can do without,
the request goes again without it; no model ran, so that is still one attempt. The lesson is kept
only once the server has accepted the changed request.
"""

import dataclasses
import os
import re
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

import msgspec
from msgspec.structs import replace

from frlm_protocol.calls import Failure, Kind, Outcome, Request, Usage, estimate_tokens
from frlm_protocol.patterns import deferred
from frlm_worker.models.backend import Backend, ModelOptions, ModelSpec
from frlm_worker.models.cut_off import STREAMED
from frlm_worker.models.reasoning import thinking_temperature
from frlm_worker.models.remote import ollama
from frlm_worker.models.remote.faults import ErrorBody, rejected, unreachable
from frlm_worker.models.remote.http import Broken, Client, Response, Unreachable
from frlm_worker.models.remote.openai_discovery import Discovery, discover
from frlm_worker.models.remote.openai_replies import OpenAICompletion
from frlm_worker.models.remote.pictures import MEDIA_TYPE, encoded_picture
from frlm_worker.models.remote.probes import reach
from frlm_worker.models.remote.schemas import REMEMBERED_SCHEMAS, is_strict, read_schema
from frlm_worker.models.remote.servers import choose_server
from frlm_worker.models.remote.truncation import was_cut

MIN_CAP_TOKENS = 256  # a smaller number in an error is not a model's limit on replies

# The fields that frlm can do without, and how an error may name each.
_OPTIONAL = {
    "response_format": "response_format",
    "chat_template_kwargs": "chat_template(_kwargs)?",
    "prompt_cache_options": "prompt_cache_options",
    "cache_control": "cache_control",
    "stream_options": "stream_options",
    "temperature": "temperature",
    "stream": "stream",
}
_ABOUT_THE_VALUE = deferred(
    r"too large|at most|at least|less than|greater than|valid range|maximum (allowed|value)"
)


@asynccontextmanager
async def open_backend(spec: ModelSpec, options: ModelOptions) -> AsyncIterator[Backend]:
    server = choose_server(spec, options, os.environ)
    with closing(Client(server, server.authorization())) as client:
        found = await discover(client, spec.name, options.window_tokens)
        if found.has_ollamas_api:  # whose /v1 cuts long prompts, and cannot be told not to
            client.server = dataclasses.replace(server, path=server.path.removesuffix("/v1"))
            yield await ollama.open_model(client, spec.name, options, hosted=await reach(client))
        else:
            yield OpenAIBackend(client, found)


class OpenAIBackend:
    def __init__(self, client: Client, discovery: Discovery) -> None:
        self.info = discovery.info
        self._found = discovery
        self._client = client
        self._server = client.server
        self._has_answered = self._has_reasoned = False
        self._most_tokens: int | None = None  # of a reply, once the server has said
        # Ollama ignores max_completion_tokens without a word, so only OpenAI is offered it first.
        self._unwanted = {"max_tokens"} if client.server.is_provider else set()
        # One schema that a server cannot follow says nothing about the next.
        self._unwanted_schemas: deque[str | None] = deque(maxlen=REMEMBERED_SCHEMAS)

    async def complete(self, request: Request) -> Outcome:
        unwanted = set(self._unwanted)
        if request.schema in self._unwanted_schemas:
            unwanted.add("response_format")
        if self._most_tokens and (request.max_tokens or 0) > self._most_tokens:
            request = replace(request, max_tokens=self._most_tokens)
        path, lowered = f"{self._server.path}/chat/completions", None
        try:
            while True:  # each round adds one of a few fields to `unwanted`, or lowers the cap once
                body = self._body(request, unwanted)
                if streamed := STREAMED.get():
                    streamed.stoppable = "stream" in body
                with await self._client.request(path, msgspec.json.encode(body)) as response:
                    if response.status == 200:
                        self._remember(request, unwanted)
                        self._most_tokens = lowered or self._most_tokens
                        return await self._gather(request, response)
                    error = ErrorBody.read(await response.read())
                failure = self._failure(request, response, error)
                if failure.kind is not Kind.REFUSED or response.status not in (400, 422):
                    return failure
                if not lowered and (lowered := _cap_named(request, error)):
                    request = replace(request, max_tokens=lowered)
                elif field := _field_at_fault(request, body, error):
                    unwanted.add(field)
                else:
                    return failure
        except Unreachable as cause:
            return unreachable(self._server, cause)
        except Broken as cause:
            return OpenAICompletion(self._server, request).unanswered(cause)

    async def _gather(self, request: Request, response: Response) -> Outcome:
        found = self._found
        completion = OpenAICompletion(self._server, request, says_cost=found.is_openrouter)
        outcome = await completion.gather(response)
        self._has_reasoned |= completion.reasoned
        if found.may_cut and was_cut(request, outcome.usage, by_ollama=found.is_ollama):
            return Failure(
                Kind.TOO_LONG,
                f"the model server at {self._server.name} cut the prompt to "
                f"{outcome.usage.input_tokens:,} tokens; send less text, or set --window to the "
                "model's real window",
                outcome.usage,
            )
        return outcome

    def _body(self, request: Request, unwanted: set[str]) -> dict[str, Any]:
        optional = self._thinking(request) | self._caching(request)
        if "stream" not in unwanted:
            optional |= {"stream": True, "stream_options": {"include_usage": True}}
        if (schema := read_schema(request.schema)) is not None:
            optional["response_format"] = _response_format(schema)
        cap = "max_completion_tokens" if "max_tokens" in unwanted else "max_tokens"
        body = {
            "model": self.info.name,
            "messages": _messages(request),
            cap: request.max_tokens,
            **{field: value for field, value in optional.items() if field not in unwanted},
        }
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if self._found.is_openrouter:  # which may otherwise drop the middle of a long prompt
            body["plugins"] = [{"id": "context-compression", "enabled": False}]
        return body

    def _thinking(self, request: Request) -> dict[str, Any]:
        """A self-run model answers a sub-query at once, and may think as a root."""
        if not self._found.self_run:
            return {}
        if not request.is_root_turn:
            return {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}
        known = thinking_temperature(f"{self.info.name} {self.info.identity}")
        # vLLM and llama.cpp take their default from the model's own files.
        return {} if known is None and self._has_reasoned else {"temperature": known or 0}

    def _caching(self, request: Request) -> dict[str, Any]:
        """Where a write to the cache costs extra, only a root turn is sure to be read again."""
        if self._server.is_provider and self._found.charges_for_cache_writes:
            return {} if request.is_root_turn else {"prompt_cache_options": {"mode": "explicit"}}
        # Claude caches only when it is asked to.
        if self._found.is_openrouter and request.is_root_turn and "claude" in self.info.name:
            return {"cache_control": {"type": "ephemeral"}}
        return {}

    def _remember(self, request: Request, unwanted: set[str]) -> None:
        self._has_answered = True
        self._unwanted |= unwanted - {"response_format"}
        if "response_format" in unwanted and request.schema not in self._unwanted_schemas:
            self._unwanted_schemas.append(request.schema)

    def _failure(self, request: Request, response: Response, error: ErrorBody) -> Failure:
        # mlx-lm gives 404 for any failure to start generating.
        stumbled = response.status == 404 and self._has_answered
        meaning = 500 if stumbled and not error.names("model_not_found") else None
        failure = rejected(self._server, response.status, response.headers, error, meaning)
        if failure.kind is not Kind.CUT_SHORT:
            return failure
        spent = Usage(estimate_tokens(request.size_bytes()), request.max_tokens or 0, True)
        return replace(failure, usage=spent)


def _messages(request: Request) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = [
        {"role": turn.role, "content": turn.content} for turn in request.chat()
    ]
    if picture := encoded_picture(request):
        messages[-1]["content"] = [
            {"type": "image_url", "image_url": {"url": f"data:{MEDIA_TYPE};base64,{picture}"}},
            {"type": "text", "text": messages[-1]["content"]},
        ]
    return messages


def _cap_named(request: Request, error: ErrorBody) -> int | None:
    """The longest reply that the model writes, if the server turned the cap down for that."""
    if not (error.names("max_(completion_)?tokens") and _ABOUT_THE_VALUE.search(error.text)):
        return None
    numbers = map(int, re.findall(r"(?<![\w.-])[0-9]{1,9}(?![\w-])", error.message))
    return max(
        (n for n in numbers if MIN_CAP_TOKENS <= n < (request.max_tokens or 0)), default=None
    )


def _field_at_fault(request: Request, body: dict[str, Any], error: ErrorBody) -> str | None:
    """The field that the server names, among those sent that can be left out or renamed."""
    cap_named = "max_tokens" in body and error.names("max_tokens")
    if cap_named and not _ABOUT_THE_VALUE.search(error.text):
        return "max_tokens"
    if "response_format" in body and re.search(r"schema|grammar", error.text):
        return "response_format"
    asked_for = "temperature" if request.temperature is not None else None
    sent = (field for field in _OPTIONAL if field in body and field != asked_for)
    return next((field for field in sent if error.names(_OPTIONAL[field])), None)


def _response_format(schema: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "json_schema",
        "json_schema": {"name": "answer", "schema": schema, "strict": is_strict(schema)},
    }
