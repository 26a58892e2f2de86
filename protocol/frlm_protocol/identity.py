"""A node's key: BIP-340 Schnorr on secp256k1, so the same key also serves on Nostr."""

import hashlib
import re
import secrets
from pathlib import Path
from typing import Self

from btclib_secp256k1 import ssa, xonly

from frlm_protocol.atomic import read_or_create
from frlm_protocol.errors import StorageError

FILE_HEADER = "frlm-node-key-1"
# One spelling for each key, so that a revoked key cannot return in capitals.
PUBLIC_KEY = re.compile(r"[0-9a-f]{64}")


class NodeKey:
    def __init__(self, secret: bytes) -> None:
        """Raises ValueError if those 32 bytes are not a secret key."""
        self.secret = secret
        self.public: str = xonly.from_prvkey(secret)[0].hex()

    @classmethod
    def generate(cls) -> Self:
        return cls(secrets.token_bytes(32))

    @classmethod
    def load(cls, path: Path) -> Self:
        """The key kept at `path`, which is made on first use."""
        content = read_or_create(path, lambda: f"{FILE_HEADER} {secrets.token_hex(32)}\n".encode())
        try:
            header, secret = content.decode().split()
            if header != FILE_HEADER or len(secret) != 64:
                raise ValueError("not a key file of this version")
            return cls(bytes.fromhex(secret))
        except ValueError:
            raise StorageError(
                f"the node key {path} is damaged, or from a newer frlm; restore it, "
                "or delete it to become a new node, which needs new invites"
            ) from None

    def derive(self, purpose: str) -> "NodeKey":
        """Another key, always the same, that gives nothing of this one away."""
        return NodeKey(_digest(purpose, self.secret))

    def sign(self, purpose: str, data: bytes) -> bytes:
        """A signature that is worthless for any other purpose."""
        return ssa.sign(_digest(purpose, data), self.secret, secrets.token_bytes(32), verify=False)


def verify(public: str, purpose: str, data: bytes, signature: bytes) -> bool:
    return verify_digest(public, _digest(purpose, data), signature)


def verify_digest(public: str, digest: bytes, signature: bytes) -> bool:
    if not PUBLIC_KEY.fullmatch(public):
        return False
    try:
        return ssa.verify(digest, bytes.fromhex(public), signature)
    except ValueError:  # not a point on the curve, or not 64 bytes of signature
        return False


def check_public_key(public: str) -> None:
    """Raises ValueError unless it is a point on the curve."""
    xonly.parse(bytes.fromhex(public))


def _digest(purpose: str, data: bytes) -> bytes:
    """BIP-340's tagged hash."""
    tag = hashlib.sha256(f"frlm/{purpose}".encode()).digest()
    digest = hashlib.sha256(tag + tag)
    digest.update(data)
    return digest.digest()
