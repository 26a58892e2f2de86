"""A worker as a provider on the open market: `frlm worker --nip90`."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Self

import trio

from frlm.home import Home
from frlm_protocol.calls import TOOL_PREFIX
from frlm_protocol.errors import UsageError
from frlm_protocol.nostr.nip90 import parse_keys
from frlm_protocol.nostr.pool import open_pool
from frlm_protocol.nostr.relay import check_urls
from frlm_traces.blobs import hash_of
from frlm_worker.market.gate import Audience, open_gate
from frlm_worker.market.provider import Provider
from frlm_worker.pacing.model import Model


@dataclass(frozen=True)
class Listing:
    """The relays on which a provider serves, and whose requests it takes."""

    relays: tuple[str, ...]
    audience: Audience

    @classmethod
    def parse(
        cls, relays: tuple[str, ...], allow: tuple[str, ...], allow_anyone: bool, rate: int | None
    ) -> Self:
        if not relays:
            raise UsageError("--nip90 needs --relay URL, since there is no default relay")
        check_urls(relays)
        if allow_anyone != bool(rate):
            raise UsageError("--allow-anyone and --rate N, the requests in a minute, go together")
        if not (allow or allow_anyone):
            raise UsageError("--nip90 needs --allow KEY, or --allow-anyone with --rate N")
        return cls(relays, Audience(frozenset(parse_keys(allow, "--allow")), rate or 0))


@asynccontextmanager
async def open_provider(
    home: Home, listing: Listing, name: str | None, models: Sequence[Model]
) -> AsyncIterator[Provider]:
    """Its key is its own, and the same at each start. It offers no root model and no tool."""
    offers = [(model, model.served(trio.current_time())) for model in models]
    writers = [
        m for m, offer in offers if not (offer.root or offer.info.name.startswith(TOOL_PREFIX))
    ]
    if not writers:
        raise UsageError("--nip90 serves text generation, so it needs a --model")
    label = hash_of((name or "").encode(errors="replace"))[:12]
    with (
        home.node_key(f"provider-{label}") as key,
        open_gate(listing.audience, home.path / f"provider-{key.public[:16]}.db") as gate,
    ):
        async with open_pool(listing.relays, key.secret) as pool:
            yield Provider(pool, gate, listing.audience, writers)
