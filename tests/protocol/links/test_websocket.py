"""Dialing, serving and keeping alive, on loopback sockets that each test opens itself."""

import random
import resource
import socket
import struct
from contextlib import suppress

import pytest
import trio
from trio.testing import memory_stream_pair
from websockets.protocol import Protocol, Side

from frlm_protocol.errors import LinkClosed, ProtocolError, Refused, StorageError, UsageError
from frlm_protocol.handshake import Hello, accept, greet
from frlm_protocol.identity import NodeKey
from frlm_protocol.links import pump, websocket
from frlm_protocol.links.tls import FILE_NAME, Certificate, dialing_context
from frlm_protocol.links.websocket import dial, listen
from frlm_protocol.tasks import open_nursery
from tests.support.links import serving

UPGRADE = (
    b"GET / HTTP/1.1\r\nHost: frlm\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)


@pytest.fixture
def certificate(tmp_path):
    return Certificate.load(tmp_path)


@pytest.fixture
def dead_address():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


async def echo(link):
    while True:
        await link.send(await link.receive())


async def assert_echoes(addresses, certificate):
    async with dial(addresses, certificate.pin) as link:
        await link.send(b"hello")
        assert await link.receive() == b"hello"


async def connect(address):
    return await trio.open_tcp_stream("127.0.0.1", int(address.rpartition(":")[2]))


async def assert_dropped(stream):
    with trio.fail_after(10), suppress(trio.BrokenResourceError):
        while await stream.receive_some():
            pass
    await trio.aclose_forcefully(stream)


def test_a_certificate_is_made_once_and_kept_private(tmp_path, certificate):
    assert Certificate.load(tmp_path).pin == certificate.pin
    assert (tmp_path / FILE_NAME).stat().st_mode & 0o777 == 0o600
    (tmp_path / FILE_NAME).write_text("torn")
    with pytest.raises(StorageError, match="damaged"):
        Certificate.load(tmp_path)


async def test_dial_finds_the_address_with_the_pin(tmp_path, certificate, dead_address):
    other = Certificate.load(tmp_path / "other")
    async with serving(other, echo) as wrong, serving(certificate, echo) as right:
        await assert_echoes(["nonsense", dead_address, wrong, right], certificate)
        with pytest.raises(Refused, match=wrong):
            await assert_echoes([wrong, dead_address], certificate)
        with pytest.raises(LinkClosed, match=rf"{dead_address} \((Connection refused|timed out)"):
            await assert_echoes([dead_address], certificate)


async def test_ipv6(certificate):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    async with serving(certificate, echo, "[::1]") as address:
        await assert_echoes([address], certificate)


async def test_listen_names_what_is_wrong():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="in use"):
        await listen(*taken.getsockname())
    with pytest.raises(UsageError, match="70000"):
        await listen("127.0.0.1", 70_000)
    with pytest.raises(UsageError, match="cannot listen on é"):
        await listen("é..", 0)


@pytest.mark.parametrize(
    ("tls", "data"),
    [
        (False, b"GET / HTTP/1.1\r\n\r\n"),
        (False, random.Random(0).randbytes(500)),
        (True, b"GET / HTTP/1.1\r\nHost: frlm\r\n\r\n"),
        (True, b"POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\nx"),
        (True, b"\xff\r\n\r\n"),
        (True, b"x" * 50_000),
        (True, UPGRADE + b"\xff" * 20),
        (True, UPGRADE + b"\x82\xff" + struct.pack("!Q", 2**16 + 1)),
    ],
    ids=["http", "noise", "https", "post", "not-http", "long-head", "bad-frame", "only-a-length"],
)
async def test_bad_input_ends_only_its_own_connection(certificate, tls, data):
    async with serving(certificate, echo) as address:
        stream = await connect(address)
        if tls:
            stream = trio.SSLStream(stream, dialing_context())
        with suppress(trio.BrokenResourceError):
            await stream.send_all(data)
        await assert_dropped(stream)
        await assert_echoes([address], certificate)


async def test_a_reset_ends_only_its_own_connection(certificate):
    async with serving(certificate, echo) as address:
        async with await connect(address) as raw:
            stream = trio.SSLStream(raw, dialing_context())
            await stream.send_all(UPGRADE)
            await stream.receive_some()
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        await assert_echoes([address], certificate)


async def test_a_silent_stranger_is_dropped(certificate, monkeypatch):
    monkeypatch.setattr(websocket, "OPEN_TIMEOUT_S", 0)
    async with serving(certificate, echo) as address:
        await assert_dropped(await connect(address))


async def test_idle_strangers_make_way(certificate, monkeypatch):
    monkeypatch.setattr(websocket, "MAX_OPENING", 1)
    async with serving(certificate, echo) as address:
        idle = await connect(address)
        await assert_echoes([address], certificate)
        await assert_dropped(idle)


async def test_a_refusal_reaches_the_dialer(certificate):
    key = NodeKey.generate()

    async def refuse(public, hello):
        raise Refused("the invite has expired")

    async with serving(certificate, lambda link: accept(link, key, refuse)) as address:
        with pytest.raises(Refused, match="expired"):
            async with dial([address], certificate.pin) as link:
                await greet(link, NodeKey.generate(), Hello("worker", "w"), key.public)


@pytest.mark.parametrize("crowd", [20, pytest.param(1000, marks=pytest.mark.slow)])
async def test_a_crowd_gets_in_and_may_send_large_frames(certificate, crowd):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 3 * crowd:
        pytest.skip("too few file descriptors")
    key, admitted = NodeKey.generate(), set()

    async def admit(public, hello):
        admitted.add(public)

    async def handler(link):
        await accept(link, key, admit)
        await echo(link)

    async def join(address):
        async with dial([address], certificate.pin) as link:
            await greet(link, NodeKey.generate(), Hello("worker", "w"), key.public)
            await link.send(bytes(70_000))
            assert len(await link.receive()) == 70_000

    async with serving(certificate, handler) as address, open_nursery() as nursery:
        for _ in range(crowd):
            nursery.start_soon(join, address)
    assert len(admitted) == crowd


def pumped(stream, side):
    return pump.pumped(stream, Protocol(side), b"pin", 2**22, b"")


async def test_pings_keep_an_idle_link_open(autojump_clock):
    left, right = memory_stream_pair()
    async with pumped(left, Side.CLIENT) as near, pumped(right, Side.SERVER) as far:
        await trio.sleep(3600)
        await near.send(b"still here")
        assert await far.receive() == b"still here"


async def test_a_silent_peer_is_given_up(autojump_clock):
    async with pumped(memory_stream_pair()[0], Side.CLIENT) as link:
        with pytest.raises(LinkClosed, match="silent"):
            await link.receive()
        assert trio.current_time() == pump.SILENCE_TIMEOUT_S


async def test_a_peer_that_talks_but_never_reads_is_given_up(autojump_clock):
    left, right = trio.testing.lockstep_stream_pair()

    async def ping():
        with suppress(trio.BrokenResourceError):
            while True:
                await right.send_all(b"\x89\x00")
                await trio.sleep(1)

    async with open_nursery() as nursery, pumped(left, Side.CLIENT) as link:
        nursery.start_soon(ping)
        with pytest.raises(LinkClosed, match="took nothing"):
            await link.receive()


async def test_fragments_are_joined_and_text_is_refused(autojump_clock):
    left, right = memory_stream_pair()
    await right.send_all(b"\x02\x01a" + b"\x80\x01b" + b"\x81\x01c")
    async with pumped(left, Side.CLIENT) as link:
        assert await link.receive() == b"ab"
        with pytest.raises(ProtocolError, match="text frame"):
            await link.receive()
