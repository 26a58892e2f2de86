"""Events against nostr-sdk's own checks, and NIP-44 against its published vectors."""

import json

import msgspec
import nostr_sdk as sdk
import pytest
from msgspec.structs import replace

from frlm_protocol.errors import ProtocolError
from frlm_protocol.nostr.events import Event, Signer, plaintext_room

ALICE, BOB = Signer(b"a" * 32), Signer(b"b" * 32)
AWKWARD = ["", '"\\/', "".join(map(chr, range(0xA1))), "\u2028\u2029\ufeff\uffff", "é😀<&>"]


@pytest.fixture
def vectors(test_data):
    return json.loads((test_data / "specs/nip44.vectors.json").read_bytes())["v2"]


@pytest.mark.parametrize("text", AWKWARD, ids=range(len(AWKWARD)))
def test_ids_and_signatures_agree_with_the_sdk(text):
    ours = ALICE.sign(1, text, [["t", text]])
    theirs = sdk.Event.from_json(msgspec.json.encode(ours).decode())
    assert theirs.verify()
    assert msgspec.json.decode(theirs.as_json(), type=Event).is_genuine()


@pytest.mark.parametrize(
    "change",
    [
        {"content": "b"},
        {"kind": 2},
        {"tags": [["p"]]},
        {"created_at": 10**30},
        {"pubkey": BOB.public},
        {"pubkey": "f" * 64},
        {"sig": "0" * 128},
        {"sig": "short"},
        {"id": "0" * 64},
    ],
)
def test_an_altered_event_is_not_genuine(change):
    assert not replace(ALICE.sign(1, "a"), **change).is_genuine()


@pytest.mark.parametrize("chars", [1024, 1500, 4096, 5560, 16_000, 65_024])
def test_what_has_room_fits_once_encrypted(chars):
    assert chars / 2 < len(ALICE.encrypt(BOB.public, "x" * plaintext_room(chars))) <= chars


def test_vectors_decrypt(vectors):
    for case in vectors["valid"]["encrypt_decrypt"]:
        one, other = (Signer(bytes.fromhex(case[name])) for name in ("sec1", "sec2"))
        assert other.decrypt(one.public, case["payload"]) == case["plaintext"]
        # The nonce cannot be chosen, so encryption is checked by its length and its way back.
        payload = one.encrypt(other.public, case["plaintext"])
        assert len(payload) == len(case["payload"])
        assert other.decrypt(one.public, payload) == case["plaintext"]


def test_vectors_of_padding(vectors):
    for length, padded in vectors["valid"]["calc_padded_len"]:
        if length <= 2048:
            payload = ALICE.encrypt(BOB.public, "x" * length)
            assert len(payload.rstrip("=")) * 3 // 4 == 1 + 32 + 2 + padded + 32


def test_vectors_of_invalid_keys_are_refused(vectors):
    for case in vectors["invalid"]["get_conversation_key"]:
        with pytest.raises(sdk.NostrSdkError):
            Signer(bytes.fromhex(case["sec1"])).encrypt(case["pub2"], "a")


def test_vectors_of_invalid_payloads_are_refused(vectors):
    """They give no secret key, so those that turn on the MAC or the padding fail at the MAC."""
    for case in vectors["invalid"]["decrypt"]:
        with pytest.raises(ProtocolError):
            BOB.decrypt(ALICE.public, case["payload"])
