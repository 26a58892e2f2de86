"""Reads an OpenAI-style completion, streamed or whole."""

from typing import Any

import msgspec
from msgspec import Struct

from frlm_protocol.calls import Count, Request
from frlm_protocol.money import nanos
from frlm_worker.models.remote.faults import ErrorBody
from frlm_worker.models.remote.replies import Completion
from frlm_worker.models.remote.servers import Server

MAX_BILLED_USD = 1000


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _ToolCall(Struct, gc=False):
    index: int | None = None
    function: _Function | None = None


class _Block(Struct, gc=False):
    """Mistral sends a reasoning model's content in blocks, of which only the answer has text."""

    text: str = ""


class _Message(Struct, gc=False):
    content: str | list[_Block] | None = None
    tool_calls: list[_ToolCall] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None


class _Choice(Struct, gc=False):
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None


class _PromptCounts(Struct, gc=False):
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None


class _Counts(Struct, gc=False):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    total_tokens: Count | None = None
    prompt_tokens_details: _PromptCounts | None = None
    cost: Any = None  # in dollars at OpenRouter; others use the name for other things
    is_byok: Any = None  # the user's own key paid the provider, so `cost` is only a fee


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Counts | None = None
    error: Any = None
    object: str | None = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class OpenAICompletion(Completion):
    def __init__(self, server: Server, request: Request, *, says_cost: bool = False) -> None:
        super().__init__(server, request)
        self._says_cost = says_cost

    def _read(self, data: bytes) -> None:
        if data == b"[DONE]":
            self._done = True
            return
        chunk = _decode_chunk(data)
        if chunk.error or chunk.object == "error":
            self._error = ErrorBody.read(data)
        if chunk.usage:
            self._take_counts(chunk.usage)
        if not chunk.choices or self._finish_reason:
            return
        choice = chunk.choices[0]
        if part := choice.delta or choice.message:
            content = part.content
            if isinstance(content, list):
                content = "".join(block.text for block in content)
            self._write(content, part.reasoning or part.reasoning_content, part.refusal)
            for call in part.tool_calls or ():
                if function := call.function:
                    arguments = function.arguments
                    if isinstance(arguments, dict):
                        arguments = msgspec.json.encode(arguments).decode()
                    self._call_tool(call.index, function.name, arguments)
        self._finish_reason = choice.finish_reason

    def _take_counts(self, counts: _Counts) -> None:
        self._input_tokens, self._output_tokens = counts.prompt_tokens, counts.completion_tokens
        if counts.prompt_tokens and counts.total_tokens:
            # Gemini and Grok count reasoning only in the total, and bill it as output.
            written = counts.total_tokens - counts.prompt_tokens
            self._output_tokens = max(written, counts.completion_tokens or 0)
        if details := counts.prompt_tokens_details:
            self._cache_read_tokens = details.cached_tokens or 0
            self._cache_write_tokens = details.cache_write_tokens or 0
        usd = counts.cost if self._says_cost and not counts.is_byok else None
        if isinstance(usd, int | float) and 0 <= usd <= MAX_BILLED_USD:
            self._billed_nanos = nanos(usd)
