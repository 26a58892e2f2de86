import socket

import pytest
import trio

from frlm_worker.sockets import receive_some, send_all


@pytest.fixture
async def ends():
    near, far = (trio.socket.from_stdlib_socket(each) for each in socket.socketpair())
    with near, far:
        yield trio.SocketStream(near), trio.SocketStream(far)


async def test_more_than_the_system_takes_at_once_arrives_whole(ends):
    data, received = bytes(range(256)) * 2**14, bytearray()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(send_all, ends[0], data)
        while len(received) < len(data):
            received += await receive_some(ends[1], 2**16)
    assert received == data


async def test_a_cancelled_send_sends_nothing(ends):
    with trio.CancelScope() as scope:
        scope.cancel()
        await send_all(ends[0], b"paid for")
    await ends[0].aclose()
    assert await receive_some(ends[1], 10) == b""


async def test_failures_are_those_of_a_stream(ends):
    await ends[0].aclose()
    with pytest.raises(trio.BrokenResourceError):
        await send_all(ends[1], b"a")
    with pytest.raises(trio.ClosedResourceError):
        await send_all(ends[0], b"a")
    with pytest.raises(trio.ClosedResourceError):
        await receive_some(ends[0], 1)
