"""Consent to `swarm_query`, and the workers through which a run then reaches the market.

Consent is no option of the run. Options are recorded, and come from settings too; this lasts as
long as the call that gave it, since only that call's process ever publishes.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import trio

from frlm.client.arguments import take_texts
from frlm.client.events import Notice, OnEvent
from frlm.client.orders import give
from frlm.nodes.access import Access
from frlm_protocol import control
from frlm_protocol.calls import STRANGERS
from frlm_protocol.errors import LinkClosed, UsageError
from frlm_protocol.identity import NodeKey
from frlm_protocol.tasks import background, open_nursery
from frlm_worker.agent import Agent
from frlm_worker.pacing.model import Model

if TYPE_CHECKING:
    from frlm_protocol.nostr.pool import Pool

MAX_PROVIDERS = 16
_JOINING_S = 30


@dataclass(frozen=True)
class Consent:
    relays: tuple[str, ...]
    providers: tuple[str, ...]


def take_consent(given: dict[str, Any], conductors_relays: Sequence[str]) -> Consent | None:
    """Takes it out of a run's flags or keywords."""
    swarm = given.pop("swarm", None)
    relays, providers = take_texts(given, "relay"), take_texts(given, "swarm_provider")
    if swarm is not None and not isinstance(swarm, bool):
        raise UsageError(f"swarm is True or False, not {swarm!r:.80}")
    if not swarm:
        if relays or providers:
            raise UsageError("--relay and --swarm-provider are for a run with --swarm; add that")
        return None
    from frlm_protocol.nostr.nip90 import parse_keys
    from frlm_protocol.nostr.relay import check_urls

    if not (relays := relays or tuple(conductors_relays)):
        raise UsageError("--swarm needs --relay URL, since there is no default relay")
    check_urls(relays)
    return Consent(relays, parse_keys(providers, "--swarm-provider", MAX_PROVIDERS))


@asynccontextmanager
async def join_swarm(
    consent: Consent | None, access: Access, run: str, on_event: OnEvent
) -> AsyncIterator[None]:
    """A worker for each listed provider, and one for all strangers."""
    if consent is None:
        yield
        return
    from frlm_worker.market.customer import Market, MarketBackend

    async with _lasting_pool(consent.relays) as pool:
        market = Market(pool, consent.providers, lambda text: on_event(Notice(text)))
        with market.listening():
            async with background() as nursery:
                for provider in (*consent.providers, None):
                    models = [Model(MarketBackend(market, provider))]
                    agent = Agent(access.key, access.conductor, models, sandboxes=None)
                    own = replace(access, market=provider or STRANGERS)
                    name = f"swarm {provider[:16] if provider else STRANGERS}"
                    nursery.start_soon(own.stay, agent.serve, "worker", name, run)
                await _joined(access, run, len(consent.providers) + 1)
                yield


@asynccontextmanager
async def _lasting_pool(relays: Sequence[str]) -> AsyncIterator["Pool"]:
    """Under a throwaway key. It outlasts a cancellation, so that requests can be withdrawn."""
    from frlm_protocol.nostr.events import Signer
    from frlm_protocol.nostr.pool import Pool

    pool, scope = Pool(relays, Signer(NodeKey.generate().secret)), trio.CancelScope(shield=True)

    async def stay() -> None:
        with scope:
            async with open_nursery() as nursery:
                for relay in pool.relays:
                    nursery.start_soon(relay.stay)

    async with open_nursery() as nursery:
        nursery.start_soon(stay)
        try:
            yield pool
        finally:
            scope.cancel()


async def _joined(access: Access, run: str, count: int) -> None:
    with trio.move_on_after(_JOINING_S):
        while True:
            status = await give(access, control.GetStatus(), control.Status)
            if sum(f"/{run}/swarm:" in worker.id for worker in status.workers) == count:
                return
            await trio.sleep(0.02)
    raise LinkClosed(f"the workers for --swarm did not join the conductor in {_JOINING_S} s")
