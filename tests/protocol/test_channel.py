import pytest
import trio
from msgspec import Struct
from trio.testing import wait_all_tasks_blocked

from frlm_protocol import channel as channels
from frlm_protocol.channel import open_channel
from frlm_protocol.codec import Decoder
from frlm_protocol.errors import LinkClosed, ProtocolError
from frlm_protocol.links.memory import QUEUED_FRAMES, memory_links
from frlm_protocol.tasks import open_nursery


class Say(Struct, tag=True, array_like=True):
    text: str


class Stop(Struct, tag=True, array_like=True):
    pass


Message = Say | Stop
frames = Decoder(list[Message])


async def fill(link):
    for _ in range(QUEUED_FRAMES):
        await link.send(b"\x90")


async def test_what_is_posted_together_is_one_frame_flushed_on_exit():
    near, far = memory_links()
    async with open_channel(near, Message) as channel:
        channel.post(Say("a"))
        channel.post(Stop())
    channel.post(Say("dropped"))
    async with open_channel(far, Message) as channel:
        channel.post(Say("to a closed link"))
        await channel.drained()
        assert await channel.receive() == [Say("a"), Stop()]
        with pytest.raises(LinkClosed):
            await channel.receive()


async def test_no_frame_passes_the_limit():
    near, far = memory_links()
    async with open_channel(near, Message) as channel:
        for _ in range(3):
            channel.post(Say("x" * 12 * 2**20))
    assert [len(frames.decode(await far.receive())) for _ in range(2)] == [2, 1]


async def test_close_flushes_even_though_it_makes_the_body_raise():
    near, far = memory_links()
    await fill(near)

    async def close_then_read(channel):
        await wait_all_tasks_blocked()
        channel.post(Stop())
        channel.close()
        await wait_all_tasks_blocked()
        for _ in range(QUEUED_FRAMES):
            await far.receive()
        assert frames.decode(await far.receive()) == [Stop()]

    async with open_nursery() as nursery:
        with pytest.raises(LinkClosed):
            async with open_channel(near, Message) as channel:
                nursery.start_soon(close_then_read, channel)
                await channel.receive()


async def test_a_stuck_peer_holds_drained_but_not_the_exit(autojump_clock):
    near, _ = memory_links()
    await fill(near)
    async with open_channel(near, Message) as channel:
        channel.post(Stop())
        with trio.move_on_after(100) as waiting:
            await channel.drained()
    assert waiting.cancelled_caught
    assert trio.current_time() == 100 + channels.FLUSH_TIMEOUT_S


@pytest.mark.parametrize(
    ("texts", "cause"),
    [(["x" * 60] * 5, "bytes behind"), (["x" * 101], "over the limit"), (["\ud800"], "encoded")],
)
async def test_what_cannot_be_sent_closes_the_channel(monkeypatch, texts, cause):
    monkeypatch.setattr(channels, "MAX_QUEUED_BYTES", 200)
    monkeypatch.setattr(channels, "MAX_MESSAGE_BYTES", 100)
    async with open_channel(memory_links()[0], Message) as channel:
        for text in texts:
            channel.post(Say(text))
        await channel.drained()
        with pytest.raises(LinkClosed, match=cause):
            await channel.receive()


@pytest.mark.parametrize(
    "frame", [b"", b"\xc1", b"\x91\x91\xa2No", b"\x91\x92\xa3Say\xa1\xff", b"\xdd\xff\xff\xff\xff"]
)
async def test_a_malformed_frame_comes_out_as_a_bare_protocol_error(frame):
    near, far = memory_links()
    await far.send(frame)
    with pytest.raises(ProtocolError):
        async with open_channel(near, Message) as channel:
            await channel.receive()
