"""What a conductor and a worker say to each other once the handshake is done."""

import hashlib
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

from frlm_protocol.calls import Count, ModelInfo, Name, Outcome, Positive, Reply, Request
from frlm_protocol.checks import Check
from frlm_protocol.codec import encode
from frlm_protocol.money import Price

HEARTBEAT_S = 1.25  # with nothing else to send; three fit in a lease
MAX_RESULTS_PER_SIGNATURE = 1024
MAX_FAILURE_CHARS = 2000
RESULTS = "results"  # the purpose that a worker's signature names

AttemptId = Annotated[int, Meta(ge=0)]
Slots = Annotated[int, Meta(ge=1, le=65_536)]


class _Message(Struct, array_like=True, gc=False):
    pass


class Served(Struct, frozen=True):
    info: ModelInfo
    slots: Slots
    root: bool = False  # offered for root turns
    standby: Annotated[int, Meta(ge=0, le=65_536)] = 0  # jobs that it holds until a slot is free
    price: Price | None = None  # what its owner asks


class Offer(_Message, tag="Offer"):
    """All that a worker serves. It is sent on joining, and again whenever any of it changes."""

    models: Annotated[tuple[Served, ...], Meta(max_length=64)]
    sessions: Annotated[int, Meta(ge=0, le=4096)] = 0
    paused: Name | None = None  # why it takes no new jobs just now
    service: Name | None = None  # the outside one that runs its sandboxes


class Heartbeat(_Message, tag="Heartbeat"):
    """Renews the leases of every attempt that the worker holds."""


class Results(_Message, tag="Results"):
    """Attempts with their outcomes. One signature covers them all."""

    outcomes: Annotated[list[tuple[AttemptId, Outcome]], Meta(max_length=MAX_RESULTS_PER_SIGNATURE)]
    claims: bytes  # the `claim` of each outcome, joined; this is what is signed
    signature: bytes


class Assign(_Message, tag="Assign"):
    attempt: AttemptId
    model: Count  # an index into the offer
    request: Request
    max_tokens: Positive
    check: Check | None = None  # for a validator, whose reply is an `Attestation` as JSON text
    waits: bool = False  # for a free slot, behind any others that do


class Recall(_Message, tag="Recall"):
    """The attempt is no longer wanted. Its result then only says what it had used."""

    attempt: AttemptId


class StartSession(_Message, tag="StartSession"):
    session: int
    readable: tuple[str, ...]
    cell_timeout_s: float
    is_workspace: bool = False  # its frames are those of `frlm_protocol.workspaces`


class SessionStarted(_Message, tag="SessionStarted"):
    session: int
    kind: Name  # of sandbox
    passed_over: Annotated[str, Meta(max_length=MAX_FAILURE_CHARS)] = ""  # why not a stronger kind


class SessionFrame(_Message, tag="SessionFrame"):
    session: int
    frame: bytes


class EndSession(_Message, tag="EndSession"):
    """From a conductor, an order. From a worker, news that the sandbox is gone."""

    session: int
    reason: str = ""
    never_started: bool = False
    lost: bool = False  # through no fault of its program, which may run again elsewhere


class Dismiss(_Message, tag="Dismiss"):
    """The worker is to leave and not come back."""

    reason: str


FromWorker = Offer | Heartbeat | Results | SessionStarted | SessionFrame | EndSession
ToWorker = Assign | Recall | StartSession | SessionFrame | EndSession | Dismiss

CLAIM_BYTES = 32


def claim(conductor: str, attempt: int, request_digest: bytes, outcome: Outcome) -> bytes:
    """What a worker vouches for: this outcome of this request, in this conductor's attempt."""
    said = ["", outcome.text] if isinstance(outcome, Reply) else [outcome.kind, outcome.message]
    tokens = [outcome.usage.input_tokens, outcome.usage.output_tokens]
    return hashlib.sha256(encode([conductor, attempt, request_digest, *said, *tokens])).digest()


def each_claim(claims: bytes) -> Iterable[bytes]:
    return (claims[at : at + CLAIM_BYTES] for at in range(0, len(claims), CLAIM_BYTES))
