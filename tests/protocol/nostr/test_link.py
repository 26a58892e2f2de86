"""The relay link: its faults on a virtual clock with scripted relays, then on real ones."""

import json
import random
import threading
import time
from contextlib import asynccontextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
import trio

from frlm_conductor.scheduling.deadlines import LEASE_S
from frlm_protocol.errors import LinkClosed
from frlm_protocol.identity import NodeKey
from frlm_protocol.links.link import MAX_FRAME_BYTES
from frlm_protocol.links.memory import memory_links
from frlm_protocol.nostr import events, relay
from frlm_protocol.nostr.link import KIND, CallForWorkers, called
from frlm_protocol.nostr.pool import open_pool
from frlm_protocol.tasks import background
from tests.support.links import multiplexer
from tests.support.relays import PythonRelay, SdkRelay, shared_relay

CONDUCTOR = NodeKey.generate()
NOISE = random.Random(0).randbytes(40_000)


class ScriptedRelay:
    """Sends each event to every subscription, unless `refusal` gives a reply in its place."""

    def __init__(self, url):
        self.url, self.up, self.passed = url, True, []
        self.refusal = lambda event: None
        self._subscriptions = {}

    @asynccontextmanager
    async def dial(self):
        if not self.up:
            raise LinkClosed("Connection refused")
        near, far = memory_links()
        async with background() as nursery:
            nursery.start_soon(self._attend, far)
            yield near

    async def stop(self):
        self.up = False
        for link in list(self._subscriptions):
            await link.aclose()

    async def deliver(self, event):
        for link, names in list(self._subscriptions.items()):
            for name in list(names):
                with suppress(LinkClosed):
                    await link.send(json.dumps(["EVENT", name, event]).encode())

    async def _attend(self, link):
        names = self._subscriptions[link] = set()
        try:
            with suppress(LinkClosed):
                while True:
                    if reply := await self._answer(json.loads(await link.receive()), names):
                        await link.send(json.dumps(reply).encode())
        finally:
            del self._subscriptions[link]

    async def _answer(self, message, names):
        match message:
            case ["REQ", name, _]:
                names.add(name)
                return ["EOSE", name]
            case ["EVENT", event]:
                assert names, "it published before it subscribed"
                if refusal := self.refusal(event):
                    return refusal
                self.passed.append(event)
                await self.deliver(event)
                return ["OK", event["id"], True, ""]
        return None


@pytest.fixture
def scripted(monkeypatch):
    relays = {url: ScriptedRelay(url) for url in ("ws://127.0.0.1:1", "ws://127.0.0.1:2")}
    monkeypatch.setattr(relay, "dial_url", lambda url, _: relays[url].dial())
    monkeypatch.setattr(relay.Relay, "_read_limits", AsyncMock())
    return list(relays.values())


@asynccontextmanager
async def echoing(*relays):
    """A conductor's end, which sends each frame back. Yields the list of them."""
    heard = []

    async def echo(link):
        link.max_frame_bytes = MAX_FRAME_BYTES
        while True:
            heard.append(await link.receive())
            await link.send(heard[-1])

    async with multiplexer([each.url for each in relays], CONDUCTOR, echo):
        yield heard


@asynccontextmanager
async def dialled(*relays):
    async with (
        multiplexer([each.url for each in relays], NodeKey.generate()) as links,
        links.dial(CONDUCTOR.public) as link,
    ):
        yield link


async def echoes(link, frame):
    await link.send(frame)
    return await link.receive() == frame


def allow_every(gap_s):
    last = {}

    def refusal(event):
        if trio.current_time() < last.get(event["pubkey"], -gap_s) + gap_s:
            return ["OK", event["id"], False, "rate-limited: slow down"]
        last[event["pubkey"]] = trio.current_time()
        return None

    return refusal


class Strfry(ScriptedRelay):
    """It asks for NIP-42 in its own words, and keeps ephemeral events."""

    dials = resent = 0

    async def _attend(self, link):
        self.dials += 1
        await link.send(b'["AUTH", "a challenge"]')
        await super()._attend(link)

    async def _answer(self, message, names):
        match message:
            case ["AUTH", proof]:
                names.add("proved")
                return ["OK", proof["id"], True, ""]
            case ["REQ", name, _] if "proved" not in names:
                return ["CLOSED", name, "ERROR: auth-required: you must auth"]
            case ["REQ", _, wanted]:
                self.resent += len(self.passed[: wanted.get("limit")])
        return await super()._answer(message, names)


async def test_strfry_is_dialled_once_and_asked_for_no_old_frames(autojump_clock, monkeypatch):
    strfry = Strfry("ws://127.0.0.1:1")
    monkeypatch.setattr(relay, "dial_url", lambda *_: strfry.dial())
    monkeypatch.setattr(relay.Relay, "_read_limits", AsyncMock())
    strfry.passed.append("an old frame")
    with trio.fail_after(60):
        async with echoing(strfry), dialled(strfry) as link:
            assert await echoes(link, b"known")
    assert (strfry.dials, strfry.resent) == (2, 0)


async def test_small_frames_share_an_event(autojump_clock, scripted):
    async with echoing(scripted[0]), dialled(scripted[0]) as link:
        for number in range(100):
            await link.send(b"%d" % number)
        assert [int(await link.receive()) for _ in range(100)] == list(range(100))
    assert len(scripted[0].passed) < 15


@pytest.mark.parametrize("lost", [0, 1])
async def test_two_relays_deliver_once_and_either_will_do(autojump_clock, scripted, lost):
    async with echoing(*scripted) as heard, dialled(*scripted) as link:
        assert await echoes(link, b"both")
        await scripted[lost].stop()
        began = trio.current_time()
        assert await echoes(link, b"one")
        assert trio.current_time() - began < 1
    assert heard == [b"both", b"one"]


async def test_a_slow_relay_builds_no_backlog_while_a_quick_one_serves(autojump_clock, scripted):
    quick, slow = scripted
    slow.refusal = allow_every(1)
    async with echoing(*scripted), dialled(*scripted) as link:
        for _ in range(60):
            assert await echoes(link, b"quick")
        await quick.stop()
        began = trio.current_time()
        assert await echoes(link, b"slow")
        assert trio.current_time() - began < 20  # the backlog would take a minute


async def test_a_link_outlives_a_restart_of_its_only_relay(autojump_clock, scripted):
    async with echoing(scripted[0]) as heard, dialled(scripted[0]) as link:
        assert await echoes(link, b"before")
        await scripted[0].stop()
        await link.send(b"during")
        await trio.sleep(20)
        scripted[0].up = True
        assert await link.receive() == b"during"
    assert heard == [b"before", b"during"]


async def test_a_relay_that_stays_away_ends_the_link_by_name(autojump_clock, scripted):
    async with echoing(scripted[0]), dialled(scripted[0]) as link:
        assert await echoes(link, b"before")
        await scripted[0].stop()
        with pytest.raises(LinkClosed, match=r"127.0.0.1:1: Connection refused in 45 s"):
            await link.receive()


@pytest.mark.parametrize("replayed", [False, True])
async def test_a_restarted_conductor_ends_the_link_at_once(autojump_clock, scripted, replayed):
    async with dialled(scripted[0]) as link:
        async with echoing(scripted[0]):
            assert await echoes(link, b"before")
        async with echoing(scripted[0]):
            if replayed:  # which opens a link with the same id, and none of its history
                await scripted[0].deliver(scripted[0].passed[0])
            await link.send(b"after")
            with trio.fail_after(6), pytest.raises(LinkClosed, match="restarted"):
                await link.receive()


@pytest.mark.parametrize(
    "reply",
    [
        lambda event: ["OK", event["id"], False, "invalid: event too large: 54000"],
        lambda event: ["OK", "", False, "invalid: 280 characters should be enough for anybody"],
        lambda event: ["NOTICE", "message too big"],
    ],
)
async def test_a_size_limit_is_learned_from_refusals(autojump_clock, scripted, reply):
    scripted[0].refusal = lambda event: len(event["content"]) > 4096 and reply(event)
    async with echoing(scripted[0]), dialled(scripted[0]) as link:
        assert await echoes(link, NOISE[:20_000])


async def test_under_a_rate_limit_heartbeats_keep_their_lease(autojump_clock, scripted):
    scripted[0].refusal = allow_every(1)
    async with echoing(scripted[0]), dialled(scripted[0]) as link, background() as nursery:

        async def beat():
            while True:
                await link.send(b"%f" % trio.current_time())
                await trio.sleep(1)

        nursery.start_soon(beat)
        for _ in range(60):
            with trio.fail_after(LEASE_S):
                sent = float(await link.receive())
            assert trio.current_time() - sent < 2 * LEASE_S


async def test_a_close_waits_while_a_slow_relay_makes_progress(
    autojump_clock, scripted, monkeypatch
):
    monkeypatch.setattr(relay, "_USUAL_EVENT_BYTES", 4096)
    scripted[0].refusal = allow_every(1)
    async with echoing(scripted[0]) as heard, dialled(scripted[0]) as link:
        await link.send(NOISE[:20_000])
    assert len(heard) == 1


async def test_forged_altered_and_replayed_events_change_nothing(autojump_clock, scripted):
    only, stranger = scripted[0], events.Signer(b"s" * 32)
    async with echoing(only) as heard, dialled(only) as link:
        assert await echoes(link, b"first")
        held = []
        only.refusal = lambda event: held.append(event) or ["OK", event["id"], True, ""]
        await link.send(b"second")
        await trio.sleep(0.1)
        for event in [*only.passed, *held]:
            copied = stranger.sign(KIND, event["content"], event["tags"])
            as_copied = {name: getattr(copied, name) for name in event}
            for forged in (
                event | {"content": event["content"][::-1]},
                event | {"sig": copied.sig},
                event | {"tags": 7},
                as_copied,
                as_copied | {"pubkey": event["pubkey"]},
            ):
                await only.deliver(forged)
        await trio.sleep(0.1)
        assert heard == [b"first"]
        only.refusal = lambda event: None
        for event in [*held, *only.passed, *held]:
            await only.deliver(event)
        await trio.sleep(0.1)  # too short for a resend: the forgeries did not shut it out
        assert heard == [b"first", b"second"]
        assert await link.receive() == b"second"
        assert await echoes(link, b"third")


@pytest.mark.parametrize(
    ("caller", "models", "wakes"),
    [
        (CONDUCTOR, [], True),
        (CONDUCTOR, ["big", "small"], True),
        (CONDUCTOR, ["big"], False),
        (NodeKey.generate(), [], False),
    ],
)
async def test_only_the_conductors_call_for_its_model_wakes_a_node(
    autojump_clock, scripted, caller, models, wakes
):
    urls, swarm = [scripted[0].url], NodeKey.generate()
    async with (
        multiplexer(urls, caller) as links,
        open_pool(urls, b"w" * 32) as pool,
        background() as nursery,
    ):

        async def call():
            await trio.sleep(1)
            links.broadcast(swarm.public, CallForWorkers(models))

        nursery.start_soon(call)
        with trio.move_on_after(5) as waiting:
            await called(pool, swarm.secret, CONDUCTOR.public, ["small"])
    assert waiting.cancelled_caught != wakes


@pytest.mark.parametrize(
    ("document", "chars"),
    [
        ({"limitation": {"max_content_length": 8000, "max_message_length": 16_384}}, 8000),
        ({"limitation": {"max_message_length": 16_384}}, 15_872),
        ({"limitation": {"max_content_length": 1}}, 1024),
        ({"limitation": "none"}, 65_024),
    ],
)
async def test_stated_limits_are_read(document, chars):
    class Stating(BaseHTTPRequestHandler):
        def do_GET(self):
            assert self.headers["Accept"] == "application/nostr+json"
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(document).encode())

    with HTTPServer(("127.0.0.1", 0), Stating) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        asked = relay.Relay(f"ws://127.0.0.1:{server.server_port}", None, {}, None, None)
        await asked._read_limits()
    assert asked.content_chars == chars


@pytest.mark.parametrize("off_s", [-20, 20])
async def test_a_peers_clock_may_be_off(monkeypatch, off_s):
    sign = events.Signer.sign

    def sign_by_own_clock(signer, *fields):
        error_s = off_s if signer.public == CONDUCTOR.public else 0
        monkeypatch.setattr(events, "time", SimpleNamespace(time=lambda: time.time() + error_s))
        return sign(signer, *fields)

    monkeypatch.setattr(events.Signer, "sign", sign_by_own_clock)
    async with echoing(shared_relay()), dialled(shared_relay()) as link:
        assert await echoes(link, b"late")


@pytest.mark.slow
@pytest.mark.parametrize("auth", ["READ", "WRITE", "BOTH"])
async def test_a_relay_may_demand_authentication(auth):
    with SdkRelay(auth=auth) as real:
        async with echoing(real), dialled(real) as link:
            assert await echoes(link, b"known")


@pytest.mark.slow
@pytest.mark.skipif(not PythonRelay.program, reason="nostr-relay is not installed")
async def test_a_second_real_relay_teaches_its_size_limit(tmp_path):
    with PythonRelay(tmp_path) as real:
        async with echoing(real), dialled(real) as link:
            assert await echoes(link, b"small")
            assert await echoes(link, NOISE[:8000])
