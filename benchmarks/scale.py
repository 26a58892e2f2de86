"""Times one conductor with more and more workers, on loopback, against scripted models.

    python -m benchmarks.scale [speedup] [crowd] [--sizes N...] [--call-s S] [--calls N] [--audit F]
                               [--nice N]

The journal, signatures and the sandbox are on, and every answer is checked. No worker is trusted.
`benchmarks.scheduler` goes on from here, to fleets that one machine cannot hold.
"""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import psutil
import trio
from msgspec.structs import replace

from benchmarks.cases import run_cases
from frlm_conductor.nodes.admission import create_invite
from frlm_protocol.invites import InviteCode
from frlm_traces.store import Store
from tests.support.cli import Machine
from tests.support.model_server import Answer, ModelServer, Received, model_server
from tests.support.swarm import batch, echoes, start_workers

SLOTS = 4
CROWD_PROCESSES = 4
STARTED_AT_ONCE = 8
RUN_TIMEOUT_S = 900


class PunctualServer(ModelServer):
    """Reads new requests between every few replies.

    The plain one sends all that are due first. With 256 due together, that added 50 ms to each
    call, and the calls then fell due together again.
    """

    _turnstile = trio.Semaphore(4)

    async def _complete(self, stream: trio.SocketStream, request: Received) -> Answer | None:
        answer = await super()._complete(stream, request)
        async with self._turnstile:
            return answer


def run_s(machine: Machine, size: int, audit: float | None) -> float:
    """A whole `frlm run`, from the command to its exit."""
    options = () if audit is None else ("--audit", audit)
    started = time.monotonic()
    done = machine(
        "run", batch(machine, size), "--no-cache", "--json", *options, timeout_s=RUN_TIMEOUT_S
    )
    taken_s = time.monotonic() - started
    if done.returncode or json.loads(done.stdout)["answer"] != echoes(size):
        raise SystemExit(f"a batch of {size:,} came back wrong: {done.stderr}")
    return taken_s


def speedup(
    machine: Machine,
    sizes: Sequence[int] = (1, 2, 4, 8, 16, 32, 64),
    call_s: float = 1.0,
    calls: int = 20,
    audit: float | None = None,
    nice: int = 0,
) -> str:
    """`frlm worker` processes under one invite. A lone operator has no peer to be audited by.

    With `nice`, the conductor and the model server go before the workers, whose cores they share.
    """
    lines = [f"workers of {SLOTS} slots, {calls} calls of {call_s:g} s a slot"]
    with model_server(kind=PunctualServer, delay_s=call_s, record=False) as server:
        machine.conductor()
        code, joined, one_s = machine.invite("--uses", max(sizes)), 0, None
        for size in sorted({1, *sizes}):
            while joined < size:
                names = [f"w{n}" for n in range(joined, min(size, joined + STARTED_AT_ONCE))]
                specs = dict.fromkeys(names, server.spec())
                for worker in start_workers(machine, specs, "--slots", SLOTS, code=code).values():
                    psutil.Process(worker.pid).nice(nice)
                    joined += 1
            everyone = [psutil.Process(), *psutil.Process().children()]
            before_s = sum(map(processor_s, everyone))
            taken_s = run_s(machine, size * SLOTS * calls, audit)
            cpu_s = sum(map(processor_s, everyone)) - before_s
            one_s = one_s or taken_s
            lines.append(
                f"{size:>6,} in {taken_s:.2f} s: {size * one_s / taken_s:.1f} times as fast, "
                f"{one_s / taken_s:.1%} of the ideal; slots {calls * call_s / taken_s:.1%} busy; "
                f"{cpu_s:.1f} s of CPU in the conductor, the workers and the model server"
            )
    return "\n".join(lines)


def crowd(
    machine: Machine,
    sizes: Sequence[int] = (1000,),
    call_s: float = 1.0,
    calls: int = 20,
    audit: float | None = None,
    nice: int = 0,
) -> str:
    """One-slot workers, each with an invite of its own, so that they audit one another."""
    lines = [f"{calls} calls of {call_s:g} s a slot"]
    for size in sizes:
        with Machine(machine.folder / str(size)) as fresh:
            lines += _time_crowd(fresh, size, call_s, size * calls, audit, nice)
    return "\n".join(lines)


def _time_crowd(
    machine: Machine, size: int, call_s: float, calls: int, audit: float | None, nice: int
) -> list[str]:
    conductor = psutil.Process(machine.conductor().pid)
    codes = invites(machine, size)
    with ExitStack() as stack:
        resident = stack.enter_context(_watch_memory(conductor))
        empty_bytes, empty_cpu_s = conductor.memory_info().rss, processor_s(conductor)
        command = [sys.executable, "-m", "benchmarks.crowd", str(call_s)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        hosts = [
            stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(CROWD_PROCESSES)
        ]
        for number, host in enumerate(hosts):
            stack.callback(host.kill)
            psutil.Process(host.pid).nice(nice)
            print(*codes[number::CROWD_PROCESSES], file=host.stdin, flush=True)
        if any(host.stdout.readline() != "joined\n" for host in hosts):
            raise SystemExit("some of the workers did not join")
        link_bytes = (conductor.memory_info().rss - empty_bytes) / size
        joined_cpu_s = processor_s(conductor)
        taken_s = run_s(machine, calls, audit)
        run_cpu_s = processor_s(conductor) - joined_cpu_s
        reports = [json.loads(host.communicate("\n")[0]) for host in hosts]
    # A call counts for its nominal length, so a worker that is slow to wake gains nothing by it.
    began = [at for report in reports for at in report["began"]]
    busy_s, span_s = len(began) * call_s / size, max(began) + call_s - min(began)
    return [
        f"{size:,} workers: slots {busy_s / span_s:.1%} busy from the first call to the last, "
        f"{busy_s / taken_s:.1%} over the whole command ({taken_s:.1f} s)",
        f"  {len(began) / span_s:,.0f} calls a second; {len(began) - calls:,} of {len(began):,} "
        f"were audits or hedges; {sum(report['rejoins'] for report in reports)} links dropped",
        f"  the conductor: at most {max(resident) / 1e6:.0f} MB, {link_bytes / 1e3:.0f} KB a link; "
        f"{(joined_cpu_s - empty_cpu_s) / size * 1e3:.1f} ms of CPU a join, "
        f"{run_cpu_s / len(began) * 1e3:.2f} ms a call",
    ]


def invites(machine: Machine, count: int) -> list[str]:
    """As `frlm invite` makes them, without a process for each."""
    first = InviteCode.decode(machine.invite())
    with Store(machine.home) as store:
        store.query("PRAGMA synchronous = OFF")  # on this connection only, which is not timed
        secrets = [
            create_invite(store, "worker", "edge", trusted=False, uses=1, lifetime_s=3600)
            for _ in range(count)
        ]
    return [replace(first, secret=secret).encode() for secret in secrets]


def processor_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


@contextmanager
def _watch_memory(process: psutil.Process) -> Iterator[list[int]]:
    """Its resident bytes, ten times a second."""
    samples, over = [process.memory_info().rss], threading.Event()

    def watch() -> None:
        while not over.wait(0.1):
            samples.append(process.memory_info().rss)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield samples
    finally:
        over.set()
        thread.join()


if __name__ == "__main__":
    run_cases(
        {"speedup": speedup, "crowd": crowd},
        __doc__,
        sizes={"type": int, "nargs": "+", "help": "the numbers of workers"},
        call_s={"type": float, "help": "how long the model takes; 1 unless given"},
        calls={"type": int, "help": "for each slot; 20 unless given"},
        audit={"type": float, "help": "as for `frlm run`, whose default holds unless given"},
        nice={"type": int, "help": "lowers the workers' priority by this much"},
    )
