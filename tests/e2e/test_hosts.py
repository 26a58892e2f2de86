"""A run's sandboxes on an invited worker."""

import json
import socket
from collections import Counter

import pytest
import trio

from frlm_protocol.invites import InviteCode
from frlm_traces.spans import Spans
from frlm_traces.store import Store
from tests.support.model_server import Answer, model_server

PROGRAM = """
import random
for n in range(6):
    emit({"n": n, "reply": llm_query(f"p {n}")})
FINAL([len(context), [hit.lines for hit in grep("needle")], random.random(), hash("a")])
"""


def events(machine):
    with Store(machine.home) as store:
        ((newest,),) = store.query("SELECT max(number) FROM runs")
        spans = Spans(store).of_run(newest)
        return [(name, figures) for span in spans for name, _, figures in span.events]


def host(machine, name, kinds):
    return machine.worker("--name", name, "--sandbox", kinds, code=machine.invite("--trusted"))


@pytest.mark.slow
def test_a_program_answers_the_same_when_hosted_and_outlives_its_host(machine):
    hanging, at_last_call = set(), []

    def script(got):
        if got.prompt == "p 5":
            (live,) = machine.json("status")["runs"]
            at_last_call.append((live["done"], live["total"]))
        return Answer(got.prompt, hang=got.prompt in hanging)

    with model_server(script) as server:
        conductor = machine.conductor("--model", server.spec())
        machine.write("notes.txt", "hay\nneedle\nhay\n")
        command = ("run", machine.write("p.py", PROGRAM), "notes.txt", "--no-cache", "--out")
        local = machine.json(*command, "local.jsonl")

        first = host(machine, "first", "process")
        conductor.wait_for("first joined with no model")
        server.requests.clear()
        hanging.add("p 3")
        run = machine.start(*command, "hosted.jsonl", "--json", "--max-calls", "6")
        server.wait_until(lambda: len(server.requests) == 4)
        hanging.clear()
        first.kill()
        # There is no guest image in this home, so the second falls back.
        second = host(machine, "second", "firecracker,process")
        hosted = run.json()

    assert (hosted["status"], hosted["answer"]) == ("complete", local["answer"])
    rows = [(machine.folder / name).read_text() for name in ("local.jsonl", "hosted.jsonl")]
    assert rows[0] == rows[1]
    assert [json.loads(row)["n"] for row in rows[1].splitlines()] == list(range(6))
    # Only the call that had no answer yet is made again.
    asked = Counter(request.prompt for request in server.requests)
    assert asked == {f"p {n}": 2 if n == 3 else 1 for n in range(6)}
    assert at_last_call == [(5, 6), (5, 6)]
    assert {"first", "second"} <= {reader["worker"] for reader in hosted["seen_by"]}

    assert "Falling back" in second.err
    started, lost, again = [each for each in events(machine) if each[0].startswith("Env.")]
    assert (started[0], lost[0], again[0]) == ("Env.Start", "Env.Lost", "Env.Start")
    assert "frlm.sandbox.passed_over" not in started[1]
    assert again[1]["frlm.sandbox"] == "process"
    assert again[1]["frlm.sandbox.passed_over"].startswith("firecracker: No pod can start")


@pytest.mark.slow
def test_a_node_that_may_not_or_cannot_host_says_so(machine):
    machine.conductor()
    untrusted = machine("worker", machine.invite(), "--sandbox", "process")
    assert untrusted.returncode == 2
    assert "frlm invite --trusted" in untrusted.stderr
    for role in ("worker", "validator"):
        code = machine.invite("--role", role, "--trusted")
        no_pods = machine(role, code, "--sandbox", "firecracker")
        assert no_pods.returncode == 1
        assert no_pods.stderr.startswith("frlm: No pod can start")
        assert "has joined" not in no_pods.stderr
    checks = {each["check"]: each for each in machine.json("doctor", "--pods", status=1)["checks"]}
    assert checks["pods"]["detail"].startswith("No pod can start")


def test_a_relay_invite_is_refused_before_anything_is_dialled(machine):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        relay = f"ws://127.0.0.1:{closed.getsockname()[1]}"
    code = InviteCode("00" * 32, b"secret", "worker", (), bytes(32), (relay,))
    done = machine("worker", code.encode(), "--sandbox", "process")
    assert done.returncode == 2
    assert "--via direct" in done.stderr


@pytest.mark.slow
def test_look_ahead_works_in_an_invited_workers_sandboxes(machine):
    async def script(got):
        while not any(each.prompt == "hay 2" for each in server.requests):
            await trio.sleep(0.01)
        return got.prompt

    program = machine.write("p.py", "FINAL([llm_query(f'{files[n]} {n[0]}') for n in files])")
    notes = [machine.write(f"{n}.txt", "hay") for n in range(3)]
    with model_server(script) as server:
        conductor = machine.conductor("--model", server.spec())
        host(machine, "first", "process")
        conductor.wait_for("first joined with no model")
        result = machine.json("run", program, *notes, "--look-ahead")
    assert result["answer"] == ["hay 0", "hay 1", "hay 2"]
    starts = [figures for name, figures in events(machine) if name == "Env.Start"]
    assert [each["frlm.worker.name"] for each in starts] == ["first", "first"]
