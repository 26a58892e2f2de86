"""Times a pod's cold boot, its restore from a snapshot, and a session's spawn.

    sudo .venv/bin/python benchmarks/pods.py

It needs the image from `frlm pods build`, and a host with KVM. An emulated processor is refused,
since its times say nothing about a real one.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

from frlm.home import Home
from frlm_protocol.codec import Decoder, encode
from frlm_protocol.errors import FrlmError
from frlm_protocol.sessions import CellDone, Exec, Open
from frlm_worker.pods import image
from frlm_worker.pods.machine import Machine, open_machine
from frlm_worker.pods.pod import Deadlines, ask
from frlm_worker.pods.pool import Pods, open_pods
from frlm_worker.sandbox.process import DEFAULT_MEMORY_BYTES


def is_emulated() -> bool:
    """QEMU names its software processor, and systemd tells it from QEMU on KVM."""
    if "TCG" in Path("/proc/cpuinfo").read_text():
        return True
    try:
        found = subprocess.run(["systemd-detect-virt", "--vm"], capture_output=True, text=True)
    except FileNotFoundError:
        return False
    return found.stdout.strip() in ("qemu", "bochs")


async def cold_boot(pods: Pods) -> float:
    built = image.find(Home().pods)
    return await until_answer(pods, lambda machine: machine.boot(built, DEFAULT_MEMORY_BYTES))


async def restore(pods: Pods) -> float:
    return await until_answer(pods, lambda machine: machine.restore(pods.warm))


async def until_answer(pods: Pods, start: Callable[[Machine], Awaitable[None]]) -> float:
    """From starting the jailer to the agent's first answer."""
    began = time.perf_counter()
    async with open_machine(pods.jails, pods.warm.guest_bytes) as machine:
        with machine.within(Deadlines().boot_s, "start"):
            await start(machine)
            await ask(machine)
        return time.perf_counter() - began


async def spawn(pods: Pods) -> float:
    """From asking for a sandbox, with none ready in the pool, to the end of its first cell."""
    began = time.perf_counter()
    async with pods.start((), 10) as sandbox:
        await sandbox.send(encode(Open("", (), 0, 10, may_recurse=False)))
        await sandbox.send(encode(Exec("pass", "<benchmark>", 0)))
        Decoder(CellDone).decode(await sandbox.receive())
        return time.perf_counter() - began


async def main(rounds: int) -> None:
    async with open_pods(Home().pods, ready=0) as pods:
        print("| What | p50 | p95 |\n|---|---|---|")
        for measure in (cold_boot, restore, spawn):
            times_ms = [1000 * await measure(pods) for _ in range(rounds)]
            p50 = statistics.median(times_ms)
            p95 = statistics.quantiles(times_ms, n=20, method="inclusive")[-1]
            print(f"| {measure.__name__.replace('_', ' ')} | {p50:.0f} ms | {p95:.0f} ms |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=40, choices=range(2, 1001), metavar="N")
    rounds = parser.parse_args().rounds
    if sys.platform == "linux" and is_emulated():
        sys.exit("This processor is emulated, so its times would mislead. Run this on real KVM.")
    try:
        trio.run(main, rounds)
    except FrlmError as error:
        sys.exit(str(error))
