"""Several relays as one: each event goes to all of them, and is heard once."""

import itertools
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

import trio

from frlm_protocol.nostr.events import Event, Signer
from frlm_protocol.nostr.relay import Filter, Relay, check_urls
from frlm_protocol.tasks import background

_REMEMBERED_EVENTS = 16_384


class Pool:
    def __init__(self, urls: Sequence[str], signer: Signer) -> None:
        check_urls(urls)
        self.signer = signer
        self._filters: dict[str, Filter] = {}
        self._listeners: dict[str, Callable[[Event], None]] = {}
        self._names = itertools.count(1)
        self._seen: OrderedDict[tuple[str, str], None] = OrderedDict()
        self._waiting = trio.lowlevel.ParkingLot()
        self.relays = [
            Relay(url, signer, self._filters, self._hear, self._waiting.unpark_all)
            for url in dict.fromkeys(urls)
        ]

    @property
    def content_chars(self) -> int:
        """The longest content that every relay in use takes."""
        in_use = [relay for relay in self.relays if relay.connected] or self.relays
        return min(relay.content_chars for relay in in_use)

    def troubles(self) -> str:
        return "; ".join(f"{r.url}: {r.trouble}" for r in self.relays if r.trouble)

    async def ready(self) -> None:
        """Waits until some relay could send an event soon."""
        await trio.lowlevel.checkpoint()
        while not any(relay.ready for relay in self.relays):
            await self._waiting.park()

    def publish(self, event: Event) -> None:
        """Sends an event to the relays, with no promise that it arrives."""
        for relay in self.relays:
            if relay.connected:
                relay.publish(event)

    def publish_fresh(self, event: Event) -> None:
        """Skips relays that are behind, whose backlog would be in the way if the others failed."""
        ready = [relay for relay in self.relays if relay.ready]
        for relay in ready:
            relay.publish(event)
        if not ready:
            self.publish(event)

    @contextmanager
    def subscription(self, wanted: Filter, listener: Callable[[Event], None]) -> Iterator[None]:
        """The listener hears each genuine event once. A relay may send some that do not match."""
        name = f"s{next(self._names)}"
        self._filters[name], self._listeners[name] = wanted, listener
        for relay in self.relays:
            relay.subscribe(name)
        try:
            yield
        finally:
            del self._filters[name], self._listeners[name]
            for relay in self.relays:
                relay.unsubscribe(name)

    def _hear(self, name: str, event: Event) -> None:
        # Only a genuine event counts as seen, or a forgery could shut out the one that it copies.
        if name in self._listeners and (name, event.id) not in self._seen and event.is_genuine():
            self._seen[name, event.id] = None
            if len(self._seen) > _REMEMBERED_EVENTS:
                self._seen.popitem(last=False)
            self._listeners[name](event)


@asynccontextmanager
async def open_pool(urls: Sequence[str], secret: bytes) -> AsyncIterator[Pool]:
    pool = Pool(urls, Signer(secret))
    async with background() as nursery:
        for relay in pool.relays:
            nursery.start_soon(relay.stay)
        yield pool
