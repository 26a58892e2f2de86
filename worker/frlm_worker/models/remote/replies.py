"""Gathers a completion, streamed or whole, and judges whether it is an answer.

Each API has a subclass, which reads its events into the fields here.
"""

from abc import ABC, abstractmethod

import msgspec
import trio

from frlm_protocol.calls import (
    MAX_REPLY_BYTES,
    Failure,
    Kind,
    Outcome,
    Reply,
    Request,
    Usage,
    estimate_tokens,
)
from frlm_worker.models.reasoning import without_thinking
from frlm_worker.models.remote.faults import Complaint, rejected
from frlm_worker.models.remote.http import Broken, Response
from frlm_worker.models.remote.ndjson import LineParser
from frlm_worker.models.remote.servers import Server
from frlm_worker.models.remote.sse import EventParser

TAIL_TIMEOUT_S = 2.0  # for the usage, after the end mark
RUNAWAY_BLANK_CHARS = 64

_WHOLE = frozenset({"stop", "eos", "eos_token", "end_turn", "stop_sequence"})
_CUT_SHORT = frozenset({"length", "max_tokens", "model_context_window_exceeded"})
_WITHHELD = frozenset({"content_filter", "refusal"})
_PARSERS: dict[str, type[EventParser | LineParser]] = {
    "text/event-stream": EventParser,
    "application/x-ndjson": LineParser,
}


class Completion(ABC):
    def __init__(self, server: Server, request: Request) -> None:
        self._server = server
        self._request = request
        self._content: list[str] = []
        self._refusal: list[str] = []
        self._written_bytes = 0
        self._input_tokens: int | None = None
        self._output_tokens: int | None = None
        self._finish_reason: str | None = None  # set only once the end mark has come
        self._error: Complaint | None = None
        self._done = False

    @abstractmethod
    def _read(self, data: bytes) -> None:
        """Takes one event of a stream, or a whole response. Raises ValueError if it is neither."""

    async def gather(self, response: Response) -> Outcome:
        media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        try:
            if media_type not in _PARSERS:
                self._add([await response.read()])
                return self.outcome()
            parser = _PARSERS[media_type]()
            while response.has_more and not (self._finish_reason or self._error or self._done):
                self._add(parser.feed(await response.receive()))
            if response.has_more:
                with trio.move_on_after(TAIL_TIMEOUT_S):
                    while response.has_more:
                        self._add(parser.feed(await response.receive()))
            if not response.has_more:
                self._add(parser.finish())
        except Broken as cause:
            return self.outcome(cause)
        return self.outcome()

    def _add(self, events: list[bytes]) -> None:
        try:
            for event in events:
                self._read(event)
        except (ValueError, RecursionError) as error:
            raise Broken("it is not a chat completion") from error

    def _write(
        self, content: str | None, reasoning: str | None, refusal: str | None = None
    ) -> None:
        written = (content, reasoning, refusal)
        self._written_bytes += sum(len(text.encode()) for text in written if text)
        if self._written_bytes > MAX_REPLY_BYTES:
            raise Broken(f"the reply is over {MAX_REPLY_BYTES:,} bytes")
        if content:
            self._content.append(content)
        if refusal:
            self._refusal.append(refusal)

    def outcome(self, broken: Broken | None = None) -> Outcome:
        """`broken` is what stopped the stream early. After the end mark it costs only the count."""
        if self._error:
            failure = rejected(self._server, 200, {}, self._error)
            return msgspec.structs.replace(failure, usage=self._usage())
        reason = self._finish_reason
        text = without_thinking("".join(self._content), self._request)
        if not reason:
            return self._failure(Kind.BROKEN, f"sent a broken reply: {broken or 'no end mark'}")
        if self._refusal or reason in _WITHHELD:
            why = self._server.quote("".join(self._refusal)) or "its content filter"
            return self._failure(Kind.REFUSED, f"withheld the answer: {why}")
        if reason in _CUT_SHORT:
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
        read, written = self._input_tokens, self._output_tokens
        if read and (written or not self._written_bytes):
            return Usage(read, written or 0)
        if not (written or self._written_bytes or self._finish_reason):
            return Usage()  # nothing shows that the model ever ran
        return Usage(
            read or estimate_tokens(self._request.size_bytes()),
            written or estimate_tokens(self._written_bytes),
            estimated=True,
        )
