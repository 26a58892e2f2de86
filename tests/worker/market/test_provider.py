"""A provider on a real relay, and its gate."""

import json
from contextlib import asynccontextmanager

import pytest
import trio
from msgspec.structs import replace

from frlm.home import Home
from frlm.nodes.provider import Listing, open_provider
from frlm_protocol.calls import Failure, Kind, ModelInfo, Reply, Request
from frlm_protocol.nostr import nip90
from frlm_protocol.tasks import background
from frlm_worker.market.gate import Audience, open_gate
from frlm_worker.market.provider import MAX_REPLY_TOKENS
from frlm_worker.pacing.model import Model
from tests.support.crowd import open_crowd, somebody
from tests.support.relays import SdkRelay

ANN = somebody()


class Shouter:
    info = ModelInfo("shouter", "shouter", slots=4)

    def __init__(self):
        self.requests, self.stopped = [], 0

    async def complete(self, request):
        self.requests.append(request)
        if request.prompt == "hang":
            try:
                await trio.sleep_forever()
            finally:
                self.stopped += 1
        if request.prompt == "break":
            return Failure(Kind.ACCOUNT, "the key sk-123 is wrong")
        return Reply(request.prompt.upper())


@pytest.fixture(scope="module")
def relay():
    with SdkRelay() as relay:
        yield relay


@asynccontextmanager
async def providing(folder, url, backend):
    listing = Listing.parse((url,), (ANN.public,), False, None)
    async with (
        open_provider(Home(folder), listing, None, [Model(backend)]) as provider,
        background() as nursery,
    ):
        nursery.start_soon(provider.serve, "test")
        yield provider


async def test_a_provider_serves_what_it_should_and_once(tmp_path, relay):
    backend = Shouter()
    async with open_crowd(relay.url) as crowd:

        async def ask(text, *tags, kind="prompt", who=ANN):
            return await crowd.send(who.sign(5050, "", [["i", text, kind], *tags]))

        async def error(job):
            def said():
                return dict(map(nip90.status_of, crowd.of(7000, job))).get("error")

            return await crowd.until(said)

        async with providing(tmp_path, relay.url, backend) as provider:
            key = (await crowd.until(lambda: crowd.of(31990)))[0].pubkey
            await ask("unlisted", who=somebody())
            await ask("for another", ["p", somebody().public])
            await ask("another model", ["param", "model", "other"])
            job = await ask(
                "hello", ["param", "max_tokens", "999999"], ["param", "temperature", "1"]
            )
            await crowd.until(lambda: len(crowd.of(7000, job)) == 2)
            (result,) = crowd.of(6050, job)
            assert (result.content, result.tag("i"), result.tag("p")) == (
                "HELLO",
                "hello",
                ANN.public,
            )
            assert json.loads(result.tag("request"))["id"] == job.id
            assert [e.tag("status") for e in crowd.of(7000, job)] == ["processing", "success"]
            assert backend.requests == [
                Request("hello", max_tokens=MAX_REPLY_TOKENS, temperature=1)
            ]

            assert "none is fetched" in await error(await ask(relay.url, kind="url"))
            assert "temperature" in await error(await ask("hot", ["param", "temperature", "nan"]))
            assert "the limit 8192" in await error(await ask("x" * 40_000))
            assert await error(await ask("break")) == "the model gave no answer: account"
            for garbled in (
                "plain",
                "AAAAAAAAAAAAAAAAAAAAAA==?iv=AAAA",
                ANN.encrypt_nip04(key, "{"),
            ):
                assert await error(
                    await crowd.send(ANN.sign(5050, garbled, [["p", key], ["encrypted"]]))
                )

            secret = ANN.encrypt_nip04(key, json.dumps([["i", "quiet", "text"]]))
            job = await crowd.send(ANN.sign(5050, secret, [["p", key], ["encrypted"]]))
            (result,) = await crowd.until(lambda: crowd.of(6050, job))
            assert ANN.decrypt_nip04(key, result.content) == "QUIET"
            assert "quiet" not in repr(crowd.events).lower()

            job = await ask("hang")
            await crowd.until(lambda: backend.requests[-1].prompt == "hang")
            await crowd.send(nip90.cancellation(ANN, job))
            await crowd.until(lambda: backend.stopped)

            provider.pause("on battery power")
            assert "no jobs just now" in await error(await ask("later", ["p", key]))

        backend = Shouter()
        async with providing(tmp_path, relay.url, backend):
            job = await ask("after the restart")
            await crowd.until(lambda: crowd.of(6050, job))
        assert [request.prompt for request in backend.requests] == ["after the restart"]


def test_the_gate_bounds_each_key_and_all_keys_across_a_restart(tmp_path):
    def job(who, time_s):
        return replace(nip90.job_request(who, Request("same"), [], None), created_at=time_s)

    audience, greedy = Audience(frozenset([ANN.public]), rate=8), somebody()
    with open_gate(audience, tmp_path / "db") as gate:
        assert [gate.admits(job(ANN, at), 1000) for at in (900, 1100, 1000)] == [False, False, True]
        assert sum(gate.admits(job(greedy, 1000), 1000) for _ in range(5)) == 2
        assert sum(gate.admits(job(somebody(), 1000), 1000) for _ in range(20)) == 6
        assert gate.admits(listed := job(ANN, 1000), 1000)
    with open_gate(audience, tmp_path / "db") as gate:
        assert not gate.admits(listed, 1001)
        assert not gate.admits(job(somebody(), 1001), 1001)
        assert gate.admits(job(greedy, 1061), 1061)
