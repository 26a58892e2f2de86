"""Invite codes: all that a node needs to find a conductor, know it and be let in.

A code is `frlm1_` and then, in URL-safe base64: a length, a CRC-32 and a msgpack array. A reader
ignores fields past those it knows, so optional ones can be appended under the same version.
"""

import base64
import hashlib
import re
import struct
import zlib
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct
from msgspec.structs import astuple

from frlm_protocol.codec import Decoder, encode
from frlm_protocol.errors import ProtocolError, UsageError

Role = Literal["worker", "validator", "client"]

VERSION = 1
MAX_SECRET_BYTES = 64
MAX_ADDRESSES = 16
MAX_RELAYS = 8
NOT_BY_RELAY = (
    "sandbox sessions and whole contexts do not cross a relay, so a client, or a worker with "
    "--sandbox, needs an invite with --via direct"
)
SWARM = "swarm"  # the purpose for which a conductor derives the key in `InviteCode.swarm`

_HEADER = struct.Struct("!HI")
_CODE = re.compile(r"frlm([0-9]{1,4})_(.*)")
_BASE64 = re.compile(r"[A-Za-z0-9_-]*")
_Hash = Annotated[bytes, Meta(min_length=32, max_length=32)]
_Address = Annotated[str, Meta(pattern=r"^[!-~]{1,255}:[0-9]{1,5}\Z")]
_Url = Annotated[str, Meta(pattern=r"^wss?://[!-~]{1,500}\Z")]


class _Fields(Struct, array_like=True):
    conductor: _Hash
    secret: Annotated[bytes, Meta(max_length=MAX_SECRET_BYTES)]
    role: Role
    addresses: Annotated[tuple[_Address, ...], Meta(max_length=MAX_ADDRESSES)]
    pin: _Hash
    relays: Annotated[tuple[_Url, ...], Meta(max_length=MAX_RELAYS)] = ()
    swarm: Annotated[bytes, Meta(max_length=32)] = b""


class InviteCode(Struct, frozen=True):
    conductor: str  # its public key
    secret: bytes
    role: Role
    addresses: tuple[str, ...]  # each is "host:port", with an IPv6 host in brackets
    pin: bytes  # SHA-256 of the conductor's certificate
    relays: tuple[str, ...] = ()  # if any, the node dials these and no address
    swarm: bytes = b""  # the secret key that reads the conductor's broadcasts there

    def __repr__(self) -> str:
        """Leaves out the secret, which must not reach a log."""
        return f"<InviteCode {invite_id(self.secret)} for a {self.role}>"

    def encode(self) -> str:
        if len(self.addresses) > MAX_ADDRESSES:
            raise UsageError(
                f"an invite holds at most {MAX_ADDRESSES} addresses, not {len(self.addresses)}; "
                "listen on one host"
            )
        key = bytes.fromhex(self.conductor)
        body = encode(_Fields(key, *astuple(self)[1:]))
        packed = _HEADER.pack(len(body), zlib.crc32(body)) + body
        return f"frlm{VERSION}_{base64.urlsafe_b64encode(packed).decode().rstrip('=')}"

    @classmethod
    def decode(cls, text: str) -> Self:
        match = _CODE.fullmatch("".join(text.split()))
        if not match:
            raise UsageError(
                f"that is not an invite code, which starts with frlm{VERSION}_; "
                "get one from `frlm invite` on the conductor's machine"
            )
        if int(match[1]) > VERSION:
            raise UsageError(
                f"the invite code is of a newer version ({match[1]}) than this frlm reads "
                f"({VERSION}); upgrade frlm on this machine"
            )
        if int(match[1]) < VERSION:
            raise _damaged("mistyped")
        try:
            fields = Decoder(_Fields).decode(_checked_body(match[2]))
        except ProtocolError as error:
            raise UsageError(f"the invite code is unusable ({error}); ask for another") from None
        return cls(fields.conductor.hex(), *astuple(fields)[1:])


def invite_id(secret: bytes) -> str:
    """An invite's public name, which gives nothing of its secret away."""
    return hashlib.sha256(b"frlm/invite-id" + secret).hexdigest()[:12]


def _checked_body(letters: str) -> bytes:
    if not _BASE64.fullmatch(letters):
        raise _damaged("mistyped")
    if len(letters) % 4 == 1:  # no bytes encode to such a length
        raise _damaged("cut off, or has a character too many")
    packed = base64.urlsafe_b64decode(letters + "==")
    if len(packed) < _HEADER.size:
        raise _damaged("cut off")
    size_bytes, checksum = _HEADER.unpack_from(packed)
    body = packed[_HEADER.size :]
    intact = zlib.crc32(body) == checksum
    if not intact or len(body) != size_bytes:
        raise _damaged("cut off" if len(body) < size_bytes and not intact else "mistyped")
    return body


def _damaged(how: str) -> UsageError:
    return UsageError(f"the invite code is {how}; copy the whole of it again")
