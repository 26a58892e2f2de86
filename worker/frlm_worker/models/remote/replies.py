"""Gathers a completion, streamed or whole, and judges whether it is an answer.

Each API has a subclass, which reads its events into the fields here.
"""

from abc import ABC, abstractmethod

import msgspec
import trio
from msgspec import Struct, field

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
from frlm_protocol.tool_calls import as_cell
from frlm_worker.models.cut_off import STREAMED
from frlm_worker.models.reasoning import without_thinking
from frlm_worker.models.remote.faults import ErrorBody, rejected
from frlm_worker.models.remote.http import Broken, Response
from frlm_worker.models.remote.ndjson import LineParser
from frlm_worker.models.remote.servers import Server
from frlm_worker.models.remote.sse import EventParser

TAIL_TIMEOUT_S = 2.0  # for the usage, after the end mark
RUNAWAY_BLANK_CHARS = 64
MAX_TOOL_CALLS = 1024

_WHOLE = frozenset({"stop", "eos", "eos_token", "end_turn", "stop_sequence"})
_CALLED_TOOLS = frozenset({"tool_calls", "function_call", "tool_use"})
_CUT_SHORT = frozenset({"length", "max_tokens", "model_context_window_exceeded"})
_WITHHELD = frozenset({"content_filter", "refusal"})
_PARSERS: dict[str, type[EventParser | LineParser]] = {
    "text/event-stream": EventParser,
    "application/x-ndjson": LineParser,
}


class _ToolCall(Struct):
    name: str
    arguments: list[str] = field(default_factory=list)  # JSON text, in pieces


class Completion(ABC):
    def __init__(self, server: Server, request: Request) -> None:
        self.reasoned = False
        self._server = server
        self._request = request
        self._content: list[str] = []
        self._refusal: list[str] = []
        self._tool_calls: list[_ToolCall] = []
        self._tool_calls_by_index: dict[int | None, _ToolCall] = {}
        self._written_bytes = 0
        self._input_tokens: int | None = None
        self._output_tokens: int | None = None
        self._cache_read_tokens = self._cache_write_tokens = 0
        self._billed_nanos: int | None = None
        self._finish_reason: str | None = None  # set only once the end mark has come
        self._error: ErrorBody | None = None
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
        self._count(content, reasoning, refusal)
        if reasoning:
            self.reasoned = True
        if content:
            self._content.append(content)
        if refusal:
            self._refusal.append(refusal)

    def _call_tool(self, index: int | None, name: str | None, arguments: str | None) -> None:
        """A name starts a call. Its arguments may follow in pieces, under the same index."""
        self._count(name, arguments)
        call = self._tool_calls_by_index.get(index)
        if name and (call is None or index is None or name != call.name):
            if len(self._tool_calls) == MAX_TOOL_CALLS:
                raise Broken(f"the reply has over {MAX_TOOL_CALLS:,} tool calls")
            call = self._tool_calls_by_index[index] = _ToolCall(name)
            self._tool_calls.append(call)
        if call and arguments:
            call.arguments.append(arguments)

    def _count(self, *written: str | None) -> None:
        size_bytes = len("".join(filter(None, written)).encode())
        if size_bytes and (streamed := STREAMED.get()):
            streamed.note(size_bytes)
        self._written_bytes += size_bytes
        if self._written_bytes > MAX_REPLY_BYTES:
            raise Broken(f"the reply is over {MAX_REPLY_BYTES:,} bytes")

    def outcome(self, broken: Broken | None = None) -> Outcome:
        """`broken` is what stopped the stream early. After the end mark it costs only the count."""
        if self._error:
            failure = rejected(self._server, 200, {}, self._error)
            return msgspec.structs.replace(failure, usage=self._usage())
        reason = self._finish_reason
        content = "".join(self._content)
        text = without_thinking(content, self._request)
        self.reasoned |= len(text) < len(content)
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
        if reason == "schema_enforcement_failed":
            return self._failure(Kind.INVALID, "could not keep the reply to its schema")
        if self._tool_calls and (reason in _WHOLE or reason in _CALLED_TOOLS):
            if not self._request.is_root_turn:
                return self._failure(Kind.INVALID, "sent a tool call in place of an answer")
            cells = (as_cell(call.name, "".join(call.arguments)) for call in self._tool_calls)
            return Reply("\n\n".join([text.strip(), *cells]).lstrip(), self._usage())
        if reason not in _WHOLE:
            return self._failure(Kind.BROKEN, f"ended the reply with {self._server.quote(reason)}")
        if not text.strip():
            what = (
                "reasoning but no answer" if self._written_bytes > len(text) else "an empty reply"
            )
            return self._failure(Kind.BROKEN, f"sent {what}")
        return Reply(text, self._usage())

    def unanswered(self, cause: Broken) -> Failure:
        """The request went out and no response came, so the model may have read it."""
        usage = Usage(estimate_tokens(self._request.size_bytes()), estimated=True)
        message = f"the model server at {self._server.name} sent a broken reply: {cause}"
        return Failure(Kind.BROKEN, message, usage)

    def _failure(self, kind: Kind, what: str) -> Failure:
        return Failure(kind, f"the model server at {self._server.name} {what}", self._usage())

    def _usage(self) -> Usage:
        read, written = self._input_tokens, self._output_tokens
        if read and (written or not self._written_bytes):
            cached = self._cache_read_tokens, self._cache_write_tokens
            return Usage(read, written or 0, False, *cached, self._billed_nanos)
        if not (written or self._written_bytes or self._finish_reason):
            return Usage()  # nothing shows that the model ever ran
        return Usage(
            read or estimate_tokens(self._request.size_bytes()),
            written or estimate_tokens(self._written_bytes),
            estimated=True,
            cache_read_tokens=self._cache_read_tokens,
            cache_write_tokens=self._cache_write_tokens,
        )
