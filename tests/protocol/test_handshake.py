import random

import msgpack
import pytest

from frlm_protocol.errors import (
    LinkClosed,
    PeerError,
    ProtocolError,
    Refused,
    UsageError,
    WrongVersion,
)
from frlm_protocol.handshake import Hello, accept, greet
from frlm_protocol.identity import NodeKey
from frlm_protocol.links.memory import memory_links
from frlm_protocol.tasks import open_nursery

CONDUCTOR, NODE = NodeKey.generate(), NodeKey.generate()
HELLO = Hello("worker", "laptop", b"secret", run="r1")


async def admit(public, hello):
    return public, hello


async def shake(edit=lambda turn, frame: frame, admit=admit, binding=None, key=CONDUCTOR):
    """Each side's result or error. `edit` may change each of the three frames on its way."""
    near, far = memory_links()
    near.binding = binding or near.binding
    turns, outcomes = iter(range(3)), {}

    async def side(name, link, run):
        send = link.send
        link.send = lambda frame: send(edit(next(turns), frame))
        try:
            outcomes[name] = await run()
        except PeerError as error:
            outcomes[name] = error
        await link.aclose()

    async with open_nursery() as nursery:
        nursery.start_soon(side, "node", near, lambda: greet(near, NODE, HELLO, CONDUCTOR.public))
        nursery.start_soon(side, "conductor", far, lambda: accept(far, key, admit))
    return outcomes["node"], outcomes["conductor"]


def setting(at, **fields):
    return lambda turn, frame: (
        msgpack.packb(msgpack.unpackb(frame) | fields) if turn == at else frame
    )


async def test_admit_gets_the_proven_key_and_the_hello():
    assert await shake() == (None, (NODE.public, HELLO))


async def test_a_refusal_reaches_the_node_as_plain_text():
    async def refuse(public, hello):
        raise Refused("revoked\x1b[2J")

    node, conductor = await shake(admit=refuse)
    assert type(node) is type(conductor) is Refused
    assert str(node) == "revoked [2J"


@pytest.mark.parametrize(
    "change",
    [
        {"binding": b"another link"},
        {"key": NodeKey.generate()},
        {"edit": setting(0, nonce=bytes(32))},
        {"edit": setting(1, public=CONDUCTOR.public)},
        {"edit": setting(1, hello=msgpack.packb({"role": "client", "name": "x"}))},
    ],
)
async def test_a_proof_covers_the_link_the_keys_the_challenge_and_the_hello(change):
    node, conductor = await shake(**change)
    assert type(node) is type(conductor) is Refused


@pytest.mark.parametrize("at", [1, 2])
async def test_a_replayed_proof_is_refused(at):
    recorded = {}
    assert (await shake(recorded.setdefault))[0] is None
    node, _ = await shake(lambda turn, frame: recorded[turn] if turn == at else frame)
    assert type(node) is Refused


@pytest.mark.parametrize(
    ("at", "words"),
    [
        (0, "version 9 and the node version 2; upgrade frlm on the node's"),
        (1, "version 2 and the node version 9; upgrade frlm on the conductor's"),
    ],
)
async def test_a_version_mismatch_says_what_to_upgrade(at, words):
    node, _ = await shake(setting(at, version=9))
    assert type(node) is (Refused if at else WrongVersion)
    assert words in str(node)


async def test_silence_ends_either_side(autojump_clock):
    with pytest.raises(LinkClosed, match="30 s"):
        await accept(memory_links()[0], CONDUCTOR, admit)
    with pytest.raises(LinkClosed, match="30 s"):
        await greet(memory_links()[0], NODE, HELLO, CONDUCTOR.public)


@pytest.mark.parametrize(
    "name", ["x" * 257, "a\nb", "\udcff"], ids=["long", "newline", "surrogate"]
)
async def test_a_bad_name_is_the_users_error(name):
    with pytest.raises(UsageError, match="printable"):
        await greet(memory_links()[0], NODE, Hello("worker", name), CONDUCTOR.public)


async def test_deep_nesting_is_a_protocol_error():
    nested = b"\x81\xa1x" + b"\x91" * 60_000
    _, conductor = await shake(lambda turn, frame: nested if turn == 1 else frame)
    assert type(conductor) is ProtocolError


@pytest.mark.parametrize("at", range(3))
async def test_no_fuzzed_frame_gets_through(at):
    rng = random.Random(at)

    def damage(turn, frame):
        if turn != at:
            return frame
        cut = rng.randrange(len(frame))
        changed = bytes([frame[cut] ^ rng.randrange(1, 256)])
        return frame[:cut] + rng.choice([b"", changed + frame[cut + 1 :]])

    for _ in range(200):
        node, conductor = await shake(damage)
        assert isinstance(node, PeerError)
        assert at == 2 or isinstance(conductor, PeerError)
