"""The HTTP front of a real conductor."""

import json
import re

import pytest

from tests.support.http import events, fetch, request
from tests.support.model_server import model_server

pytestmark = pytest.mark.slow


def start(machine, *more):
    conductor = machine.conductor("--http", "127.0.0.1:0", *more)
    return conductor, int(re.search(r"http://127.0.0.1:(\d+)", conductor.err)[1])


def test_a_run_and_its_stream_go_on_after_a_restart_but_a_chat_does_not(machine):
    conductor, port = start(machine)  # with no model, so that the run waits
    made = machine.json("token", "--quota", "1")
    token = made["token"]
    source = "emit({'n': 1}); emit({'n': llm_query('p')}); FINAL(1)"
    status, text = fetch(port, "/v1/runs", token, {"source": source})
    assert status == 202, text
    path = f"/v1/runs/{json.loads(text)['run']}/events"
    chat = {"model": "frlm", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    with (
        request(port, path, token) as response,
        request(port, "/v1/chat/completions", token, chat) as chatting,
    ):
        assert chatting.status == 200
        first = next(event for event in events(response) if event["event"] == "rows")
        conductor.terminate()
        assert conductor.wait(10) == 0
    assert "Traceback" not in conductor.err

    with model_server() as server:
        conductor, port = start(machine, "--model", server.spec(), "--price", "job=1")
        with request(port, path, token, headers={"Last-Event-ID": first["id"]}) as response:
            *rest, last = events(response)
    left = json.loads(fetch(port, "/v1/runs/last", token)[1])
    assert (left["query"], left["result"]["error"]) == ("Hi", "the run was cancelled")
    assert [asked.prompt for asked in server.requests] == ["p"]
    rows = [each["data"] for each in (first, *rest) if each.get("event") == "rows"]
    assert rows == [{"first": 0, "rows": [{"n": 1}]}, {"first": 1, "rows": [{"n": "p"}]}]
    assert (last["data"]["status"], last["data"]["usage"]["cost"]) == ("complete", 1)
    assert machine.json("token", "--revoke", token) == {"revoked": [made["id"]]}
    assert fetch(port, path, token)[0] == 401
