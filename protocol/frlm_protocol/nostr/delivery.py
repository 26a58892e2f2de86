"""Publishing an event that matters by itself, so that a relay's OK is waited for."""

from functools import partial

import trio

from frlm_protocol.codec import printable
from frlm_protocol.errors import LinkClosed, Refused
from frlm_protocol.nostr.events import Event
from frlm_protocol.nostr.pool import Pool
from frlm_protocol.nostr.relay import REFUSED_FOR_NOW

DELIVERY_S = 20.0
_LOOK_EVERY_S = 0.05


async def deliver(pool: Pool, event: Event, timeout_s: float = DELIVERY_S) -> None:
    """Returns once one relay has accepted it. Raises Refused or LinkClosed if none does."""
    accepted = trio.Event()
    refusals: dict[str, str] = {}
    sent_on: dict[str, int] = {}  # for each relay, the connection

    def hear(url: str, ok: bool, why: str) -> None:
        if ok or why.startswith("duplicate"):
            accepted.set()
        elif not why.startswith(REFUSED_FOR_NOW):
            refusals[url] = printable(why)

    for relay in pool.relays:
        relay.awaited[event.id] = partial(hear, relay.url)
    try:
        with trio.move_on_after(timeout_s):
            while len(refusals) < len(pool.relays):
                for relay in pool.relays:
                    if relay.connected and sent_on.get(relay.url) != relay.connections:
                        sent_on[relay.url] = relay.connections
                        relay.publish(event)
                with trio.move_on_after(_LOOK_EVERY_S):
                    await accepted.wait()
                    return
    finally:
        for relay in pool.relays:
            relay.awaited.pop(event.id, None)
    if refusals:
        raise Refused("; ".join(f"{url} refused it: {why}" for url, why in refusals.items()))
    trouble = pool.troubles() or ", ".join(relay.url for relay in pool.relays)
    raise LinkClosed(f"no relay accepted an event in {timeout_s:g} s ({trouble})")
