"""Tokens, `/healthz` and `/metrics`, over a real socket."""

import json

import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

from frlm.http import health
from frlm.http.server import bind
from frlm_conductor.nodes.tokens import create_scrapers_token, create_token, find_token
from frlm_protocol.errors import UsageError
from tests.support.league import batch


async def scrape(front, token):
    status, text = await front.get("/metrics", token)
    assert status == 200
    assert "secret" not in text
    return {
        " ".join([sample.name, *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def test_all_but_healthz_needs_a_token_that_is_not_revoked(front):
    token = create_token(front.store)
    assert (await front.get("/healthz"))[0] == 200
    for path, given in [("/metrics",) * 2, ("/metrics", None), ("/metrics", "é"), ("/v1", None)]:
        assert (await front.get(path, given))[0] == 401
    assert (await front.get("/metrics", token))[0] == 200
    for path in ("/nothing", "/v1/runs/"):
        assert (await front.get(path, token))[0] == 404
    assert token not in str(front.store.query("SELECT * FROM tokens"))
    await front.client.revoke(find_token(front.store, token))
    status, text = await front.get("/metrics", token)
    assert (status, "revoked" in text) == (401, True)


async def test_metrics_follow_a_run(front, held):
    token = create_scrapers_token(front.store)
    await front.worker('secret "name"', held, trusted=True, model="secret-model")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: front.run(batch(10, "secret"), price="job=0.01"))
        with trio.fail_after(60):
            while (during := await scrape(front, token))["frlm_queue_depth worker"] != 8:
                await trio.sleep(0.02)
        now = await front.client.status()
        held.release.set()
    assert (now.queued, now.workers[0].queued) == (8, 8)
    assert during["frlm_runs_live"] == during["frlm_workers worker busy edge"] == 1
    assert during["frlm_slots worker busy edge"] == during["frlm_slots_used worker busy edge"] == 2
    after = await scrape(front, token)
    assert after["frlm_runs_live"] == after["frlm_queue_depth worker"] == 0
    assert after["frlm_attempts_total answered edge"] == 10
    assert after["frlm_attempt_seconds_bucket +Inf edge"] == 10
    assert after["frlm_tokens_total input edge"] >= 10
    assert after["frlm_cost_usd_total edge"] == pytest.approx(0.1)

    hidden = after.keys() - await scrape(front, front.token)
    assert {name.split()[0] for name in hidden} == {"frlm_tokens_total", "frlm_cost_usd_total"}
    for path, body in [("/v1/runs", None), ("/v1/runs", {"query": "?"}), ("/v1/session", "")]:
        assert (await front.call(path, body, token))[0] == 403
    await front.client.revoke(find_token(front.store, token))
    assert (await front.get("/metrics", token))[0] == 401


async def test_healthz_fails_when_the_store_is_gone_or_the_scheduler_stands(front, monkeypatch):
    monkeypatch.setattr(health, "FRESH_S", 0)
    path = front.home.path / "journal.db"
    moved = path.rename(path.with_name("elsewhere"))
    status, body = await front.get("/healthz")
    assert (status, json.loads(body)["store"]) == (503, "failing")
    assert str(front.home.path) not in body
    moved.rename(path)
    assert (await front.get("/healthz"))[0] == 200

    monkeypatch.setattr(health, "MIN_FREE_BYTES", 2**62)
    status, body = await front.get("/healthz")
    assert (status, json.loads(body)["store"]) == (503, "full")

    monkeypatch.setattr(health, "CHECK_TIMEOUT_S", 0.2)
    monkeypatch.setattr("frlm_conductor.nodes.dispatcher.TICK_S", 3600)
    await front.get("/healthz")  # which may see the last tick
    status, body = await front.get("/healthz")
    assert (status, json.loads(body)["scheduler"]) == (503, "stalled")


async def test_what_is_not_http_is_turned_away_and_a_taken_port_is_named(front):
    async with await trio.open_tcp_stream("127.0.0.1", front.port) as stream:
        await stream.send_all(b"\x16\x03\x01 hello\r\n\r\n")
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 400")
    assert (await front.get("/healthz"))[0] == 200
    with pytest.raises(UsageError, match="give another --http"):
        bind(f"127.0.0.1:{front.port}")
