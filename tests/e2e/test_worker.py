"""`frlm worker` as its owner meets it."""

import os
import signal
import threading
from datetime import datetime

import pytest
import trio

from tests.support.cli import wait_until
from tests.support.model_server import Answer, model_server


async def test_waiting_for_the_allowance_is_not_part_of_the_timeout(local):
    with model_server() as server:
        result = await local.run(
            "FINAL(llm_query_batched(['a', 'b', 'c']))",
            model=server.spec(),
            rpm=60,
            query_timeout=1.5,
        )
    assert (result.answer, len(server.requests)) == (["a", "b", "c"], 3)


@pytest.mark.slow
def test_several_models_and_tools_are_served_and_replayed(machine):
    machine.conductor()
    machine.write("shout.py", "FINAL(query.upper())")
    tools = machine.worker("--tool", "python", "--tool", "shout=shout.py")
    program = machine.write(
        "p.py",
        """
        plain = set(llm_query_batched([f"print({n})" for n in range(20)]))
        FINAL([call_tool("python", "print(6 * 7)"), call_tool("shout", "hi"),
               llm_query("?", model="one"), llm_query("?", model="two"), plain <= {"1", "2"}])
        """,
    )
    with model_server(lambda _: "1") as one, model_server(lambda _: "2") as two:
        machine.worker("--model", one.spec("one"), "--model", two.spec("two"))
        result = machine.json("run", program)
    assert result["answer"] == ["42\n", "HI", "1", "2", True]
    assert "tool:python, tool:shout" in [w["model"] for w in machine.json("status")["workers"]]
    tools.terminate()
    assert tools.wait(20) == 0
    assert machine.json("trace", "replay", result["run"])["answer"] == result["answer"]


@pytest.mark.slow
def test_sigterm_delivers_what_is_running_and_a_second_one_does_not_wait(machine):
    released = threading.Event()

    async def script(request):
        while not released.is_set():
            await trio.sleep(0.02)
        return Answer(request.prompt, hang=request.prompt == "hang")

    machine.conductor()
    with model_server(script) as server:
        worker = machine.worker("--model", server.spec())
        run = machine.start("run", machine.write("p.py", "FINAL(llm_query('a'))"), "--json")
        wait_until(lambda: server.requests)
        worker.terminate()
        worker.wait_for("finishing 1 running")
        released.set()
        assert (worker.wait(20), run.json()["answer"], len(server.requests)) == (0, "a", 1)

        worker = machine.worker("--model", server.spec())
        machine.start("run", machine.write("q.py", "llm_query('hang')"))
        wait_until(lambda: len(server.requests) == 2)
        worker.terminate()
        worker.wait_for("finishing 1 running").terminate()
        assert worker.wait(20) == 0


@pytest.mark.slow
def test_status_shows_a_pause_and_the_hold_on_sleep_dies_with_the_worker(machine):
    held = machine.folder / "held"
    for name in ("systemd-inhibit", "caffeinate"):
        machine.write(f"bin/{name}", f"#!/bin/sh\ntouch '{held}'; cat; rm '{held}'\n")
        (machine.folder / "bin" / name).chmod(0o755)
    machine.env["PATH"] = f"{machine.folder / 'bin'}{os.pathsep}{machine.env['PATH']}"
    machine.conductor()
    with model_server(lambda _: Answer(hang=True)) as server:
        later = (datetime.now().hour + 3) % 24
        machine.worker("--model", server.spec(), "--hours", f"{later}:00-{later}:30")
        wait_until(lambda: "outside its hours" in machine("status", "--json").stdout)
        worker = machine.worker("--model", server.spec(), "--keep-awake", "--max-load", "4096")
        assert not held.exists()
        machine.start("run", machine.write("p.py", "llm_query('a')"))
        wait_until(held.exists)
        worker.send_signal(signal.SIGKILL)
        wait_until(lambda: not held.exists())


def test_a_worker_rejoins_under_another_name_though_its_invite_is_used_up(machine):
    with model_server() as server:
        machine.conductor()
        code, model = machine.invite(), ("--model", server.spec())
        first = machine.worker("--name", "old", *model, code=code)
        assert "used up" in machine("worker", code, "--name", "new", *model).stderr
        first.terminate()
        first.wait()
        machine.worker("--name", "new", *model, code=code)
        workers = wait_until(lambda: machine.json("status")["workers"])
        assert [worker["name"] for worker in workers] == ["new"]
