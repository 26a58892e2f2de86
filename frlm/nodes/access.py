"""How a node reaches its conductor, and stays with it."""

import logging
import random
from collections.abc import AsyncIterator, Awaitable, Callable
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


@dataclass(frozen=True)
class Access:
    dial: Callable[[], AbstractAsyncContextManager[Link]]
    key: NodeKey
    conductor: str  # its public key
    secret: bytes = b""  # the invite's; the conductor's owner needs none

    @classmethod
    def invited(cls, code: InviteCode, key: NodeKey) -> Self:
        from frlm_protocol.links.websocket import dial

        return cls(partial(dial, code.addresses, code.pin), key, code.conductor, code.secret)

    @asynccontextmanager
    async def join(self, role: Role, name: str, run: str | None = None) -> AsyncIterator[Link]:
        async with self.dial() as link:
            await greet(link, self.key, Hello(role, name, self.secret, run), self.conductor)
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
            await trio.sleep(random.uniform(pause_s / 2, pause_s))
            pause_s = min(2 * pause_s, MAX_RETRY_S)
