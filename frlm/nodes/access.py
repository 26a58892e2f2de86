"""How a node reaches its conductor, and stays with it."""

import logging
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import NoReturn, Self

import trio

from frlm_protocol.errors import LinkClosed, ProtocolError
from frlm_protocol.handshake import Hello, greet
from frlm_protocol.identity import NodeKey
from frlm_protocol.invites import InviteCode, Role
from frlm_protocol.links.link import Link

log = logging.getLogger("frlm.node")

FIRST_RETRY_S = 0.2
MAX_RETRY_S = 5.0
MAX_RELAYED_RETRY_S = 60.0  # each try costs events, and the conductor calls when it has work


@dataclass(frozen=True)
class Access:
    dial: Callable[[], AbstractAsyncContextManager[Link]]
    key: NodeKey
    conductor: str  # its public key
    secret: bytes = b""  # the invite's; the conductor's owner needs none
    # Returns when the conductor calls for this node, which then need not wait to try again.
    called: Callable[[], Awaitable[None]] = trio.sleep_forever
    max_retry_s: float = MAX_RETRY_S
    market: str | None = None  # as in `Hello`

    @classmethod
    def invited(cls, code: InviteCode, key: NodeKey) -> Self:
        """Access to an invite's conductor by a direct link."""
        from frlm_protocol.links.websocket import dial

        return cls(partial(dial, code.addresses, code.pin), key, code.conductor, code.secret)

    @asynccontextmanager
    async def join(self, role: Role, name: str, run: str | None = None) -> AsyncIterator[Link]:
        async with self.dial() as link:
            hello = Hello(role, name, self.secret, run, self.market)
            await greet(link, self.key, hello, self.conductor)
            yield link

    async def stay(
        self,
        serve: Callable[[Link], Awaitable[None]],
        role: Role,
        name: str,
        run: str | None = None,
    ) -> NoReturn:
        """Joins, serves, and joins again whenever the link drops. Raises Refused."""
        pause_s, said = FIRST_RETRY_S, ""
        while True:
            try:
                async with self.join(role, name, run) as link:
                    log.info("%s %s has joined the conductor", role, name)
                    pause_s, said = FIRST_RETRY_S, ""
                    await serve(link)
            except (LinkClosed, ProtocolError) as error:
                if str(error) != said:
                    said = str(error)
                    log.info("%s; trying again", said)
            with trio.move_on_after(random.uniform(pause_s / 2, pause_s)):
                await self.called()
            pause_s = min(2 * pause_s, self.max_retry_s)


@asynccontextmanager
async def open_access(
    code: InviteCode, key: NodeKey, models: Sequence[str]
) -> AsyncIterator[Access]:
    """Access to an invite's conductor: direct or through relays, as the invite says."""
    if not code.relays:
        yield Access.invited(code, key)
        return
    from frlm_protocol.nostr.link import called, open_multiplexer
    from frlm_protocol.nostr.pool import open_pool

    async with open_pool(code.relays, key.secret) as pool, open_multiplexer(pool) as links:
        wait_for_call = partial(called, pool, code.swarm, code.conductor, models)
        dial = partial(links.dial, code.conductor)
        yield Access(dial, key, code.conductor, code.secret, wait_for_call, MAX_RELAYED_RETRY_S)
