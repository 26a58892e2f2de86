"""`--workspace` from the command line."""

import os

import psutil
import pytest

from tests.support.cli import Machine, wait_until
from tests.support.model_server import model_server
from tests.support.repositories import git, needs_namespaces, repository

pytestmark = [needs_namespaces, pytest.mark.slow]

PROGRAM = """
stamp = shell("date +%N | tee stamp").stdout
waited = shell("sleep 987", timeout=float(llm_query("900")))
FINAL([stamp, waited.returncode, shell("cat stamp; wc -c < large").stdout])
"""


def test_a_joined_machines_repository_reaches_a_host_and_a_run_file(machine, tmp_path):
    program = 'FINAL(shell("id -u; wc -c < large; date +%N > stamp").stdout.split())'
    with model_server() as server, Machine(tmp_path / "laptop") as laptop:
        machine.conductor("--model", server.spec())
        # As a user with no rights, even where the tests run as root.
        as_user = "unshare", "--map-user=1234", "--map-group=1234"
        code = machine.invite("--trusted")
        machine.start("worker", code, "--sandbox", "process", prefix=as_user).wait_for("has joined")
        assert laptop("join", machine.invite("--role", "client")).returncode == 0
        repository(laptop.folder / "repo", {"large": os.urandom(5_000_000)})
        result = laptop.json("run", laptop.write("p.py", program), "--workspace", "repo")
        assert result["answer"] == ["1234", "5000000"], result["error"]
        assert machine("trace", "export", result["run"], "--out", "run.frlm").returncode == 0
    with Machine(tmp_path / "reader") as reader:
        assert reader("trace", "import", machine.folder / "run.frlm").returncode == 0
        assert reader("trace", "verify", result["run"]).returncode == 0
        assert reader.json("trace", "replay", result["run"])["answer"] == result["answer"]
    (patch,) = laptop.folder.rglob("workspace.patch")
    git(laptop.folder / "repo", "apply", patch)
    assert (laptop.folder / "repo/stamp").exists()


def test_kill_9_leaves_no_copy_and_the_run_resumes(machine, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    machine.env["TMPDIR"] = str(temporary)
    repository(machine.folder / "repo", {"large": b"12345"})
    with model_server() as server:
        flags = "--workspace", "repo", "--model", server.spec()
        run = machine.start("run", machine.write("p.py", PROGRAM), *flags)
        server.wait_until(lambda: server.requests)
        family = psutil.Process(run.pid).children
        wait_until(lambda: "sleep" in map(name_of, family(recursive=True)))
        started = family(recursive=True)
        run.kill()
        wait_until(lambda: not any(map(is_alive, started)) and not any(temporary.iterdir()))
        stamp, returncode, later = machine.json("resume", "last", "--cell-timeout", 3)["answer"]
    assert (returncode, later) == (124, f"{stamp}5\n")


def name_of(process):
    try:
        return process.name()
    except psutil.NoSuchProcess:
        return None


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
