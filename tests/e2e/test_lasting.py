"""Runs outlast their terminal, their conductor and their disk, and can come from other machines."""

import hashlib
import random
import resource
import signal
import subprocess
from collections import Counter
from functools import partial

import pytest

from tests.support.cli import Machine
from tests.support.model_server import Answer, model_server
from tests.support.swarm import batch, echoes, start_workers, wait_for_done, workers


class Gate:
    """A script that echoes so many prompts, and hangs on any more that come while it is shut."""

    def __init__(self, passes):
        self.passes = passes
        self.is_open = False

    def __call__(self, request):
        self.passes -= 1
        return Answer(request.prompt, hang=self.passes < 0 and not self.is_open)


def asked_twice(server):
    return [prompt for prompt, n in Counter(r.prompt for r in server.requests).items() if n > 1]


@pytest.mark.parametrize("resident", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_detach_cancel_resume_and_attach(machine, resident):
    gate = Gate(6)
    with model_server(gate) as server:
        own_worker = ("--model", server.spec())
        if resident:
            machine.conductor(*own_worker)
            own_worker = ()
        run = machine.json("run", batch(machine, 10), "--no-cache", "--detach", *own_worker)["run"]
        try:
            wait_for_done(machine, 6)
        finally:
            assert f"frlm resume {run}" in machine("cancel", run[:6]).stderr
        server.wait_until(lambda: server.abandoned == 4)

        gate.is_open, server.delay_s = True, 1
        assert machine("resume", "last", "--detach").stdout == f"{run}\n"
        assert machine.json("attach", run)["answer"] == echoes(10)
        assert len(asked_twice(server)) == 4


def test_a_detached_run_that_cannot_start_says_so(machine):
    done = machine("run", "missing.py", "--detach")
    assert (done.returncode, done.stdout) == (2, "")
    assert "missing.py" in done.stderr


@pytest.mark.parametrize("resident", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_ctrl_c_prints_the_command_that_goes_on(machine, resident):
    gate = Gate(6)
    with model_server(gate) as server:
        if resident:
            machine.conductor()
        run = machine.start("run", batch(machine, 10), "--no-cache", "--model", server.spec())
        run.wait_for("6/10").send_signal(signal.SIGINT)
        assert (run.wait(), run.out) == (130, "")
        assert "Traceback" not in run.err
        server.wait_until(lambda: server.abandoned == 4)

        gate.is_open = True
        assert machine.json(*run.err.split("`")[-2].split()[1:])["answer"] == echoes(10)
        assert len(asked_twice(server)) == 4


@pytest.mark.parametrize("own_worker", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_after_kill_9_only_the_calls_in_flight_are_asked_again(machine, own_worker):
    gate = Gate(120)
    with model_server(gate) as server:
        conductor = machine.conductor()
        model = ("--model", server.spec(), "--slots", 8)
        if not own_worker:
            machine.worker(*model)
        options = model if own_worker else ()
        run = machine.start("run", batch(machine, 200), "--no-cache", "--json", *options)
        wait_for_done(machine, 120)
        conductor.kill()
        server.wait_until(lambda: server.abandoned == 8)

        gate.is_open = True
        machine.conductor()
        assert (run.json()["answer"], run.returncode) == (echoes(200), 0)
        assert len(asked_twice(server)) == 8


@pytest.mark.slow
def test_after_a_restart_long_prompts_wait_for_the_wide_worker(machine):
    program = machine.write("long.py", "FINAL([len(llm_query('a' * 20_000)), llm_query('short')])")
    gate = Gate(0)
    with (
        model_server(window_tokens=1024) as narrow,
        model_server(gate, window_tokens=2**16) as wide,
    ):
        conductor = machine.conductor()
        fleet = start_workers(machine, {"narrow": narrow.spec(), "wide": wide.spec()})
        run = machine.json("run", program, "--detach")["run"]
        wide.wait_until(lambda: wide.active)
        fleet["wide"].send_signal(signal.SIGSTOP)
        conductor.kill()
        conductor.wait()

        machine.conductor().wait_for(f"resumed run {run}").wait_for("narrow joined")
        assert machine.json("status")["runs"][0]["waiting"]
        gate.is_open = True
        fleet["wide"].send_signal(signal.SIGCONT)
        assert machine.json("attach", run)["answer"] == [20_000, "short"]


@pytest.mark.slow
def test_a_client_uploads_its_files_sees_only_its_runs_and_can_be_revoked(machine, tmp_path):
    digests = """
        import hashlib
        FINAL({name: hashlib.sha256(files[name].encode()).hexdigest() for name in files})
    """
    texts = {f"notes/{n}.txt": f"note {n} é\n" for n in range(30)}
    texts["notes/large.txt"] = "".join(f"line {n} of many\n" for n in range(600_000))
    with model_server(Gate(0)) as server, Machine(tmp_path / "laptop") as laptop:
        machine.conductor("--model", server.spec())
        owners = machine.json("run", machine.write("one.py", "FINAL(1)"))["run"]
        code = machine.invite("--role", "client")
        assert laptop("join", code).returncode == 0

        for name, text in texts.items():
            laptop.write(name, text)
        result = laptop.json("run", laptop.write("digests.py", digests), "notes")
        assert sorted(result["answer"].values()) == sorted(
            hashlib.sha256(text.encode()).hexdigest() for text in texts.values()
        )
        assert [run["run"] for run in laptop.json("trace", "list")] == [result["run"]]
        for command in ("attach", "cancel", "resume"):
            assert "there is no run" in laptop(command, owners).stderr
        assert "only on the conductor's machine" in laptop("revoke", code).stderr

        waiting = laptop.start("run", batch(laptop, 3))
        server.wait_until(lambda: server.active == 3)
        assert machine("revoke", code).returncode == 0
        assert machine.json("status")["runs"] == []
        assert waiting.wait(30) != 0
        assert "revoked" in waiting.err
        server.wait_until(lambda: server.abandoned == 3)


@pytest.mark.slow
def test_a_revoked_worker_is_sent_away_and_its_calls_move(machine):
    with model_server(Gate(0)) as stuck, model_server() as sound:
        machine.conductor()
        old = machine.worker("--name", "old", "--model", stuck.spec())
        run = machine.start("run", batch(machine, 3), "--json")
        stuck.wait_until(lambda: stuck.active == 3)
        assert machine("revoke", "old").returncode == 0
        assert workers(machine) == {}
        assert old.wait(30) != 0
        assert "revoked" in old.err
        machine.worker("--model", sound.spec())
        assert run.json()["answer"] == echoes(3)


def bulky(request):
    return f"{request.prompt} {random.Random(request.prompt).randbytes(8000).hex()}"


def fill_then_resume(machine, server, make_room, *options):
    source = """
        replies = llm_query_batched([str(n) for n in range(200)])
        FINAL([reply.split()[0] for reply in replies])
    """
    full = machine("run", machine.write("bulky.py", source), *options)
    assert (full.returncode, full.stdout) == (1, "")
    assert "Free some space" in full.stderr
    assert "frlm resume" in full.stderr
    assert "Traceback" not in full.stderr
    asked = len(server.requests)

    make_room()
    assert machine.json("resume", "last")["answer"] == [str(n) for n in range(200)]
    assert len(asked_twice(server)) < asked


@pytest.mark.slow
def test_a_full_disk_gives_a_clear_error_and_a_run_that_resumes(machine):
    machine.home.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", machine.home]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this machine does not allow mounting")
    try:
        ballast = machine.home / "ballast"
        ballast.write_bytes(bytes(31 * 2**20))
        with model_server(bulky, delay_s=0.01) as server:
            fill_then_resume(
                machine, server, ballast.unlink, "--model", server.spec(), "--slots", 4
            )
    finally:
        subprocess.run(["umount", "--lazy", machine.home], check=True)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
@pytest.mark.slow
def test_a_conductor_outlives_a_store_that_cannot_grow(machine):
    with model_server(bulky, delay_s=0.01) as server:
        conductor = machine.conductor("--model", server.spec(), "--slots", 4)
        limit_files = partial(resource.prlimit, conductor.pid, resource.RLIMIT_FSIZE)
        usual = limit_files()
        limit_files((2**20, usual[1]))
        fill_then_resume(machine, server, lambda: limit_files(usual))
    assert "Traceback" not in conductor.err
