"""What a validator signs. It can be checked offline, with nothing but itself."""

import hashlib
from typing import Annotated, Literal

from msgspec import Meta, Struct

from frlm_protocol.checks import Check, Status
from frlm_protocol.codec import encode
from frlm_protocol.identity import NodeKey, verify

_ATTESTATION = "attestation"

Method = Literal["prefill", "rerun", "grade", "function"]


class Finding(Struct, frozen=True, array_like=True):
    """What a validator found, and about what. Its fields are what is signed, in this order."""

    conductor: str
    request: str  # its digest, in hex
    check: str  # `check_digest`
    validator: str  # its public key
    model: str  # the identity that the validator used
    method: Method
    status: Status
    divergence: float | None  # nats for "prefill"; else from 0, the same, to 1
    reason: Annotated[str, Meta(max_length=1000)]


class Attestation(Struct, frozen=True):
    finding: Finding
    signature: bytes

    def is_signed(self) -> bool:
        return verify(self.finding.validator, _ATTESTATION, encode(self.finding), self.signature)


def attest(key: NodeKey, finding: Finding) -> Attestation:
    return Attestation(finding, key.sign(_ATTESTATION, encode(finding)))


def check_digest(check: Check) -> str:
    return hashlib.sha256(encode(check)).hexdigest()
