"""What only pods do, on real microVMs. The sandbox contract suite has the rest."""

import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import trio

from frlm_protocol.errors import SandboxError
from frlm_worker.pods import api, janitor
from frlm_worker.pods.machine import USERS, Machine
from frlm_worker.pods.pool import open_pods
from frlm_worker.sandbox.sandbox import SandboxLost
from tests.support.cells import Session, open_session
from tests.support.pods import (
    FOLDER,
    MEMORY_BYTES,
    deadlines,
    jails_and_cgroups,
    microvm,
    open_test_pods,
    warm_snapshot,
)

pytestmark = microvm

LOOK = "print(kept, open('note').read())"
DRAW = "import os, random; print(os.urandom(16).hex(), random.random())"
WORKER = """
import sys, trio
from pathlib import Path
from frlm_worker.pods.machine import Snapshot
from frlm_worker.pods.pool import open_pods
from tests.support.pods import FOLDER, deadlines

async def main():
    warm = Snapshot(Path(sys.argv[1]))
    async with open_pods(Path(FOLDER), ready=0, deadlines=deadlines(), warm=warm) as pods:
        async with pods.start((), 1) as sandbox:
            print(sandbox.pod.machine.process.pid, pods.jails.group, flush=True)
            await trio.sleep_forever()

trio.run(main)
"""


async def until(condition):
    with trio.fail_after(120):
        while not condition():
            await trio.sleep(0.1)


def hardware(machine):
    with api.short_path(machine.jail, api.API_SOCKET) as path:
        client = api.library().Api(path)
        try:
            return client.vm_config.get().json()
        finally:
            client.close()


async def test_a_pod_is_jailed_with_no_network_and_a_read_only_root(tmp_path):
    (tmp_path / "secret").write_text("the host's")
    async with open_test_pods() as pods, open_session(pods) as session:
        machine = session.sandbox.pod.machine
        process, config = psutil.Process(machine.process.pid), hardware(machine)
        assert process.uids().effective in USERS
        assert await trio.Path(f"/proc/{process.pid}/root").samefile(machine.jail)
        assert config["network-interfaces"] == []
        assert config["machine-config"]["vcpu_count"] == 1
        (cgroup,) = filter(Path.is_dir, janitor.cgroup_of(pods.jails.path).iterdir())
        assert (cgroup / "cgroup.procs").read_text().split().count(str(process.pid)) == 1
        assert int((cgroup / "memory.max").read_text()) == MEMORY_BYTES + (256 + 128) * 2**20
        assert (cgroup / "cpu.max").read_text() == "150000 100000\n"
        read_only = {drive["drive_id"]: drive["is_read_only"] for drive in config["drives"]}
        assert read_only == {"root": True, "scratch": False}
        seen = await session.output(f"import os; print(os.path.exists('{tmp_path}/secret'))")
        assert seen == "False"
        await session.output("""
            from importlib.util import find_spec
            assert all(map(find_spec, ["numpy", "pandas", "regex", "scipy", "sklearn"]))
        """)
    assert not jails_and_cgroups()
    assert not process.is_running()


async def test_a_session_is_saved_restored_and_forked_with_fresh_randomness():
    async with open_test_pods() as pods:
        async with open_session(pods) as first:
            await first.output("kept = [1]; open('note', 'w').write('before')")
            snapshot = await pods.snapshot(first.sandbox)
            await first.output("kept.append(2); open('note', 'w').write('after')")
            async with pods.fork(first.sandbox, 60) as copy:
                assert await Session(copy).output(f"kept.append(3); {LOOK}") == "[1, 2, 3] after"
                draws = [(await each.output(DRAW)).split() for each in (first, Session(copy))]
            assert await first.output(LOOK) == "[1, 2] after"
        async with pods.restore(snapshot, 60) as restored:
            assert await Session(restored).output(LOOK) == "[1] before"
    (entropy, seeded), (other_entropy, other_seeded) = draws
    assert entropy != other_entropy
    assert seeded == other_seeded


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
async def test_a_session_whose_pod_fails_is_lost_and_not_blamed(fault):
    async with (
        open_test_pods(answer_s=10, between_checks_s=1) as pods,
        open_session(pods) as session,
    ):
        session.sandbox.pod.machine.process.send_signal(fault)
        with pytest.raises(SandboxLost, match="health check"):
            await session.run("print(1)")
        assert not session.sandbox.pod.machine.jail.exists()


async def test_the_pool_replaces_a_dead_pod_and_hands_out_a_ready_one():
    async with open_test_pods(ready=1) as pods:
        await until(lambda: pods.ready)
        (dead,) = pods.ready
        dead.machine.process.kill()
        await until(lambda: pods.ready and dead not in pods.ready)
        (waiting,) = pods.ready
        async with open_session(pods) as session:
            assert session.sandbox.pod is waiting
            assert await session.output("print(6 * 7)") == "42"


async def test_a_pod_that_fails_to_start_is_tried_again(monkeypatch):
    restore, failures = Machine.restore, [True] * 5

    async def failing(machine, snapshot):
        if failures and failures.pop():
            machine.process.kill()
        await restore(machine, snapshot)

    monkeypatch.setattr(Machine, "restore", failing)
    async with open_test_pods() as pods:
        with pytest.raises(SandboxError, match="No pod can start"):
            async with open_session(pods):
                pass
        assert len(failures) == 2
        async with open_session(pods) as session:
            assert await session.output("print(6 * 7)") == "42"
        assert not any(map(Path.is_dir, janitor.cgroup_of(pods.jails.path).iterdir()))


async def test_nothing_is_left_of_a_killed_worker():
    command = [sys.executable, "-c", WORKER, (await warm_snapshot()).folder]
    worker = await trio.lowlevel.open_process(command, stdout=subprocess.PIPE)
    async with worker.stdout as said:
        pids = [int(word) for word in (await said.receive_some()).split()]
    assert len(pids) == 2
    assert jails_and_cgroups()
    worker.kill()
    await worker.wait()
    await until(lambda: not jails_and_cgroups() and not any(map(psutil.pid_exists, pids)))


async def test_a_host_whose_guest_does_not_boot_in_time_refuses():
    with pytest.raises(SandboxError, match=r"did not boot in 0\.05 s"):
        async with open_pods(Path(FOLDER), 2**27, deadlines=deadlines(boot_s=0.05)):
            pass
    assert not jails_and_cgroups()
