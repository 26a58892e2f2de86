"""Real processes that meet only through real relays."""

import base64
import json
from collections import Counter
from dataclasses import replace

import pytest

from frlm.nodes.access import open_access
from frlm_protocol import work
from frlm_protocol.channel import open_channel
from frlm_protocol.errors import Refused
from frlm_protocol.identity import NodeKey
from frlm_protocol.invites import NOT_BY_RELAY, InviteCode
from tests.support.model_server import model_server
from tests.support.relays import PythonRelay, SdkRelay, shared_relay
from tests.support.swarm import batch, echoes, start_workers, workers

pytestmark = pytest.mark.slow

LARGE = 'FINAL(llm_query("confidential " * 80_000))'


def by_relay(machine, *options):
    return machine.invite("--via", "relay", *options)


def test_a_batch_outlives_its_only_relay_which_learns_nothing(machine):
    record = machine.folder / "events.jsonl"

    def script(request):
        return request.prompt if len(request.prompt) < 100 else "long"

    with (
        SdkRelay(record=record) as relay,
        model_server(script, delay_s=0.05, window_tokens=10**6) as server,
    ):
        machine.conductor("--relay", relay.url)
        machine.worker("--model", server.spec(), "--slots", 4, code=by_relay(machine))
        run = machine.start("run", batch(machine, 200, "confidential"), "--json")
        server.wait_until(lambda: len(server.requests) >= 80)
        relay.kill()
        with relay:
            result = run.json()
            assert result["answer"] == echoes(200, "confidential")
            assert result["usage"]["calls"] == 200
            assert sum(worker["completed"] for worker in workers(machine).values()) == 200

            assert machine.json("run", machine.write("large.py", LARGE))["answer"] == "long"
            whole = server.requests[-1].prompt == "confidential " * 80_000
            assert whole
    events = [json.loads(line) for line in record.read_text().splitlines()]
    assert sum(len(event["content"]) for event in events) > 10**6
    assert all(20_000 <= event["kind"] < 30_000 for event in events)
    assert "confidential" not in record.read_text()
    for event in events:
        assert b"confidential" not in base64.b64decode(event["content"])


@pytest.mark.skipif(not PythonRelay.program, reason="nostr-relay is not installed")
def test_two_workers_share_a_batch_and_lose_one_of_two_relays(machine):
    with (
        SdkRelay() as first,
        PythonRelay(machine.folder) as second,
        model_server(delay_s=0.1) as server,
    ):
        machine.conductor("--relay", first.url, "--relay", second.url)
        code = by_relay(machine, "--uses", 2)
        start_workers(machine, dict.fromkeys("ab", server.spec()), "--slots", 2, code=code)
        run = machine.start("run", batch(machine, 40), "--json")
        server.wait_until(lambda: len(server.requests) >= 15)
        first.kill()
        assert run.json()["answer"] == echoes(40)
        assert all(workers(machine)[name]["completed"] for name in "ab")
    assert Counter(request.prompt for request in server.requests) == Counter(echoes(40))


def test_sixty_events_a_minute_carry_a_small_run_and_a_restarted_conductor(machine):
    with SdkRelay(notes_per_minute=60) as relay, model_server(delay_s=0.05) as server:
        conductor = machine.conductor("--relay", relay.url)
        machine.worker("--model", server.spec(), "--slots", 8, code=by_relay(machine))
        conductor.kill()
        conductor.wait()
        machine.conductor("--relay", relay.url)
        assert machine.json("run", batch(machine, 40))["answer"] == echoes(40)


async def test_who_may_come_by_relay(machine):
    url = shared_relay().url
    machine.conductor("--relay", url)
    validator = machine.start("validator", by_relay(machine, "--role", "validator"))
    assert NOT_BY_RELAY in machine("invite", "--via", "relay", "--role", "client").stderr
    text = by_relay(machine)
    code = InviteCode.decode(text)
    findings = json.loads(machine("doctor", text, "--json").stdout)
    assert [url in each["detail"] and each["ok"] for each in findings["checks"][-2:]] == [True] * 2

    async with open_access(code, NodeKey.generate(), []) as access:
        with pytest.raises(Refused, match="invite"):
            async with replace(access, secret=bytes(len(code.secret))).join("worker", "stranger"):
                pass
        with pytest.raises(Refused, match="do not cross a relay"):
            async with access.join("client", "client"):
                pass
        async with access.join("worker", "host") as link, open_channel(link, work.ToWorker) as line:
            line.post(work.Offer((), sessions=1))
            assert await line.receive() == [work.Dismiss(NOT_BY_RELAY)]
    validator.wait_for("has joined")
    status = machine.json("status")
    assert len(status["validators"]) >= 1
    assert "stranger" not in json.dumps(status)
