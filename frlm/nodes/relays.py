"""A resident conductor's presence on Nostr relays."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import trio

from frlm_conductor.conductor import Conductor
from frlm_protocol.identity import NodeKey
from frlm_protocol.invites import SWARM
from frlm_protocol.links.relay import Call, open_switchboard
from frlm_protocol.nostr.pool import open_pool

log = logging.getLogger("frlm.conductor")

CALL_EVERY_S = 2.0


async def serve_relays(conductor: Conductor, key: NodeKey, urls: Sequence[str]) -> NoReturn:
    """Takes links, and while it has work waiting, calls for workers that are not linked.

    A call holds no job. A worker claims work by linking and offering its slots, and each job is
    then leased to one worker, as on any link.
    """
    swarm = key.derive(SWARM).public
    async with open_pool(urls, key.secret) as pool, open_switchboard(pool) as board:
        board.serve(partial(conductor.attend, relayed=True))
        await pool.ready()
        log.info("reachable through %s", ", ".join(r.url for r in pool.relays if r.connected))
        board.broadcast(swarm, Call([]))
        while True:
            await trio.sleep(CALL_EVERY_S)
            if wanted := conductor.office.wanted_models():
                models = [] if None in wanted else sorted(filter(None, wanted))[:64]
                board.broadcast(swarm, Call(models))
