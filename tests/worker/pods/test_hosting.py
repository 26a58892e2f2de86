"""`frlm worker`, `frlm validator` and `frlm doctor`, each a process of its own with live pods."""

from random import Random

import pytest
import trio

from frlm_protocol.invites import InviteCode
from frlm_protocol.links.tls import Certificate
from frlm_protocol.links.websocket import listen, serve
from frlm_protocol.tasks import background
from frlm_traces.spans import Spans
from tests.support.league import open_league
from tests.support.pods import EMULATED, FOLDER, jails_and_cgroups, microvm, warm_snapshot

pytestmark = microvm

WAIT_S = 900
PROGRAM = """
import random
replies = llm_query_batched([hit.strip() for hit in grep("needle")])
passed = bool(verify(replies[0], lambda result: result.isupper()))
FINAL([len(context), replies, passed, random.random()])
"""


@pytest.fixture
def frlm(machine):
    if EMULATED:
        machine.env["FRLM_TEST_EMULATED"] = "1"
    machine.home.mkdir(mode=0o700)
    (machine.home / "pods").symlink_to(FOLDER)
    return lambda *arguments: machine.start_module("tests.support.patient_frlm", *arguments)


async def test_a_run_and_its_check_go_through_pods(tmp_path, frlm, monkeypatch):
    monkeypatch.setattr("tests.support.league.RUN_TIMEOUT_S", WAIT_S)
    warm, nodes = await warm_snapshot(), []
    async with open_league(tmp_path / "conductor") as league, background() as nursery:
        await league.worker("model", lambda request: request.prompt.upper(), trusted=True)
        # The conductor's own validator would replay the check in a process.
        fleet, own = league.fleet, []
        while not own:
            await trio.sleep(0.1)
            own = [lane.worker for lane in fleet.lanes() if lane.worker.validator]
        fleet.leave(own[0], trio.current_time(), for_good=True)

        listeners, certificate = await listen("127.0.0.1", 0), Certificate.load(league.home.keys)
        nursery.start_soon(serve, listeners, certificate, league.conductor.attend)
        address = f"127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        for role in ("worker", "validator"):
            secret = league.invite(role, trusted=True)
            code = InviteCode(league.public, secret, role, (address,), certificate.pin).encode()
            flags = "--name", f"pod-{role}", "--sandbox", "firecracker"
            nodes.append(frlm(warm.folder, role, code, *flags))
        hosts = league.conductor.registry.services.hosts
        with trio.fail_after(WAIT_S):
            while hosts.obstacle(0, invited=True) or not (await league.client.status()).validators:
                assert all(node.poll() is None for node in nodes), [node.err for node in nodes]
                await trio.sleep(1)
        result = await league.run(PROGRAM, text="hay\na needle\nhay\n")
        spans = list(Spans(league.store).of_run(1))
        for node in nodes:
            node.terminate()
            assert await trio.to_thread.run_sync(node.wait, WAIT_S) == 0, node.err

    assert result.answer == [17, ["A NEEDLE"], True, Random(0).random()], result.error
    started = [figures for span in spans for name, _, figures in span.events if name == "Env.Start"]
    assert {figures["frlm.sandbox"] for figures in started} == {"firecracker"}
    assert {"pod-worker", "pod-validator"} <= {reader.worker for reader in result.seen_by}
    assert not jails_and_cgroups()


def test_the_doctor_boots_a_guest(frlm):
    report = frlm("", "doctor", "--json").json(WAIT_S)
    (found,) = [each for each in report["checks"] if each["check"] == "pods"]
    assert found["ok"], found
