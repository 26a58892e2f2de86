"""How a node and a conductor prove their keys to each other, on any link.

    conductor: challenge     its wire version, and a nonce
    node:      introduction  its wire version, key, nonce and hello, signed
    conductor: verdict       a welcome, signed; or the reason for a refusal

Both signatures cover both nonces, both keys, the link's binding and the hello, so neither is of
use on another link or a second time. The hello carries the invite's secret, so the link itself
must already be private to the conductor, as a pinned certificate makes it.
"""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, TypeVar

import trio
from msgspec import Meta, Struct

from frlm_protocol.codec import Decoder, encode, printable
from frlm_protocol.errors import LinkClosed, ProtocolError, Refused, UsageError, WrongVersion
from frlm_protocol.identity import NodeKey, verify
from frlm_protocol.invites import MAX_SECRET_BYTES, Role
from frlm_protocol.links.link import MAX_FRAME_BYTES, Link

T = TypeVar("T")

WIRE_VERSION = 2
HANDSHAKE_TIMEOUT_S = 30
NONCE_BYTES = 32
MAX_NAME_CHARS = 256
MAX_REASON_CHARS = 500

_NODE_PROOF = "handshake/node"
_CONDUCTOR_PROOF = "handshake/conductor"
_Nonce = Annotated[bytes, Meta(min_length=NONCE_BYTES, max_length=NONCE_BYTES)]
_Name = Annotated[str, Meta(max_length=MAX_NAME_CHARS)]


class Hello(Struct, frozen=True, omit_defaults=True):
    role: Role
    name: _Name
    secret: Annotated[bytes, Meta(max_length=MAX_SECRET_BYTES)] = b""
    run: _Name | None = None  # marks a worker that serves only this run
    market: _Name | None = None  # and that speaks for this NIP-90 provider, or for strangers


class _Versioned(Struct):
    """The one field that every version's opening message has."""

    version: int


class _Challenge(_Versioned):
    nonce: _Nonce


class _Introduction(_Versioned):
    public: str
    nonce: _Nonce
    hello: bytes  # left encoded, because msgpack is not canonical and these bytes are signed
    signature: bytes


class _Welcome(Struct, tag="welcome"):
    signature: bytes


class _Refusal(Struct, tag="refusal"):
    reason: str


_versions = Decoder(_Versioned)
_challenges = Decoder(_Challenge)
_introductions = Decoder(_Introduction)
_hellos = Decoder(Hello)
_verdicts: Decoder[_Welcome | _Refusal] = Decoder(_Welcome | _Refusal)


async def greet(link: Link, key: NodeKey, hello: Hello, conductor: str) -> None:
    """Joins the conductor whose public key is `conductor`. Raises Refused if it says no."""
    if len(hello.name) > MAX_NAME_CHARS or not hello.name.isprintable():
        raise UsageError(f"a node's name is at most {MAX_NAME_CHARS} printable characters")
    with trio.move_on_after(HANDSHAKE_TIMEOUT_S):
        frame = await link.receive()
        if (version := _versions.decode(frame).version) != WIRE_VERSION:
            with suppress(LinkClosed):
                await link.send(encode(_Versioned(WIRE_VERSION)))
            raise WrongVersion(_mismatch(conductor=version, node=WIRE_VERSION))
        challenge = _challenges.decode(frame).nonce
        nonce, said = secrets.token_bytes(NONCE_BYTES), encode(hello)
        signed = _transcript(link, challenge, nonce, conductor, key.public, said)
        signature = key.sign(_NODE_PROOF, signed)
        await link.send(encode(_Introduction(WIRE_VERSION, key.public, nonce, said, signature)))

        verdict = _verdicts.decode(await link.receive())
        if isinstance(verdict, _Refusal):
            raise Refused(printable(verdict.reason, MAX_REASON_CHARS))
        if not verify(conductor, _CONDUCTOR_PROOF, signed, verdict.signature):
            raise Refused("the conductor does not hold the key in the invite; ask for a new invite")
        link.max_frame_bytes = MAX_FRAME_BYTES
        return
    raise LinkClosed(f"the conductor did not finish the handshake in {HANDSHAKE_TIMEOUT_S} s")


async def accept(link: Link, key: NodeKey, admit: Callable[[str, Hello], Awaitable[T]]) -> T:
    """Returns what `admit` makes of a node's proven key and its hello.

    `admit` raises Refused to turn the node away, which is then told the reason.
    """
    with trio.move_on_after(HANDSHAKE_TIMEOUT_S):
        challenge = secrets.token_bytes(NONCE_BYTES)
        await link.send(encode(_Challenge(WIRE_VERSION, challenge)))
        try:
            public, hello, signed = _check(await link.receive(), link, challenge, key.public)
            admitted = await admit(public, hello)
        except Refused as refusal:
            with suppress(LinkClosed):
                await link.send(encode(_Refusal(str(refusal))))
            raise
        link.max_frame_bytes = MAX_FRAME_BYTES
        # Whatever `admit` set up must reach the caller, who meets a dead link at its first read.
        with suppress(LinkClosed):
            await link.send(encode(_Welcome(key.sign(_CONDUCTOR_PROOF, signed))))
        return admitted
    raise LinkClosed(f"the node did not finish the handshake in {HANDSHAKE_TIMEOUT_S} s")


def _check(frame: bytes, link: Link, challenge: bytes, conductor: str) -> tuple[str, Hello, bytes]:
    """The key that an introduction proves, its hello, and the transcript that it signed."""
    if (version := _versions.decode(frame).version) != WIRE_VERSION:
        raise Refused(_mismatch(conductor=WIRE_VERSION, node=version))
    node = _introductions.decode(frame)
    signed = _transcript(link, challenge, node.nonce, conductor, node.public, node.hello)
    if not verify(node.public, _NODE_PROOF, signed, node.signature):
        raise Refused("the node's proof is not for this conductor and link; ask for a new invite")
    hello = _hellos.decode(node.hello)
    if not hello.name.isprintable():
        raise ProtocolError("the node's name has unprintable characters")
    return node.public, hello, signed


def _transcript(
    link: Link, challenge: bytes, nonce: bytes, conductor: str, node: str, hello: bytes
) -> bytes:
    return encode((WIRE_VERSION, link.binding, challenge, nonce, conductor, node, hello))


def _mismatch(*, conductor: int, node: int) -> str:
    older = "conductor" if conductor < node else "node"
    return (
        f"the conductor speaks wire version {conductor} and the node version {node}; "
        f"upgrade frlm on the {older}'s machine"
    )
