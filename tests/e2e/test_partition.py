"""A swarm on a lossy network, with one worker killed, one frozen and the last cut off for a while.

Every process lives in a network namespace that this test makes, and that has no route out.
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.cli import Machine, Process, wait_until
from tests.support.swarm import batch, echoes

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() != 0 or not (shutil.which("ip") and shutil.which("nft")),
        reason="needs root, ip and nft",
    ),
]

HUB = "10.77.0.1"
MODEL_PORT = 8000
LOSS_PERCENT = 2
NAMES = ("killed", "frozen", "cut")


class Host:
    def __init__(self, stack):
        self.namespace = f"frlm-{secrets.token_hex(4)}"
        if subprocess.run(["ip", "netns", "add", self.namespace]).returncode:
            pytest.skip("this machine does not allow network namespaces")
        stack.callback(subprocess.run, ["ip", "netns", "delete", self.namespace], check=True)
        self.prefix = ("ip", "netns", "exec", self.namespace)
        self.ip("link set lo up")

    def ip(self, *commands):
        for command in commands:
            subprocess.run(["ip", "-n", self.namespace, *command.split()], check=True)

    def drop(self, percent):
        """Drops this share of the packets that come from other hosts, and of those sent to them."""
        chance = "" if percent == 100 else f"numgen random mod 100 < {percent}"
        rules = f"""
            flush ruleset
            add table inet faults
            add chain inet faults arriving {{ type filter hook input priority 0; }}
            add chain inet faults leaving {{ type filter hook output priority 0; }}
            add rule inet faults arriving iifname eth0 {chance} counter drop
            add rule inet faults leaving oifname eth0 {chance} counter drop
        """
        subprocess.run([*self.prefix, "nft", "-f", "-"], input=rules, text=True, check=True)


@pytest.fixture
def network():
    """The conductor's host, and one for each worker, on a bridge."""
    with ExitStack() as stack:
        hub, hosts = Host(stack), {name: Host(stack) for name in NAMES}
        hub.ip("link add br0 type bridge", f"address add {HUB}/24 dev br0", "link set br0 up")
        for number, (name, host) in enumerate(hosts.items(), 2):
            hub.ip(
                f"link add {name} type veth peer name eth0 netns {host.namespace}",
                f"link set {name} master br0 up",
            )
            host.ip(f"address add 10.77.0.{number}/24 dev eth0", "link set eth0 up")
            host.drop(LOSS_PERCENT)
        yield hub, hosts


def test_nothing_is_lost_or_wrong(network, tmp_path):
    hub, hosts = network
    with ExitStack() as stack:
        # Each worker has a model server on its own loopback, as a laptop would.
        module = (sys.executable, "-m", "tests.support.model_server")
        for name, host in hosts.items():
            command = [*host.prefix, *module, "--port", str(MODEL_PORT), "--delay-s", "0.1"]
            server = Process(command, tmp_path / name, cwd=Path(__file__).parents[2])
            stack.callback(server.wait)
            stack.callback(server.kill)
            wait_until(lambda server=server: server.out, "the model server")
        machine = stack.enter_context(Machine(tmp_path))

        def status():
            return machine.start("status", "--json", prefix=hub.prefix).json()

        def rows():
            return {worker["name"]: worker for worker in status()["workers"]}

        conductor = machine.start("conductor", "--listen", f"{HUB}:7465", prefix=hub.prefix)
        conductor.wait_for("listening on")
        code = machine.invite("--uses", 3)  # this dials nothing
        model = ("--model", f"openai:scripted@http://127.0.0.1:{MODEL_PORT}/v1", "--slots", 8)
        fleet = {
            name: machine.start("worker", code, "--name", name, *model, prefix=host.prefix)
            for name, host in hosts.items()
        }
        for name in NAMES:
            conductor.wait_for(f"worker {name} joined")

        run = machine.start("run", batch(machine, 1000), "--json", prefix=hub.prefix)
        wait_until(lambda: sum(row["completed"] for row in rows().values()) > 200)
        fleet["killed"].kill()
        fleet["frozen"].send_signal(signal.SIGSTOP)
        hosts["cut"].drop(100)
        wait_until(lambda: rows()["cut"]["state"] == "silent")
        assert run.poll() is None
        hosts["cut"].drop(LOSS_PERCENT)

        assert (run.json()["answer"], run.returncode) == (echoes(1000), 0)
        fleet["frozen"].send_signal(signal.SIGCONT)
        wait_until(lambda: rows()["frozen"]["state"] == "idle")
        assert sum(row["completed"] for row in rows().values()) == 1000
