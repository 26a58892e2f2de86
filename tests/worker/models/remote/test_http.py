import socket
from contextlib import asynccontextmanager, closing, suppress

import pytest
import trio

from frlm_protocol.tasks import background
from frlm_worker.models.backend import ModelOptions, ModelSpec
from frlm_worker.models.remote.http import MAX_HEAD_BYTES, SAME_ADDRESS_S, Broken, Client
from frlm_worker.models.remote.servers import choose_server

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"


@asynccontextmanager
async def answering(response, *, then_close=False):
    """A client of a server that says this to every request, and the connections that it gets."""
    connections = []

    async def converse(stream):
        connections.append(stream)
        with suppress(trio.BrokenResourceError):
            while await stream.receive_some():
                await stream.send_all(response)
                if then_close:
                    return

    async with background() as nursery:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, converse, listeners)
        spec = ModelSpec("openai", "m", f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}")
        with closing(Client(choose_server(spec, ModelOptions(), {}), {})) as client:
            yield client, connections


async def get(client):
    with await client.request("/") as response:
        return response.status, await response.read()


@pytest.mark.parametrize(
    ("response", "then_close", "connections_used"),
    [
        (OK, False, 1),
        (b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK, False, 1),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", False, 1),
        (b"HTTP/1.0 200 OK\r\n\r\nhi", True, 2),
        (OK.replace(b"OK", b"OK\r\nConnection: close"), False, 2),
        (OK + OK.replace(b"hi", b"no"), False, 2),
        (OK + b"junk", False, 2),
        (OK, True, 2),
    ],
)
async def test_a_connection_is_used_again_only_after_a_clean_end(
    response, then_close, connections_used
):
    async with answering(response, then_close=then_close) as (client, connections):
        assert [await get(client), await get(client)] == [(200, b"hi")] * 2
    assert len(connections) == connections_used


@pytest.mark.parametrize(
    ("response", "why"),
    [
        (b"", "closed early"),
        (OK[:-1], "closed early"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n", "closed early"),
        (b"SSH-2.0-OpenSSH\r\n", "not HTTP"),
        (b"HTTP/1.1 200 OK\r\nPadding: " + b"x" * 2 * MAX_HEAD_BYTES, "head is over"),
    ],
    ids=["nothing", "short", "no last chunk", "another protocol", "endless head"],
)
async def test_a_broken_response_is_never_a_body(response, why):
    async with answering(response, then_close=True) as (client, _):
        with pytest.raises(Broken, match=why):
            await get(client)


class Resolver(trio.abc.HostnameResolver):
    """Gives every name the port that `port` holds, on loopback."""

    port = lookups = 0

    async def getaddrinfo(self, *_, **__):
        self.lookups += 1
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", self.port))]

    async def getnameinfo(self, *_):
        raise NotImplementedError


async def test_a_burst_of_connections_looks_the_name_up_once_and_follows_a_move(mock_clock):
    trio.socket.set_custom_hostname_resolver(resolver := Resolver())
    server = choose_server(ModelSpec("openai", "m", "http://models.test"), ModelOptions(), {})
    with closing(Client(server, {})) as client, socket.create_server(("127.0.0.1", 0)) as second:
        with socket.create_server(("127.0.0.1", 0)) as first:
            resolver.port = first.getsockname()[1]
            for _ in range(3):
                await client.warm_up()
            assert resolver.lookups == 1
            mock_clock.jump(SAME_ADDRESS_S)
            await client.warm_up()
            assert resolver.lookups == 2
        resolver.port = second.getsockname()[1]
        await client.warm_up()
        assert resolver.lookups == 3
