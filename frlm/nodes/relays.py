"""A resident conductor's presence on Nostr relays."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import trio

from frlm_conductor.conductor import Conductor
from frlm_protocol.identity import NodeKey
from frlm_protocol.invites import SWARM
from frlm_protocol.nostr.link import MAX_CALLED_MODELS, CallForWorkers, open_multiplexer
from frlm_protocol.nostr.pool import open_pool

log = logging.getLogger("frlm.conductor")

FIRST_CALL_S = 2.0
MAX_CALL_S = 16.0  # calls for the same work grow rarer, as each counts against a relay's rate limit


async def serve_relays(conductor: Conductor, key: NodeKey, urls: Sequence[str]) -> NoReturn:
    """Takes links, and while it has work waiting, calls for workers that are not linked.

    A call holds no job. A worker claims work by linking and offering its slots, and each job is
    then leased to one worker, as on any link.
    """
    swarm = key.derive(SWARM).public
    async with open_pool(urls, key.secret) as pool, open_multiplexer(pool) as links:
        links.serve(partial(conductor.attend, relayed=True))
        await pool.ready()
        log.info("reachable through %s", ", ".join(r.url for r in pool.relays if r.connected))
        links.broadcast(swarm, CallForWorkers([]))
        last: set[str | None] = set()
        gap_s = due = 0.0
        while True:
            await trio.sleep(FIRST_CALL_S)
            wanted, now = conductor.registry.wanted_models(), trio.current_time()
            if wanted and (wanted != last or now >= due):
                gap_s = min(2 * gap_s, MAX_CALL_S) if wanted == last else FIRST_CALL_S
                due = now + gap_s
                models = [] if None in wanted else sorted(filter(None, wanted))
                links.broadcast(
                    swarm, CallForWorkers(models if len(models) <= MAX_CALLED_MODELS else [])
                )
            last = wanted
