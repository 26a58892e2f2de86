"""`swarm_query` through a real relay, with scripted providers."""

import json

import pytest
import trio

from frlm import publishing
from frlm.home import Home
from frlm_protocol.errors import UsageError
from frlm_traces.catalog import Catalog
from frlm_traces.receipts import each_line
from frlm_traces.spans import Spans
from frlm_traces.store import Store
from frlm_worker.market import customer
from tests.support.crowd import about, open_crowd, somebody
from tests.support.model_server import model_server
from tests.support.relays import SdkRelay

TRYING = """
def trying(ask, *args, **options):
    try:
        return ask(*args, **options)
    except SubQueryError as error:
        return f"failed: {error}"
"""
ANN, BOB, EVE, MAL = (somebody() for _ in range(4))


@pytest.fixture(scope="module")
def relay():
    with SdkRelay() as relay:
        yield relay


@pytest.fixture
def model():
    with model_server(lambda request: "at home") as server:
        yield server.spec()


def result(who, job, text, *tags):
    return who.sign(6050, text, [*about(job), *tags])


def strangers(job):
    match job.tag("i").split()[0]:
        case "free":
            yield MAL.sign(7000, "a sample", [["status", "partial"], *about(job)])
            yield result(MAL, job, "for another", ["request", json.dumps({"id": "0" * 64})])
            yield result(EVE, job, "gratis", ["amount", "21"])
        case "typed":
            yield result(MAL, job, "not JSON")
            yield result(EVE, job, '{"n": 7}')
        case "dear":
            yield MAL.sign(
                7000, "", [["status", "payment-required"], ["amount", "9000"], *about(job)]
            )


async def test_strangers_answer_only_what_the_program_sends_them(local, relay, model, monkeypatch):
    monkeypatch.setattr(customer, "GRACE_S", 1.0)
    source = f"""{TRYING}
FINAL([
    llm_query("private"),
    trying(llm_query, "private", model="swarm:nip90"),
    swarm_query("free", "fragment", bid_msats=50),
    swarm_query("typed", schema={{"type": "object", "required": ["n"]}}),
    trying(swarm_query, "dear"),
    trying(swarm_query, "vote", verify="2/3"),
    trying(swarm_query, "x" * 70_000),
])"""
    heard = []
    async with open_crowd(relay.url, strangers) as crowd:
        run = await local.run(
            source, model=model, audit=0, swarm=True, relay=relay.url, on_event=heard.append
        )
        await crowd.until(lambda: len(crowd.of(5)) == 3)
        assert (await local.replay(run.run)).answer == run.answer
    private, by_name, free, typed, dear, vote, large = run.answer
    assert (private, free, typed) == ("at home", "gratis", {"n": 7})
    assert "only swarm_query" in by_name
    assert "9,000 msats" in dear
    assert "no wallet" in dear
    assert "this run has 1" in vote
    assert "the relays take" in large
    assert any("21 msats" in getattr(event, "text", "") for event in heard)
    jobs = crowd.of(5050)
    assert [job.tag("i").split()[0] for job in jobs] == ["free", "typed", "dear"]
    assert ["i", "free\n\nfragment", "text"] in jobs[0].tags
    assert jobs[0].tag("bid") == "50"
    assert [event.tag("e") for event in crowd.of(5)] == [job.id for job in jobs]
    assert any("public" in each.server and relay.url in each.server for each in run.seen_by)
    with Store(local.home) as store:
        spans = Spans(store).named(Catalog(store).find(run.run).number, "SubQuery.Execute")
        kept = {s.attributes.get("frlm.nostr.event"): s.attributes for s in spans}
    taken = next(event for event in crowd.of(6050) if event.content == "gratis")
    assert kept[taken.id]["frlm.nostr.provider"] == EVE.public
    assert kept[taken.id]["frlm.operator"] == "swarm:strangers"


async def test_listed_keys_vote_and_consent_lasts_for_one_call(local, relay, model, monkeypatch):
    def script(job):
        yield result(MAL, job, "no")
        yield from (result(who, job, "yes") for who in (ANN, BOB) if job.tag("p") == who.public)

    source = f"{TRYING}\nFINAL(trying(swarm_query, query, labels=['yes', 'no'], verify='2/3'))"
    given = {"swarm": True, "relay": [relay.url], "swarm_provider": [ANN.public, BOB.public]}
    monkeypatch.setenv("FRLM_SWARM", "1")
    async with open_crowd(relay.url, script) as crowd, local.connect() as client:
        first = await client.run(local.program(source), query="so?", model=model)
        assert "--swarm" in first.answer
        assert not crowd.events
        assert (await client.resume(first.run, **given)).answer == "yes"
        assert {job.tag("p") for job in crowd.of(5050)} == {ANN.public, BOB.public}
        again = await client.run(local.program(source), query="so?", model=model)
        assert "--swarm" in again.answer


async def test_a_timeout_and_a_cancelled_run_withdraw_their_requests(local, relay, model):
    source = f"{TRYING}\ntrying(swarm_query, 'first')\nswarm_query('second')"
    async with open_crowd(relay.url) as crowd:
        async with trio.open_nursery() as nursery:
            given = {"model": model, "swarm": True, "relay": relay.url, "query_timeout": 1}
            nursery.start_soon(lambda: local.run(source, **given))
            await crowd.until(lambda: len(crowd.of(5050)) == 2)
            nursery.cancel_scope.cancel()
        await crowd.until(lambda: all(crowd.of(5, job) for job in crowd.of(5050)))


async def test_published_records_hold_no_text(local, relay):
    with model_server(lambda request: "secret") as one, model_server(lambda _: "same") as two:
        source = "FINAL(llm_query('secret', verify={'check': lambda answer: True}))"
        run = await local.run(source, model=one.spec(), root=two.spec(), price="job=0.01")
    assert run.answer == "secret"
    key = Home(local.home).key()
    with Store(local.home) as store:
        number = Catalog(store).find(run.run).number
        lines = list(each_line(store, key.public, number, print))
        attested = publishing.attestations(Spans(store), run.run, number)
        records = publishing.records(run.run, lines, attested)
    async with open_crowd(relay.url) as crowd:
        await publishing.publish(key, [relay.url], records)
        await crowd.until(lambda: len(crowd.events) == 2)
    receipts, attestation = (json.loads(event.content) for event in crowd.events)
    assert sum(each["cost_nanos"] for each in receipts["receipts"]) == run.usage.cost * 10**9 > 0
    assert attestation["attestation"]["status"] == "passed"
    assert not {"request", "check"} & set(attestation["attestation"])
    assert {event.pubkey for event in crowd.events} == {key.public}
    assert not any(word in repr(crowd.events) for word in ("secret", "reason", "scripted"))


async def test_consent_is_checked_before_the_run(local):
    url = "ws://127.0.0.1:9"
    async with local.connect() as client:
        for given, message in [
            ({"swarm": True}, "needs --relay"),
            ({"relay": url}, "with --swarm"),
            ({"swarm": "no", "relay": url}, "True or False"),
            ({"swarm": True, "relay": url, "swarm_provider": "ann"}, "takes a public key"),
        ]:
            with pytest.raises(UsageError, match=message):
                await client.run(local.program("FINAL(1)"), **given)


async def test_an_estimate_says_that_it_cannot_ask_the_swarm(local, relay, model):
    program = local.program("FINAL(swarm_query('free'))")
    async with local.connect() as client:
        with pytest.raises(UsageError, match="an estimate publishes nothing"):
            await client.estimate("", program=program, model=model, swarm=True, relay=relay.url)
