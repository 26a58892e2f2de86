"""`/v1/runs`."""

import pytest
import trio

from frlm.client import orders
from frlm_conductor.nodes.tokens import create_token, find_token
from frlm_conductor.people.users import Quota
from frlm_protocol import control
from frlm_protocol.errors import Refused
from tests.support.http import events, open_front, request, until
from tests.support.league import batch, truth, truths

EMITS = "emit({'n': 1}); emit({'n': llm_query('p')}); FINAL('done')"


async def start(front, token=None, **body):
    status, run = await front.call("/v1/runs", body, token or front.token)
    assert status == 202, run
    return run["run"]


async def follow(front, run, token=None, last=None, heard=None, stop_at=None):
    heard = [] if heard is None else heard

    def read():
        headers = {"Last-Event-ID": last} if last else {}
        path = f"/v1/runs/{run}/events"
        with request(front.port, path, token or front.token, headers=headers) as response:
            for event in events(response):
                heard.append(event)
                if event["event"] == stop_at:
                    return

    await trio.to_thread.run_sync(read)
    return heard


def rows_in(heard):
    return [row for event in heard if event["event"] == "rows" for row in event["data"]["rows"]]


async def test_a_run_reads_the_body_and_is_its_tokens_alone(front):
    # The conductor's own models are in its settings, and a request must not open them again.
    (front.home.path / "frlm.toml").write_text('model = "local:/none"\nroot = "local:/none"')
    table = {"name": "../../t.csv", "text": "a,b\n1,x\n2,y\n"}
    source = "FINAL([query, files['text'], [row['b'] for row in rows()], '\\ud7ff'])"
    run = await start(front, query="secret?", text="é", files=[table], source=source)
    last = (await follow(front, run))[-1]
    assert (last["event"], last["data"]["status"]) == ("result", "complete")
    assert last["data"]["answer"] == ["secret?", "é", ["x", "y"], "\ud7ff"]
    assert (await front.call(f"/v1/runs/{run}"))[1]["result"] == last["data"]
    assert (await front.call(f"/v1/runs/{run}/cancel", ""))[1]["status"] == "complete"
    assert [each["run"] for each in (await front.call("/v1/runs"))[1]["runs"]] == [run]

    other = create_token(front.store)
    assert await front.call("/v1/runs", token=other) == (200, {"runs": []})
    for path, body in [(run, None), ("last", None), (f"{run}/events", None), (f"{run}/cancel", "")]:
        assert (await front.call(f"/v1/runs/{path}", body, other))[0] == 404
    metrics = (await front.get("/metrics", other))[1]
    assert not any(
        word in metrics for word in (run, "secret", find_token(front.store, front.token))
    )
    # Nor does a token let its holder in as a node, past the front's rules.
    with pytest.raises(Refused):
        async with front.access(other.encode()).join("client", "me"):
            pass


async def test_a_stream_resumes_where_it_broke_off(front, held):
    await front.worker("a", held)
    run = await start(front, source=EMITS)
    first = await follow(front, run, stop_at="rows")
    assert (await front.call(f"/v1/runs/{run}"))[1]["status"] == "running"
    held.release.set()
    rest = await follow(front, run, last=first[-1]["id"])
    assert (rows_in(first), rows_in(rest)) == ([{"n": 1}], [{"n": truth("p")}])
    assert rest[-1]["data"]["answer"] == "done"
    assert rows_in(await follow(front, run)) == rows_in(first + rest)
    for last, status in [(rest[-1]["id"], 204), ("-1", 400), ("9" * 10, 400)]:
        headers = {"Last-Event-ID": last}
        assert (await front.call(f"/v1/runs/{run}/events", headers=headers))[0] == status


async def test_cancelling_and_revoking_end_runs_and_streams(front, held):
    await front.worker("a", held)
    run = await start(front, source=EMITS)
    _, stopped = await front.call(f"/v1/runs/{run}/cancel", "")
    assert (stopped["status"], stopped["result"]["error"]) == ("failed", "the run was cancelled")

    run, heard = await start(front, source=EMITS), []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: follow(front, run, heard=heard))
        await until(lambda: heard)
        await front.client.revoke(find_token(front.store, front.token))
    assert heard[-1]["data"]["error"]["code"] == "invalid_api_key"
    assert (await front.client.describe(run)).status == "failed"
    assert (await front.call("/v1/runs"))[0] == 401


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_token_revoked_during_an_order_is_told_so(front, monkeypatch, streamed):
    run, exchange = await start(front, source="FINAL(1)"), orders.exchange
    await follow(front, run)

    async def revoke_first(line, order, expected):
        if expected is (control.Rows if streamed else control.Described):
            await front.client.revoke(find_token(front.store, front.token))
        return await exchange(line, order, expected)

    monkeypatch.setattr(orders, "exchange", revoke_first)
    path = f"/v1/runs/{run}"
    body = (await follow(front, run))[-1]["data"] if streamed else (await front.call(path))[1]
    assert body["error"]["code"] == "invalid_api_key"


async def test_a_token_has_its_own_cache_and_quota(front):
    front.conductor.registry.services.prices.append("job=1")
    worker = await front.worker("a", trusted=True)
    for token, jobs in [(front.token, 2), (front.token, 2), (create_token(front.store), 4)]:
        heard = await follow(front, await start(front, token, source=batch(2)), token)
        assert (heard[-1]["data"]["answer"], worker.jobs) == (truths(2), jobs)
    poor = create_token(front.store, Quota(nanos=2 * 10**9))
    result = (await follow(front, await start(front, poor, source=batch(5)), poor))[-1]["data"]
    assert (result["status"], result["stopped_by"], worker.jobs) == ("partial", "quota", 6)


async def test_a_request_names_nothing_on_the_server_and_raises_no_limit(tmp_path):
    there = tmp_path / "there.json"
    there.write_text("{}")
    path = str(there)
    options = [
        *({name: path} for name in ("out", "schema", "model", "root", "relay", "price", "include")),
        {"swarm": True},
        {"schema": {"$ref": there.as_uri()}},
        {"max_cost": 2.5},
        {"max_depth": 3},
        {"timeout": 61},
    ]
    bodies = [{"options": each} for each in options] + [
        {"program": path},
        {"paths": [path]},
        {"files": [path]},
        {"files": [{"name": "text", "text": "twice"}]},
        {"query": " "},
    ]
    async with open_front(tmp_path, confined=False) as front:
        settings = front.home.path / "frlm.toml"
        settings.write_text("max-cost = 2\ntimeout = 60")
        for body in bodies:
            status, reply = await front.call("/v1/runs", {"query": "q", "text": "t", **body})
            assert (status, reply["error"]["type"]) == (400, "invalid_request_error"), body
        assert (await front.call("/v1/runs", {"source": "FINAL(1)"}))[0] == 403
        assert not await front.client.runs()

        run = await start(front, query="q", text="t", options={"timeout": 5})
        recorded = front.conductor.registry.catalog.spec(run).options
        assert (recorded.max_cost, recorded.timeout) == (2, 5)
        settings.write_text("not toml")
        status, reply = await front.call("/v1/runs", {"query": "q"})
        assert (status, str(tmp_path) in str(reply)) == (503, False)


async def test_a_request_may_choose_another_time_to_finish_within(front):
    (front.home.path / "frlm.toml").write_text('finish_within = "1h"')
    run = await start(front, source="FINAL(1)", options={"finish_within": "2h"})
    assert front.conductor.registry.catalog.spec(run).options.finish_within == "2h"


async def test_a_run_is_not_taken_for_abandoned_while_it_is_being_detached(front, monkeypatch):
    monkeypatch.setattr("frlm_conductor.runs.registry.FOLLOWER_WAIT_S", 0)
    run = await start(front, source=EMITS)  # it waits for a worker
    await front.call(f"/v1/runs/{run}/cancel", "")
    assert (await front.call(f"/v1/runs/{run}/resume", {}))[0] == 202
    await front.worker("a")
    assert (await front.client.attach(run)).answer == "done"
    run = await start(front, source=EMITS)
    assert (await follow(front, run))[-1]["data"].get("answer") == "done"
