import base64
import random
import shlex
import struct
import textwrap
import zlib

import pytest

from frlm_protocol.codec import encode
from frlm_protocol.errors import UsageError
from frlm_protocol.invites import InviteCode, invite_id

INVITE = InviteCode("ab" * 32, b"s" * 16, "worker", ("127.0.0.1:7000", "[::1]:7000"), b"p" * 32)
FIELDS = [bytes.fromhex(INVITE.conductor), INVITE.secret, "worker", INVITE.addresses, INVITE.pin]
CODE = INVITE.encode()


def wrap(body):
    packed = struct.pack("!HI", len(body), zlib.crc32(body)) + body
    return "frlm1_" + base64.urlsafe_b64encode(packed).decode().rstrip("=")


def test_a_code_survives_a_shell_and_an_email():
    assert shlex.quote(CODE) == CODE
    assert InviteCode.decode(f"  {textwrap.fill(CODE, 40)}\r\n") == INVITE


def test_fields_added_later_are_ignored():
    assert InviteCode.decode(wrap(encode([*FIELDS, [], b"", ["something new"]]))) == INVITE


def test_the_secret_stays_out_of_logs():
    assert len(invite_id(INVITE.secret)) == 12
    assert invite_id(INVITE.secret) in repr(INVITE)
    assert "ssss" not in repr(INVITE)


def test_every_cut_is_named():
    for end in range(len("frlm1_"), len(CODE)):
        with pytest.raises(UsageError, match="cut off"):
            InviteCode.decode(CODE[:end])


def test_every_typo_is_named():
    for at in range(len("frlm1_"), len(CODE) - 1):
        with pytest.raises(UsageError, match="mistyped"):
            InviteCode.decode(CODE[:at] + ("B" if CODE[at] == "A" else "A") + CODE[at + 1 :])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "not an invite"), ("frlm2_xyz", "newer version"), (CODE + "é", "mistyped")],
)
def test_other_causes(text, cause):
    with pytest.raises(UsageError, match=cause):
        InviteCode.decode(text)


def test_fuzzed_fields_under_a_good_checksum_decode_or_are_refused():
    rng, refusals = random.Random(0), 0
    for _ in range(2000):
        body = bytearray(encode(FIELDS))
        body[rng.randrange(len(body))] = rng.randrange(256)
        try:
            assert "".join(InviteCode.decode(wrap(body)).addresses).isprintable()
        except UsageError:
            refusals += 1
    assert 0 < refusals < 2000
