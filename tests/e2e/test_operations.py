"""The procedures of docs/operations.md, on real processes."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import wait_until
from tests.support.http import fetch
from tests.support.model_server import model_server
from tests.support.swarm import batch, echoes, workers

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs the sqlite3 command"),
]

PAGE = Path(__file__).parents[2] / "docs" / "operations.md"


def back_up(machine):
    """With the very commands that the page gives."""
    commands = re.search(r"## Back up.*?```sh\n(.*?)```", PAGE.read_text(), re.S)[1]
    subprocess.run(["sh", "-ec", commands], cwd=machine.folder, env=machine.env, check=True)


def start(machine, *flags):
    conductor = machine.conductor("--http", "127.0.0.1:0", *flags)
    return conductor, int(re.search(r"http://127.0.0.1:(\d+)", conductor.err)[1])


def test_a_live_backup_restores_and_a_new_key_shuts_old_nodes_out(machine):
    with model_server() as server:
        conductor, port = start(machine)
        worker = machine.worker("--name", "ann", "--model", server.spec())
        token = machine("token").stdout.removesuffix("\n")
        big = machine.write("big.py", "FINAL(len(llm_query('p') + 'x' * 2**21) * 'y')")
        first = machine.json("run", big)
        back_up(machine)

        conductor.kill()
        conductor.wait()
        shutil.rmtree(machine.home)
        (machine.folder / "backup").rename(machine.home)
        conductor, port = start(machine)
        wait_until(lambda: "ann" in workers(machine))
        assert fetch(port, "/metrics", token)[0] == 200
        assert machine.json("trace", "replay", first["run"])["answer"] == first["answer"]
        assert machine.json("run", batch(machine, 3))["answer"] == echoes(3)

        (listed,) = machine.json("token", "--list")
        assert machine("token", "--revoke", listed["id"]).returncode == 0
        assert machine("token", "--revoke", listed["id"]).returncode == 2
        assert fetch(port, "/metrics", token)[0] == 401

        conductor.terminate()
        assert conductor.wait() == 0
        assert "Traceback" not in conductor.err
        for name in ("conductor.key", "certificate.pem"):
            (machine.home / "keys" / name).unlink()
        start(machine)
        worker.wait_for("has another certificate")
        assert not workers(machine)
        machine.worker("--name", "bob", "--model", server.spec())
        assert machine.json("trace", "replay", first["run"])["answer"] == first["answer"]
        assert machine.json("trace", "verify", first["run"])["own_key"]
