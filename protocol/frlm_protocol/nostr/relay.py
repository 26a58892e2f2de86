"""One relay, kept connected: subscriptions first, then events at the pace that it allows."""

import http.client
import logging
import random
import urllib.request
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import trio
from websockets.exceptions import InvalidURI
from websockets.uri import parse_uri

from frlm_protocol.codec import printable
from frlm_protocol.errors import PeerError, UsageError
from frlm_protocol.invites import MAX_RELAYS
from frlm_protocol.links.link import Link
from frlm_protocol.links.websocket import dial_url
from frlm_protocol.nostr.events import Event, Signer
from frlm_protocol.tasks import background

log = logging.getLogger("frlm.relay")

MAX_MESSAGE_BYTES = 2**20
MAX_QUEUED_EVENTS = 256  # past this the oldest are dropped; whoever needs one sends it again
FIRST_RETRY_S = 0.1
MAX_RETRY_S = 5.0
MAX_GAP_S = 5.0
_AUTH = 22242
_USUAL_EVENT_BYTES = 65_536
_ENVELOPE_BYTES = 512
_MIN_CONTENT_CHARS = 1024
_READY_BELOW = 4
_SUBSCRIBING_S = 3.0
_DOCUMENT_S = 3.0

Filter = dict[str, Any]


def check_urls(urls: Sequence[str]) -> None:
    if len(urls) > MAX_RELAYS:
        raise UsageError(f"at most {MAX_RELAYS} relays can be used at once, not {len(urls)}")
    for url in urls:
        try:
            parse_uri(url)
        except (InvalidURI, ValueError):
            raise UsageError(f"a relay's URL starts with wss:// or ws://, unlike {url!r}") from None


class Relay:
    def __init__(
        self,
        url: str,
        signer: Signer,
        filters: Mapping[str, Filter],
        on_event: Callable[[str, Event], None],
        on_change: Callable[[], object],
    ) -> None:
        self.url = url
        self.connected = False  # and subscribed
        self.connections = 0
        self.trouble: str | None = None
        self.content_chars = _USUAL_EVENT_BYTES - _ENVELOPE_BYTES
        self._signer = signer
        self._filters = filters
        self._on_event = on_event
        self._on_change = on_change
        self._events: deque[Event] = deque(maxlen=MAX_QUEUED_EVENTS)
        self._orders: deque[list[object]] = deque()
        self._unconfirmed: dict[str, Event] = {}
        self._unanswered: set[str] = set()  # subscriptions with no EOSE yet
        self._auth_id: str | None = None
        self._gap_s = 0.0
        self._next_send = 0.0
        self._stirred = trio.Event()

    @property
    def ready(self) -> bool:
        return self.connected and len(self._events) < _READY_BELOW

    def publish(self, event: Event) -> None:
        self._events.append(event)
        self._stirred.set()

    def subscribe(self, name: str) -> None:
        self._unanswered.add(name)
        self._order("REQ", name, self._filters[name])

    def unsubscribe(self, name: str) -> None:
        self._unanswered.discard(name)
        self._order("CLOSE", name)

    async def stay(self) -> None:
        pause_s = FIRST_RETRY_S
        while True:
            began = trio.current_time()
            try:
                async with dial_url(self.url, MAX_MESSAGE_BYTES) as link, background() as nursery:
                    if not self.connections:
                        await self._read_limits()
                    nursery.start_soon(self._write, link)
                    while True:
                        self._take(await link.receive())
            except PeerError as error:
                self._note(str(error))
            finally:
                self.connected = False
            if trio.current_time() - began > MAX_RETRY_S:
                pause_s = FIRST_RETRY_S
            await trio.sleep(random.uniform(pause_s / 2, pause_s))
            pause_s = min(2 * pause_s, MAX_RETRY_S)

    async def _read_limits(self) -> None:
        """NIP-11. A relay that publishes none teaches them by refusing."""
        with trio.move_on_after(_DOCUMENT_S):
            limits = await trio.to_thread.run_sync(_limitation, self.url, abandon_on_cancel=True)
            stated = (limits.max_content_length, (limits.max_message_length or 0) - _ENVELOPE_BYTES)
            chars = min(each for each in (*stated, self.content_chars) if each and each > 0)
            self.content_chars = max(chars, _MIN_CONTENT_CHARS)

    async def _write(self, link: Link) -> None:
        self._orders.clear()
        for name in self._filters:
            self.subscribe(name)
        # Replies to what is published would be missed without a subscription, so that comes first.
        give_up_waiting = trio.current_time() + _SUBSCRIBING_S
        while True:
            self._stirred = trio.Event()
            while self._orders:
                await link.send(msgspec.json.encode(self._orders.popleft()))
            now = trio.current_time()
            if not self.connected and (not self._unanswered or now >= give_up_waiting):
                self.connected, self.trouble = True, None
                self.connections += 1
                self._on_change()
            if self.connected and self._events and now >= self._next_send:
                await self._send_event(link, now)
                continue
            wake = self._next_send if self._events else float("inf")
            with trio.move_on_at(wake if self.connected else give_up_waiting):
                await self._stirred.wait()

    async def _send_event(self, link: Link, now: float) -> None:
        event = self._events.popleft()
        self._unconfirmed[event.id] = event
        if len(self._unconfirmed) > MAX_QUEUED_EVENTS:
            del self._unconfirmed[next(iter(self._unconfirmed))]
        self._next_send = now + self._gap_s
        await link.send(msgspec.json.encode(["EVENT", event]))
        self._on_change()

    def _take(self, frame: bytes) -> None:
        with suppress(msgspec.MsgspecError, RecursionError, UnicodeError):
            match msgspec.json.decode(frame):
                case ["EVENT", str(name), dict(event)]:
                    self._on_event(name, msgspec.convert(event, Event))
                case ["EOSE", str(name), *_]:
                    self._unanswered.discard(name)
                    self._stirred.set()
                case ["OK", str(event_id), bool(accepted), *rest]:
                    self._confirm(event_id, accepted, str(rest[0]) if rest else "")
                case ["AUTH", str(challenge)]:
                    tags = [["relay", self.url], ["challenge", challenge]]
                    proof = self._signer.sign(_AUTH, "", tags)
                    self._auth_id = proof.id
                    self._order("AUTH", proof)
                case ["CLOSED", str(name), str(why)] if name in self._filters:
                    # After `auth-required` the proof brings it back; anything else needs a redial.
                    if not why.startswith("auth-required"):
                        raise PeerError(f"it closed a subscription: {printable(why)}")
                case ["NOTICE", str(why)] if "rate-limited" in why:
                    self._slow_down()

    def _confirm(self, event_id: str, accepted: bool, why: str) -> None:
        event = self._unconfirmed.pop(event_id, None)
        if event_id == self._auth_id and accepted:
            for name in self._filters:
                self.subscribe(name)
        elif accepted or why.startswith("duplicate"):
            self._gap_s *= 0.95
        elif why.startswith(("rate-limited", "auth-required")) and event:
            self._slow_down()
            if len(self._events) < MAX_QUEUED_EVENTS:
                self._events.appendleft(event)
            self._stirred.set()
        elif event and any(word in why for word in ("large", "long", "size", "big")):
            smaller = min(self.content_chars, len(event.content) // 2)
            self.content_chars = max(smaller, _MIN_CONTENT_CHARS)
        else:
            self._note(f"it refused an event: {printable(why)}")

    def _slow_down(self) -> None:
        self._gap_s = min(max(1.5 * self._gap_s, 0.02), MAX_GAP_S)
        self._next_send = trio.current_time() + self._gap_s

    def _order(self, *message: object) -> None:
        if len(self._orders) < MAX_QUEUED_EVENTS:
            self._orders.append(list(message))
        self._stirred.set()

    def _note(self, trouble: str) -> None:
        if trouble != self.trouble:
            log.info("relay %s: %s", self.url, trouble)
        self.trouble = trouble


class _Limitation(msgspec.Struct):
    max_message_length: int | None = None
    max_content_length: int | None = None


class _Document(msgspec.Struct):
    limitation: _Limitation | None = None


def _limitation(url: str) -> _Limitation:
    request = urllib.request.Request("http" + url[2:], headers={"Accept": "application/nostr+json"})
    with (
        suppress(OSError, http.client.HTTPException, msgspec.DecodeError),
        urllib.request.urlopen(request, timeout=_DOCUMENT_S) as response,
    ):
        document = msgspec.json.decode(response.read(MAX_MESSAGE_BYTES), type=_Document)
        return document.limitation or _Limitation()
    return _Limitation()
