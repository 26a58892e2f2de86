"""A node's key: BIP-340 Schnorr on secp256k1, so the same key also serves on Nostr."""

import hashlib
import re
from functools import lru_cache
from pathlib import Path
from typing import Self

from coincurve import PrivateKey, PublicKeyXOnly

from frlm_protocol.atomic import read_or_create
from frlm_protocol.errors import StorageError

FILE_HEADER = "frlm-node-key-1"
# One spelling for each key, so that a revoked key cannot return in capitals.
PUBLIC_KEY = re.compile(r"[0-9a-f]{64}")


class NodeKey:
    def __init__(self, private: PrivateKey) -> None:
        self._private = private
        self.public: str = private.public_key_xonly.format().hex()

    @classmethod
    def generate(cls) -> Self:
        return cls(PrivateKey())

    @classmethod
    def load(cls, path: Path) -> Self:
        """The key kept at `path`, which is made on first use."""
        content = read_or_create(path, lambda: f"{FILE_HEADER} {PrivateKey().to_hex()}\n".encode())
        try:
            header, secret = content.decode().split()
            if header != FILE_HEADER or len(secret) != 64:
                raise ValueError("not a key file of this version")
            return cls(PrivateKey.from_hex(secret))
        except ValueError:
            raise StorageError(
                f"the node key {path} is damaged, or from a newer frlm; restore it, "
                "or delete it to become a new node, which needs new invites"
            ) from None

    @property
    def secret(self) -> bytes:
        """For the library that signs Nostr events, and nothing else."""
        return self._private.secret

    def derive(self, purpose: str) -> "NodeKey":
        """Another key, always the same, that gives nothing of this one away."""
        return NodeKey(PrivateKey(_digest(purpose, self._private.secret)))

    def sign(self, purpose: str, data: bytes) -> bytes:
        """A signature that is worthless for any other purpose."""
        return self._private.sign_schnorr(_digest(purpose, data))


def verify(public: str, purpose: str, data: bytes, signature: bytes) -> bool:
    if not PUBLIC_KEY.fullmatch(public):
        return False
    try:
        return _point(public).verify(signature, _digest(purpose, data))
    except ValueError:  # not a point on the curve, or not 64 bytes of signature
        return False


@lru_cache(maxsize=4096)  # to read a key takes a square root
def _point(public: str) -> PublicKeyXOnly:
    return PublicKeyXOnly(bytes.fromhex(public))


def _digest(purpose: str, data: bytes) -> bytes:
    """BIP-340's tagged hash."""
    tag = hashlib.sha256(f"frlm/{purpose}".encode()).digest()
    digest = hashlib.sha256(tag + tag)
    digest.update(data)
    return digest.digest()
