"""A real Ray cluster of two nodes, one of which is killed in mid-run.

Ray looks for cloud metadata services when it starts. So the test runs this file as a program, in a
network namespace that has only loopback, and in a PID namespace that takes every process with it.
"""

import importlib.util
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
import trio

import frlm
from tests.support.cli import Machine, wait_until
from tests.support.model_server import model_server
from tests.support.namespaces import LOOPBACK_ONLY, UNSHARE
from tests.support.swarm import batch, echoes

pytestmark = pytest.mark.ray

SIZE = 200
ANSWERED_BEFORE_THE_KILL = 20
STEP_S = 180  # far more than any step takes, unless the machine is very busy


def test_a_node_is_killed_and_no_result_is_lost():
    assert importlib.util.find_spec("ray"), "run `scripts/install ray` first"
    if sys.platform != "linux" or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("this machine does not allow network namespaces")
    # Not tmp_path, which is too long for the names of Ray's sockets.
    with tempfile.TemporaryDirectory() as folder:
        env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": folder, "HOME": folder}
        for patience in ("raylet_start_wait_time_s", "worker_register_timeout_seconds"):
            env[f"RAY_{patience}"] = str(STEP_S)
        done = subprocess.run(
            [*LOOPBACK_ONLY, sys.executable, "-m", "tests.e2e.test_ray", folder],
            cwd=Path(__file__).parents[2],
            env=env,
            timeout=4 * STEP_S,
        )
        logs = [path.read_text() for path in sorted(Path(folder).glob("process-*.err"))]
        assert done.returncode == 0, "\n".join(logs)


class Gate:
    """A model that answers a few prompts, and holds the rest until it is opened."""

    def __init__(self):
        self.opened = threading.Event()
        self._seen = 0

    async def __call__(self, request):
        self._seen += 1
        if self._seen > ANSWERED_BEFORE_THE_KILL:
            while not self.opened.is_set():
                await trio.sleep(0.05)
        return request.prompt


def start_cluster():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray must not see a network"
    socket.sethostname("localhost")
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    add_node(cluster)
    return cluster


def add_node(cluster):
    """With room for two of the test's actors."""
    return cluster.add_node(num_cpus=1, object_store_memory=80 * 2**20)


async def nodes(machine):
    async with frlm.connect(home=machine.home) as client:
        now = await client.status()
        return now.workers, now.validators


def scenario(machine, server, gate):
    began = time.monotonic()

    def until(what, condition):
        def rows():
            assert command.poll() is None, "the command has ended"
            time.sleep(0.2)
            found = trio.run(nodes, machine)
            return found if condition(*(sorted(row.state for row in r) for r in found)) else None

        workers, validators = wait_until(rows, what, STEP_S)
        print(f"{time.monotonic() - began:5.1f} s: {what}", flush=True)
        return [*workers, *validators]

    machine.conductor()
    cluster = start_cluster()
    command = machine.start(
        *("cluster", "ray", "--address", cluster.address, "--model", server.spec()),
        *("--workers", "1:3", "--validators", 1, "--cpus", 0.5, "--slots", 2, "--idle", 3),
    )
    until("the minimum has joined", lambda workers, validators: workers == validators == ["idle"])

    # The first node is full, so the two workers that the queue calls for can only go on this one.
    doomed = add_node(cluster)
    run = machine.start("run", batch(machine, SIZE), "--audit", 0, "--json")
    before = until("the queue has brought the maximum", lambda workers, _: workers == ["busy"] * 3)
    assert {row.venue for row in before} == {"datacenter"}
    assert len({row.operator for row in before}) == 2

    cluster.remove_node(doomed, allow_graceful=False)
    until("two workers died with their node", lambda workers, _: workers.count("offline") == 2)
    add_node(cluster)
    after = until("Ray has restarted them", lambda workers, _: workers == ["busy"] * 3)
    assert {row.id for row in after} == {row.id for row in before}
    assert command.err.count("starting the worker") == 3

    gate.opened.set()
    result = run.json(STEP_S)
    assert (result["status"], result["answer"]) == ("complete", echoes(SIZE))
    until("it is back at the minimum", lambda workers, _: workers == ["idle", "offline", "offline"])
    assert "did not drain" not in command.err

    command.send_signal(signal.SIGINT)
    assert command.wait(STEP_S) == 0
    assert trio.run(nodes, machine) == ([], [])
    assert command.err.count("revoked the invite") == 2
    assert "Traceback" not in command.err

    # Every actor has given its share back, or this one would not be placed.
    failing = machine(
        *("cluster", "ray", "--address", cluster.address, "--workers", 1),
        *("--model", f"local:{machine.folder}"),
        timeout_s=STEP_S,
    )
    assert failing.returncode == 1, failing.stderr
    assert "cannot serve" in failing.stderr.splitlines()[-1]


if __name__ == "__main__":
    held = Gate()
    with model_server(held) as scripted, Machine(sys.argv[1]) as here:
        scenario(here, scripted, held)
