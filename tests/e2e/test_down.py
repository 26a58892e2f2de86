"""While a machine's conductor is down, no other model takes the place of its workers."""

import sys

import pytest

from frlm_traces.store import Store
from tests.support.cli import Machine
from tests.support.model_server import model_server

pytestmark = pytest.mark.slow


def check_only_a_named_model_runs(machine):
    program = machine.write("p.py", "FINAL([r or None for r in llm_query_batched(['a', 'b'])])")
    for command in (("status",), ("run", program), ("run", program, "--estimate")):
        assert machine.json(*command, status=4)["status"] == "down"
    with model_server() as server:
        cut = machine.json("run", program, "--model", server.spec(), "--max-calls", 1, status=3)
        assert machine.json("resume", cut["run"], "--max-calls", 2)["answer"] == ["a", "b"]


def test_on_a_joined_machine(machine, tmp_path):
    conductor = machine.conductor()
    with Machine(tmp_path / "laptop") as laptop:
        assert laptop("join", machine.invite("--role", "client")).returncode == 0
        assert "on that machine" in laptop.json("token", status=2)["error"]
        conductor.terminate()
        conductor.wait()
        check_only_a_named_model_runs(laptop)


@pytest.mark.skipif(sys.platform != "linux", reason="the command would choose launchd")
def test_on_a_machine_that_has_it_as_a_service(machine, tmp_path):
    machine.env["XDG_CONFIG_HOME"] = str(tmp_path / "config")
    unit = tmp_path / "config/systemd/user/frlm-conductor.service"
    unit.parent.mkdir(parents=True)
    unit.write_text(machine("service", "install", "conductor", "--print").stdout)
    check_only_a_named_model_runs(machine)


@pytest.mark.parametrize("has_worker", [False, True])
def test_on_a_machine_where_it_was_started_by_hand(machine, has_worker):
    with model_server() as server:
        model = "--model", server.spec()
        conductor = machine.conductor(*() if has_worker else model)
        if has_worker:
            machine.worker(*model)
        machine.json("run", machine.write("one.py", "FINAL(llm_query('x'))"))
        conductor.kill()
        conductor.wait()
    failed_start = machine("conductor", "--model", f"local:{machine.home / 'missing'}")
    assert "neither a folder" in failed_start.stderr
    check_only_a_named_model_runs(machine)
    (machine.home / "conductor.json").unlink()
    machine.json("status")


def test_a_user_who_is_removed_meanwhile_leaves_no_cached_answer(machine):
    conductor = machine.conductor()
    machine.json("users", "add", "ana")
    with model_server() as server:
        machine.worker("--model", server.spec(), code=machine.invite("--user", "ana"))
        machine.json("run", machine.write("p.py", "FINAL(llm_query('x'))"))
    conductor.terminate()
    conductor.wait()
    with Store(machine.home) as store:
        assert store.query("SELECT 1 FROM cache")
        machine.json("users", "remove", "ana")
        assert not store.query("SELECT 1 FROM cache")


def test_a_revoked_worker_ends_with_the_status_that_stops_its_service(machine):
    machine.home.mkdir()
    (machine.home / "frlm.toml").write_text('http = "127.0.0.1:0"')
    assert "http://127.0.0.1:" in machine.conductor().err
    with model_server() as server:
        worker = machine.worker("--name", "old", "--model", server.spec())
        machine.json("revoke", "old")
        assert worker.wait(60) == 2
