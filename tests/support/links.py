"""Connected pairs of links of every kind, and a loopback server."""

from contextlib import asynccontextmanager

import trio

from frlm_protocol.identity import NodeKey
from frlm_protocol.links.link import MAX_FRAME_BYTES
from frlm_protocol.links.memory import memory_links
from frlm_protocol.links.tls import Certificate
from frlm_protocol.links.websocket import dial, listen, serve
from frlm_protocol.nostr.link import open_multiplexer
from frlm_protocol.nostr.pool import open_pool
from frlm_protocol.tasks import background
from tests.support.relays import shared_relay


@asynccontextmanager
async def serving(certificate, handler, host="127.0.0.1"):
    """Yields the server's address."""
    listeners = await listen(host, 0)
    async with background() as nursery:
        nursery.start_soon(serve, listeners, certificate, handler)
        yield f"{host}:{listeners[0].socket.getsockname()[1]}"


@asynccontextmanager
async def memory_pair(folder):
    yield memory_links()


@asynccontextmanager
async def websocket_pair(folder):
    certificate = Certificate.load(folder)
    hand_over, accepted = trio.open_memory_channel(1)

    async def hold(link):
        link.max_frame_bytes = MAX_FRAME_BYTES
        await hand_over.send(link)
        await trio.sleep_forever()

    async with serving(certificate, hold) as address, dial([address], certificate.pin) as link:
        yield link, await accepted.receive()


@asynccontextmanager
async def multiplexer(urls, key, handler=None):
    async with open_pool(urls, key.secret) as pool, open_multiplexer(pool) as links:
        if handler:
            links.serve(handler)
        await pool.ready()
        yield links


@asynccontextmanager
async def relay_pair(folder):
    near, far = NodeKey.generate(), NodeKey.generate()
    hand_over, accepted = trio.open_memory_channel(1)

    async def hold(link):
        link.max_frame_bytes = MAX_FRAME_BYTES
        await hand_over.send(link)
        await trio.sleep_forever()

    async with (
        multiplexer([shared_relay().url], far, hold),
        multiplexer([shared_relay().url], near) as client,
        client.dial(far.public) as link,
    ):
        yield link, await accepted.receive()


PAIRS = {"memory": memory_pair, "websocket": websocket_pair, "relay": relay_pair}
