"""Events: signing, checking and NIP-44, through the synchronous half of nostr-sdk."""

import hashlib
import time
from collections.abc import Sequence
from typing import Annotated

import msgspec
import nostr_sdk as sdk
from msgspec import Meta, Struct

from frlm_protocol.errors import ProtocolError
from frlm_protocol.identity import verify_digest

# NIP-44 pads what it encrypts, and this is the largest step that fits a 64 KiB event.
MAX_PLAINTEXT_BYTES = 40_960
_FRAMING_BYTES = 1 + 32 + 2 + 32  # version, nonce, length and MAC

_Hex = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class Event(Struct, frozen=True):
    id: _Hex
    pubkey: _Hex
    created_at: int
    kind: int
    tags: list[list[str]]
    content: str
    sig: str

    def tag(self, name: str) -> str | None:
        return next((tag[1] for tag in self.tags if len(tag) > 1 and tag[0] == name), None)

    def is_genuine(self) -> bool:
        digest = _digest(self.pubkey, self.created_at, self.kind, self.tags, self.content)
        try:
            signature = bytes.fromhex(self.sig)
        except ValueError:
            return False
        return digest.hex() == self.id and verify_digest(self.pubkey, digest, signature)


def _digest(author: str, time_s: int, kind: int, tags: list[list[str]], content: str) -> bytes:
    """NIP-01's id. The SDK could make it, but takes 0.3 ms for each kilobyte handed to it."""
    return hashlib.sha256(msgspec.json.encode([0, author, time_s, kind, tags, content])).digest()


class Signer:
    def __init__(self, secret: bytes) -> None:
        self._secret = sdk.SecretKey.from_bytes(secret)
        self._keys = sdk.Keys(self._secret)
        self.public: str = self._keys.public_key().to_hex()

    def sign(self, kind: int, content: str, tags: Sequence[Sequence[str]] = ()) -> Event:
        fields = self.public, int(time.time()), kind, [list(tag) for tag in tags], content
        digest = _digest(*fields)
        return Event(digest.hex(), *fields, self._keys.sign_schnorr(digest))

    def encrypt(self, reader: str, text: str) -> str:
        key = sdk.PublicKey.parse(reader)
        return str(sdk.nip44_encrypt(self._secret, key, text, sdk.Nip44Version.V2))

    def decrypt(self, author: str, content: str) -> str:
        try:
            return str(sdk.nip44_decrypt(self._secret, sdk.PublicKey.parse(author), content))
        except sdk.NostrSdkError:
            raise ProtocolError("an event is not encrypted to this key") from None

    def encrypt_nip04(self, reader: str, text: str) -> str:
        """The older scheme, which NIP-90 prescribes."""
        return str(sdk.nip04_encrypt(self._secret, sdk.PublicKey.parse(reader), text))

    def decrypt_nip04(self, author: str, content: str) -> str:
        try:
            return str(sdk.nip04_decrypt(self._secret, sdk.PublicKey.parse(author), content))
        except (sdk.NostrSdkError, sdk.InternalError):  # it panics at an IV of the wrong length
            raise ProtocolError("the content is not NIP-04 ciphertext for this key") from None


def plaintext_room(content_chars: int) -> int:
    """The most that can be encrypted into so many characters of content."""
    room = min(content_chars // 4 * 3 - _FRAMING_BYTES, MAX_PLAINTEXT_BYTES)
    step = max(32, (1 << room.bit_length()) // 8)
    return room // step * step
