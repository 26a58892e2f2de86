"""Reads an OpenAI-style completion, streamed or whole."""

from typing import Any

import msgspec
from msgspec import Struct

from frlm_protocol.calls import Count
from frlm_worker.models.remote.faults import Complaint
from frlm_worker.models.remote.replies import Completion


class _Message(Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None


class _Choice(Struct, gc=False):
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None


class _Counts(Struct, gc=False):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Counts | None = None
    error: Any = None
    object: str | None = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class OpenAICompletion(Completion):
    def _read(self, data: bytes) -> None:
        if data == b"[DONE]":
            self._done = True
            return
        chunk = _decode_chunk(data)
        if chunk.error or chunk.object == "error":
            self._error = Complaint.read(data)
        if counts := chunk.usage:
            self._input_tokens, self._output_tokens = counts.prompt_tokens, counts.completion_tokens
        if not chunk.choices or self._finish_reason:
            return
        choice = chunk.choices[0]
        if part := choice.delta or choice.message:
            self._write(part.content, part.reasoning or part.reasoning_content, part.refusal)
        self._finish_reason = choice.finish_reason
