"""One call to a model: the request, and the reply or failure that comes back."""

import hashlib
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

from frlm_protocol.codec import encode

Count = Annotated[int, Meta(ge=0, le=2**40)]
Positive = Annotated[int, Meta(ge=1, le=2**40)]
Name = Annotated[str, Meta(min_length=1, max_length=256)]
Venue = Literal["local", "edge", "datacenter"]

BYTES_PER_TOKEN = 4
DEFAULT_WINDOW_TOKENS = 8192
MAX_PROMPT_BYTES = 8 * 2**20
MAX_REPLY_BYTES = 4 * 2**20
MAX_PICTURE_BYTES = 448 * 2**10  # so that one for each of a worker's slots fits its link's queue
PICTURE_TOKENS = 1600  # about what the largest picture comes to, for most models
TOOL_PREFIX = "tool:"  # a worker offers a tool as a model whose name starts so
MARKET = "swarm:nip90"  # the model that `swarm_query` asks for
STRANGERS = "strangers"  # all of the market's providers that the user has not listed


def estimate_tokens(size_bytes: int) -> int:
    """What English text of this size comes to. Only a model's own tokenizer is exact."""
    return -(-size_bytes // BYTES_PER_TOKEN)


class Turn(Struct, frozen=True, array_like=True, gc=False):
    role: Literal["system", "user", "assistant"]
    content: str


class Request(Struct, frozen=True, omit_defaults=True, gc=False):
    prompt: str
    fragment: str | None = None
    history: tuple[Turn, ...] = ()  # the turns before `prompt`; only root turns have any
    model: str | None = None
    schema: str | None = None  # a JSON Schema, as JSON text
    labels: tuple[str, ...] | None = None
    max_tokens: Positive | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    bid_msats: Count | None = None  # only `swarm_query` sets it
    picture: Annotated[bytes, Meta(max_length=MAX_PICTURE_BYTES)] | None = None  # a JPEG file

    @property
    def is_root_turn(self) -> bool:
        return bool(self.history)

    def chat(self) -> list[Turn]:
        """The turns that a model reads."""
        return [*self.history, Turn("user", self._text())]

    def size_bytes(self) -> int:
        """A picture counts as the text that would take as many tokens."""
        earlier = sum(len(turn.content.encode()) for turn in self.history) if self.history else 0
        picture = PICTURE_TOKENS * BYTES_PER_TOKEN if self.picture else 0
        return earlier + picture + len(self._text().encode())

    def _text(self) -> str:
        """What a batch shares comes first, so that a server can cache it."""
        parts = [self.prompt]
        if self.labels:
            parts.append(f"Answer with exactly one of these labels: {', '.join(self.labels)}.")
        if self.schema:
            parts.append(f"Answer with only a JSON value that fits this schema: {self.schema}")
        if self.fragment is not None:
            parts.append(self.fragment)
        return "\n\n".join(parts)

    def digest(self) -> bytes:
        """SHA-256 of the canonical encoding, which `docs/architecture.md` specifies.

        Unset fields are left out, so a field added later changes no existing hash.
        """
        fields = {
            "bid_msats": self.bid_msats,
            "fragment": self.fragment,
            "history": [(turn.role, turn.content) for turn in self.history] or None,
            "labels": self.labels,
            "max_tokens": self.max_tokens,
            "model": self.model,
            "picture": self.picture,
            "prompt": self.prompt,
            "schema": self.schema,
            "temperature": None if self.temperature is None else float(self.temperature),
        }
        encoded = encode({key: value for key, value in fields.items() if value is not None})
        return hashlib.sha256(encoded).digest()


class Usage(Struct, frozen=True, array_like=True, gc=False):
    input_tokens: Count = 0
    output_tokens: Count = 0
    estimated: bool = False  # the server gave no count
    # These two are among the input tokens.
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    billed_nanos: Count | None = None  # where the server says what it charged


class MarketEvent(Struct, frozen=True, array_like=True, gc=False):
    """The Nostr event in which a provider on the market gave an answer."""

    provider: Name
    event: Name


class Reply(Struct, frozen=True, array_like=True, gc=False, tag="reply"):
    """A whole answer: it has its end mark, and is not empty."""

    text: str
    usage: Usage = Usage()
    confidence: Annotated[float, Meta(ge=0, le=1)] | None = None  # of a label that was scored
    origin: MarketEvent | None = None


class Kind(StrEnum):
    """Why a call has no answer. The scheduler's table of faults says what follows from each."""

    # The request's fault.
    TOO_LONG = "too_long"
    REFUSED = "refused"  # a 400 and its like, or an answer withheld
    CUT_SHORT = "cut_short"  # the reply reached its cap
    INVALID = "invalid"  # the reply is not one of the labels, or does not fit the schema
    # The load's.
    BUSY = "busy"
    DECLINED = "declined"  # the worker had stopped taking jobs when this one arrived
    # The account's: a wrong key, no credit, or no such model.
    ACCOUNT = "account"
    # The worker's.
    UNREACHABLE = "unreachable"  # no connection was made, so the request was never seen
    BROKEN = "broken"  # a 5xx, a dropped stream, no end mark, an empty reply
    # The conductor's own findings, which no worker may report.
    LOST = "lost"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    LIMIT = "limit"
    NO_WORKER = "no_worker"
    UNVERIFIED = "unverified"  # it failed its checks, or they could not be made
    CHILD = "child"  # a child run ended with no answer
    DIVERGED = "diverged"  # a replay's journal has no answer to this call


class Failure(Struct, frozen=True, array_like=True, gc=False, tag="failure"):
    kind: Kind
    message: str
    usage: Usage = Usage()  # a failed attempt can still cost tokens
    retry_after_s: Annotated[float, Meta(ge=0, le=86_400)] | None = None


Outcome = Reply | Failure


class ModelInfo(Struct, frozen=True, omit_defaults=True):
    """A model, as a worker offers it."""

    name: Name  # what `model=` matches: the spec without its scheme or server
    identity: Name  # name and quantisation
    window_tokens: Positive = DEFAULT_WINDOW_TOKENS  # for prompt and reply together
    slots: Annotated[int, Meta(ge=1, le=65_536)] | None = None  # None: the backend cannot tell
    pool_tokens: Positive | None = None  # bounds the prompts and caps in flight, summed
    max_output_tokens: Positive | None = None
    weights: Name | None = None  # tells one state of a model's folder from another
    server: Name | None = None  # who reads the text, if it leaves the worker's process
    hosted: bool = False  # the server is on neither a loopback nor a private address
    api: Name | None = None  # which the server speaks, by the scheme of its spec
    sees: bool = False  # it takes pictures
