"""What a server may bill for a reply that was cut off, and so never told its usage."""

from contextvars import ContextVar

import trio
from msgspec import Struct

from frlm_protocol.calls import Request, Usage
from frlm_protocol.tokens import cautious_tokens

_PROMPT_MARGIN = 1.25
_TEMPLATE_TOKENS = 16
_BYTES_PER_TOKEN = 2
_HIDDEN_TOKENS_PER_S = 250  # before a reply starts, its model may be reasoning unseen
_STOPPING_S = 1.0  # a server goes on this long before it sees that its client has gone
_SHORTEST_MEASURE_S = 0.25


class Streamed(Struct):
    """What has come of one attempt's reply."""

    started: float
    first_at: float | None = None
    pieces: int = 0
    size_bytes: int = 0
    stoppable: bool = True  # a server that does not stream may write the whole reply regardless

    def note(self, size_bytes: int) -> None:
        if self.first_at is None:
            self.first_at = trio.current_time()
        self.pieces += 1
        self.size_bytes += size_bytes

    def usage(self, request: Request, cap_tokens: int, now: float) -> Usage:
        """The prompt and what had streamed, with a margin."""
        prompt = "".join(turn.content for turn in request.chat()).encode()
        read = int(cautious_tokens(prompt) * _PROMPT_MARGIN) + _TEMPLATE_TOKENS
        if self.first_at is None:
            written = (now - self.started + _STOPPING_S) * _HIDDEN_TOKENS_PER_S
        else:
            seen = max(self.pieces, self.size_bytes / _BYTES_PER_TOKEN)
            per_s = seen / max(now - self.first_at, _SHORTEST_MEASURE_S)
            hidden = (self.first_at - self.started) * _HIDDEN_TOKENS_PER_S
            written = hidden + seen + per_s * _STOPPING_S
        return Usage(read, min(int(written), cap_tokens) if self.stoppable else cap_tokens, True)


# The agent sets it in each attempt's task, and a backend that streams fills it in.
STREAMED: ContextVar[Streamed | None] = ContextVar("streamed", default=None)
