"""One relay, kept connected: subscriptions first, then events at the pace that it allows."""

import bisect
import http.client
import itertools
import logging
import math
import random
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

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
MAX_GAP_S = 3.0  # under a lease, so that a worker which is slowed down is still heard
REFUSED_FOR_NOW = ("rate-limited", "auth-required")  # an event that is refused so is sent again
_MIN_GAP_S = 0.02
_AUTH = 22242
_USUAL_EVENT_BYTES = 65_536
_ENVELOPE_BYTES = 512
_MIN_CONTENT_CHARS = 1024
_READY_BELOW = 4
_SUBSCRIBING_S = 3.0
_DOCUMENT_S = 3.0
# NIP-01 gives no prefix to this refusal, so each relay has its own words for it.
_TOO_LARGE = re.compile(r"too (large|long|big)|\b(size|characters)\b", re.IGNORECASE)

Filter = dict[str, Any]


def check_urls(urls: Sequence[str]) -> None:
    if len(urls) > MAX_RELAYS:
        raise UsageError(f"at most {MAX_RELAYS} relays can be used at once, not {len(urls)}")
    for url in urls:
        try:
            parse_uri(url)
        except (InvalidURI, ValueError):
            raise UsageError(f"a relay's URL starts with wss:// or ws://, unlike {url!r}") from None


def _reason(message: str) -> str:
    """strfry puts a word of its own before NIP-01's prefix."""
    return message.removeprefix("ERROR: ")


class _Outgoing(NamedTuple):
    place: int  # one that is refused for now goes back to its place in line
    event: Event
    sent: float = math.inf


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
        self.awaited: dict[str, Callable[[bool, str], None]] = {}  # by event id, told of its OK
        self._signer = signer
        self._filters = filters
        self._on_event = on_event
        self._on_change = on_change
        self._places = itertools.count()
        self._events: deque[_Outgoing] = deque(maxlen=MAX_QUEUED_EVENTS)
        self._orders: deque[list[object]] = deque()
        self._unconfirmed: dict[str, _Outgoing] = {}
        self._unanswered: set[str] = set()  # subscriptions with no EOSE yet
        self._auth_id: str | None = None
        self._gap_s = 0.0
        self._next_send = self._slowed = -math.inf
        self._stirred = trio.Event()

    @property
    def ready(self) -> bool:
        """Under a rate limit nothing waits in line, so each event carries all that is new."""
        room = 1 if self._gap_s else _READY_BELOW
        rested = trio.current_time() >= self._next_send
        return self.connected and rested and len(self._events) < room

    def publish(self, event: Event) -> None:
        self._events.append(_Outgoing(next(self._places), event))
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
                    self._orders.clear()
                    self._unconfirmed.clear()
                    self._subscribe_all()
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

    def _subscribe_all(self) -> None:
        for name in self._filters:
            self.subscribe(name)

    async def _write(self, link: Link) -> None:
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
            wake = self._next_send if now < self._next_send else math.inf
            with trio.move_on_at(wake if self.connected else give_up_waiting):
                await self._stirred.wait()

    async def _send_event(self, link: Link, now: float) -> None:
        place, event, _ = self._events.popleft()
        self._unconfirmed[event.id] = _Outgoing(place, event, now)
        if len(self._unconfirmed) > MAX_QUEUED_EVENTS:
            del self._unconfirmed[next(iter(self._unconfirmed))]
        self._next_send = now + self._gap_s
        await link.send(msgspec.json.encode(["EVENT", event]))

    def _take(self, frame: bytes) -> None:
        with suppress(msgspec.MsgspecError, RecursionError, UnicodeError):
            match msgspec.json.decode(frame):
                case ["EVENT", str(name), dict(event)]:
                    self._on_event(name, msgspec.convert(event, Event))
                case ["EOSE", str(name), *_]:
                    self._unanswered.discard(name)
                    self._stirred.set()
                case ["OK", str(event_id), bool(accepted), *rest]:
                    self._confirm(event_id, accepted, _reason(str(rest[0])) if rest else "")
                case ["AUTH", str(challenge)]:
                    tags = [["relay", self.url], ["challenge", challenge]]
                    proof = self._signer.sign(_AUTH, "", tags)
                    self._auth_id = proof.id
                    self._order("AUTH", proof)
                case ["CLOSED", str(name), str(why)] if name in self._filters:
                    # After `auth-required` the proof brings it back; anything else needs a redial.
                    if not _reason(why).startswith("auth-required"):
                        raise PeerError(f"it closed a subscription: {printable(why)}")
                case ["NOTICE", str(why)] if "rate-limited" in why:
                    self._slow_down()
                case ["NOTICE", str(why)] if _TOO_LARGE.search(why):
                    self._shrink(None)

    def _confirm(self, event_id: str, accepted: bool, why: str) -> None:
        outgoing = self._unconfirmed.pop(event_id, None)
        if event_id in self.awaited:
            self.awaited[event_id](accepted, why)
            if not accepted and not why.startswith(REFUSED_FOR_NOW):
                return  # its sender deals with that
        if event_id == self._auth_id:
            if not accepted:
                raise PeerError(f"it refused this key: {printable(why)}")
            self._subscribe_all()
        elif accepted or why.startswith("duplicate"):
            self._gap_s = 0.95 * self._gap_s if self._gap_s >= _MIN_GAP_S else 0.0
        elif why.startswith(REFUSED_FOR_NOW):
            # A burst that was already on its way counts once.
            if not outgoing or outgoing.sent > self._slowed:
                self._slow_down()
            if outgoing and len(self._events) < MAX_QUEUED_EVENTS:
                bisect.insort(self._events, outgoing)
            self._stirred.set()
        else:
            if _TOO_LARGE.search(why):
                self._shrink(outgoing)
            self._note(f"it refused an event: {printable(why)}")

    def _shrink(self, refused: _Outgoing | None) -> None:
        """Learns a lower limit and redials, as each long event on its way would be refused too."""
        suspects = [refused] if refused else list(self._unconfirmed.values())
        chars = max((len(each.event.content) for each in suspects), default=0)
        if chars > _MIN_CONTENT_CHARS:
            self.content_chars = max(min(self.content_chars, chars // 4), _MIN_CONTENT_CHARS)
            fitting = [each for each in self._events if len(each.event.content) < chars]
            self._events = deque(fitting, maxlen=MAX_QUEUED_EVENTS)
            raise PeerError(f"it refused {chars:,} characters; trying {self.content_chars:,}")

    def _slow_down(self) -> None:
        self._gap_s = min(max(1.5 * self._gap_s, _MIN_GAP_S), MAX_GAP_S)
        self._slowed = trio.current_time()
        self._next_send = self._slowed + self._gap_s
        self._stirred.set()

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
    """Asks the relay itself and nobody else: http.client follows no redirect."""
    uri = parse_uri(url)
    connect = http.client.HTTPSConnection if uri.secure else http.client.HTTPConnection
    with (
        suppress(
            OSError, http.client.HTTPException, msgspec.DecodeError, RecursionError, UnicodeError
        ),
        closing(connect(uri.host, uri.port, timeout=_DOCUMENT_S)) as connection,
    ):
        connection.request("GET", uri.resource_name, headers={"Accept": "application/nostr+json"})
        with connection.getresponse() as response:
            document = msgspec.json.decode(response.read(MAX_MESSAGE_BYTES), type=_Document)
        return document.limitation or _Limitation()
    return _Limitation()
