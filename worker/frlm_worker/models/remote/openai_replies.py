"""Gathers an OpenAI-style completion, streamed or whole, and judges whether it is an answer."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from frlm_protocol.calls import (
    MAX_REPLY_BYTES,
    Count,
    Failure,
    Kind,
    Outcome,
    Reply,
    Request,
    Usage,
    estimate_tokens,
)
from frlm_worker.models.remote.faults import Complaint, rejected
from frlm_worker.models.remote.http import Broken
from frlm_worker.models.remote.servers import Server

RUNAWAY_BLANK_CHARS = 64

_WHOLE = frozenset({"stop", "eos", "eos_token", "end_turn", "stop_sequence"})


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


class Completion:
    def __init__(self, server: Server, request: Request) -> None:
        self._server = server
        self._request = request
        self._content: list[str] = []
        self._refusal: list[str] = []
        self._written_bytes = 0
        self._counts = _Counts()
        self._finish_reason: str | None = None
        self._error: Complaint | None = None
        self._done = False

    @property
    def ended(self) -> bool:
        """Nothing but usage can still come."""
        return bool(self._finish_reason or self._error or self._done)

    def add(self, data: bytes) -> None:
        """Takes one event of a stream, or a whole response."""
        if data == b"[DONE]":
            self._done = True
            return
        try:
            chunk = _decode_chunk(data)
        except (ValueError, RecursionError) as error:
            raise Broken("it is not a chat completion") from error
        if chunk.error or chunk.object == "error":
            self._error = Complaint.read(data)
        self._counts = chunk.usage or self._counts
        if not chunk.choices or self._finish_reason:
            return
        choice = chunk.choices[0]
        if part := choice.delta or choice.message:
            written = (part.content, part.reasoning or part.reasoning_content, part.refusal)
            self._written_bytes += sum(len(text.encode()) for text in written if text)
            if self._written_bytes > MAX_REPLY_BYTES:
                raise Broken(f"the reply is over {MAX_REPLY_BYTES:,} bytes")
            if part.content:
                self._content.append(part.content)
            if part.refusal:
                self._refusal.append(part.refusal)
        self._finish_reason = choice.finish_reason

    def outcome(self, broken: Broken | None = None) -> Outcome:
        """`broken` is what stopped the stream early. After the end mark it costs only the count."""
        if self._error:
            failure = rejected(self._server, 200, {}, self._error)
            return msgspec.structs.replace(failure, usage=self._usage())
        reason = self._finish_reason
        text = _without_thinking("".join(self._content), self._request)
        if not reason:
            return self._failure(Kind.BROKEN, f"sent a broken reply: {broken or 'no end mark'}")
        if self._refusal or reason == "content_filter":
            why = self._server.quote("".join(self._refusal)) or "its content filter"
            return self._failure(Kind.REFUSED, f"withheld the answer: {why}")
        if reason == "length":
            if self._request.schema and not text[-RUNAWAY_BLANK_CHARS:].strip():
                return self._failure(Kind.BROKEN, "wrote blank space up to the cap under a schema")
            return self._failure(
                Kind.CUT_SHORT,
                f"cut the reply short at its cap of {self._request.max_tokens} tokens; "
                "raise max_tokens or ask for less",
            )
        if reason not in _WHOLE:
            return self._failure(Kind.BROKEN, f"ended the reply with {self._server.quote(reason)}")
        if not text.strip():
            what = (
                "reasoning but no answer" if self._written_bytes > len(text) else "an empty reply"
            )
            return self._failure(Kind.BROKEN, f"sent {what}")
        return Reply(text, self._usage())

    def _failure(self, kind: Kind, what: str) -> Failure:
        return Failure(kind, f"the model server at {self._server.name} {what}", self._usage())

    def _usage(self) -> Usage:
        read, written = self._counts.prompt_tokens, self._counts.completion_tokens
        if read and (written or not self._written_bytes):
            return Usage(read, written or 0)
        if not (written or self._written_bytes or self._finish_reason):
            return Usage()  # nothing shows that the model ever ran
        return Usage(
            read or estimate_tokens(self._request.size_bytes()),
            written or estimate_tokens(self._written_bytes),
            estimated=True,
        )


def _without_thinking(text: str, request: Request) -> str:
    if text.lstrip().startswith("<think>"):
        return text.partition("</think>")[2].lstrip()
    # Some templates open the tag themselves. But a reply may also quote one from its prompt.
    closing = "</think>" in text and re.search(r"^</think>$", text, re.MULTILINE)
    if (
        closing
        and "<think>" not in text[: closing.start()]
        and not any("</think>" in turn.content for turn in request.chat())
    ):
        return text[closing.end() :].lstrip()
    return text
