"""What every link promises. A new kind of link is one more entry in PAIRS."""

import random

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from frlm_protocol.errors import LinkClosed, ProtocolError
from frlm_protocol.nostr import link as relay
from frlm_protocol.tasks import open_nursery
from tests.support.links import PAIRS


@pytest.fixture(params=PAIRS)
def kind(request):
    return request.param


@pytest.fixture
def shrink(kind, monkeypatch):
    """What sizes are divided by. A relay carries about 1 MB a second, so its cases are small."""
    monkeypatch.setattr(relay, "QUEUE_BYTES", relay.QUEUE_BYTES // 64)
    return 64 if kind == "relay" else 1


@pytest.fixture
async def pair(kind, shrink, tmp_path):
    async with PAIRS[kind](tmp_path) as ends:
        if kind == "relay":
            ends[0].max_frame_bytes = ends[1].max_frame_bytes = 100_000
        yield ends


@pytest.fixture(params=[1, -1], ids=["outward", "inward"])
def ends(request, pair):
    return pair[:: request.param]


async def send_all(link, frames):
    for frame in frames:
        await link.send(frame)


async def expect(link, frames):
    for frame in frames:
        received = await link.receive()
        assert type(received) is bytes
        same = received == frame  # keeps pytest from diffing megabytes
        assert same


async def test_both_ends_have_one_binding(pair):
    assert pair[0].binding == pair[1].binding != b""


async def test_frames_arrive_whole_and_in_order(ends, shrink):
    rng = random.Random(0)
    sizes = [0, 1, 125, 126, 65_535 // shrink, 65_536 // shrink]
    frames = [rng.randbytes(rng.choice(sizes)) for _ in range(200)]
    async with open_nursery() as nursery:
        nursery.start_soon(send_all, ends[0], frames)
        await expect(ends[1], frames)


async def test_both_ends_send_large_frames_at_once(pair, shrink):
    frames = [b"a" * pair[0].max_frame_bytes, b"b" * (900_000 // shrink), b"c"]
    async with open_nursery() as nursery:
        for link in pair:
            nursery.start_soon(send_all, link, frames)
            nursery.start_soon(expect, link, frames)


async def test_a_blocked_send_can_be_cancelled(ends, shrink):
    near, far = ends
    sent = []

    async def flood():
        for number in range(100):
            frame = bytes([number]) * (2**20 // shrink)
            await near.send(frame)
            sent.append(frame)

    async with open_nursery() as nursery:
        nursery.start_soon(flood)
        await wait_all_tasks_blocked(0.02)
        nursery.cancel_scope.cancel()
    assert 0 < len(sent) < 100
    async with open_nursery() as nursery:
        nursery.start_soon(near.send, b"after")
        await expect(far, [*sent, b"after"])


async def test_a_cancelled_receive_loses_nothing(ends):
    near, far = ends
    await near.send(b"kept")
    await wait_all_tasks_blocked()
    with trio.CancelScope() as scope:
        scope.cancel()
        await far.receive()
    assert await far.receive() == b"kept"


async def test_frames_sent_before_a_close_arrive(ends, shrink):
    near, far = ends
    frames = [b"x" * (3_000_000 // shrink), b"last"]

    async def send_and_close():
        await send_all(near, frames)
        await near.aclose()

    await far.send(b"never read")
    async with open_nursery() as nursery:
        nursery.start_soon(send_and_close)
        await expect(far, frames)
    await near.aclose()
    for link in (far, near):
        with pytest.raises(LinkClosed):
            await link.receive()
        with pytest.raises(LinkClosed):
            await link.send(b"late")


async def test_a_close_wakes_readers_at_both_ends(ends):
    async def read(link):
        with pytest.raises(LinkClosed):
            await link.receive()

    async with open_nursery() as nursery:
        for link in ends:
            nursery.start_soon(read, link)
        await wait_all_tasks_blocked()
        await ends[0].aclose()


async def test_an_oversized_frame_ends_the_link(ends):
    near, far = ends
    far.max_frame_bytes = 1000
    await send_all(near, [b"x" * 1000, b"x" * 1001])
    assert len(await far.receive()) == 1000
    with pytest.raises(ProtocolError, match="limit of 1,000"):
        await far.receive()
    for link in ends:
        with pytest.raises(LinkClosed):
            await link.receive()
