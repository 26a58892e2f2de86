"""Times a swarm of real processes on loopback, against scripted models of a known speed.

    python -m benchmarks.swarm [frozen] [uneven] [rejoin] [batch] [help]

Each fault is compared with the same swarm without it, in the same run. Every answer is checked.
"""

import signal
import statistics
import time
from collections.abc import Callable

from benchmarks.cases import run_cases
from tests.support.cli import Machine, wait_until
from tests.support.model_server import model_server
from tests.support.swarm import batch, echoes, start_workers

REPEATS = 5
JOURNALLED_CALLS = 100_000
RUN_TIMEOUT_S = 900


def timed(act: Callable[[], object]) -> float:
    started = time.monotonic()
    act()
    return time.monotonic() - started


def run_s(machine: Machine, size: int, meanwhile: Callable[[], None] = lambda: None) -> float:
    """A whole `frlm run`, from the command to its exit."""
    started = time.monotonic()
    run = machine.start("run", batch(machine, size), "--no-cache", "--json")
    meanwhile()
    result = run.json(RUN_TIMEOUT_S)
    taken_s = time.monotonic() - started
    if result["answer"] != echoes(size):
        raise SystemExit(f"a batch of {size:,} came back wrong: {run.err}")
    return taken_s


def frozen(machine: Machine) -> str:
    """One of three workers is killed. Another is frozen; or, to compare with, killed too."""
    with model_server(delay_s=0.1) as server:
        machine.conductor()
        machine.worker("--model", server.spec(), "--slots", 32)

        def with_fault(fault: signal.Signals) -> float:
            specs = dict.fromkeys(("first", "second"), server.spec())
            fleet = start_workers(machine, specs, "--slots", 32)
            server.requests.clear()

            def strike() -> None:
                # Near the end, so that no other work hides the wait for the frozen worker's calls.
                server.wait_until(lambda: len(server.requests) >= 900)
                fleet["first"].kill()
                fleet["second"].send_signal(fault)

            return run_s(machine, 1000, strike)

        killed_s, frozen_s = with_fault(signal.SIGKILL), with_fault(signal.SIGSTOP)
    return (
        f"a frozen worker delays 1,000 calls by {frozen_s - killed_s:.1f} s "
        f"({frozen_s:.1f} s against {killed_s:.1f} s if it dies)"
    )


def uneven(machine: Machine) -> str:
    size, slots, fast_s, slow_s = 2000, 4, 0.25, 2.5
    with model_server(delay_s=fast_s) as fast, model_server(delay_s=slow_s) as slow:
        machine.conductor()
        specs = {"slow": slow.spec(), **{f"fast-{n}": fast.spec() for n in range(9)}}
        start_workers(machine, specs, "--slots", slots)
        taken_s = run_s(machine, size)
    ideal_s = size / (9 * slots / fast_s + slots / slow_s)
    return (
        f"with 1 worker in 10 ten times slower, {size:,} calls take {taken_s / ideal_s:.2f} times "
        f"the ideal ({taken_s:.1f} s against {ideal_s:.1f} s)"
    )


def rejoin(machine: Machine) -> str:
    with model_server(record=False) as server:
        conductor, code = machine.conductor(), machine.invite()
        arguments = ("worker", code, "--name", "laptop", "--model", server.spec(), "--slots", 64)

        def join_s() -> float:
            """From starting the worker until the conductor has its offer."""
            joins, started = conductor.err.count("laptop joined"), time.monotonic()
            worker = machine.start(*arguments)
            wait_until(lambda: conductor.err.count("laptop joined") > joins)
            taken_s = time.monotonic() - started
            worker.kill()
            worker.wait()
            return taken_s

        empty_s = statistics.median(join_s() for _ in range(REPEATS))
        worker = machine.start(*arguments)
        run_s(machine, JOURNALLED_CALLS)
        worker.kill()
        worker.wait()
        full_s = statistics.median(join_s() for _ in range(REPEATS))
    return (
        f"rejoining with {JOURNALLED_CALLS:,} calls in the journal takes {full_s / empty_s:.2f} "
        f"times as long as with none ({full_s:.2f} s against {empty_s:.2f} s, start-up included)"
    )


def plain_batch(machine: Machine) -> str:
    size, slots, delay_s = 2000, 64, 0.1
    with model_server(delay_s=delay_s, record=False) as server:
        machine.conductor()
        start_workers(machine, dict.fromkeys("ab", server.spec()), "--slots", slots)
        taken_s = statistics.median(run_s(machine, size) for _ in range(REPEATS))
    ideal_s = size * delay_s / (2 * slots)
    return (
        f"{size:,} calls of 100 ms on two workers of {slots} slots take {taken_s:.1f} s, "
        f"{taken_s / ideal_s:.2f} times the ideal"
    )


def help_page(machine: Machine) -> str:
    taken_s = statistics.median(
        timed(lambda: machine("--help").check_returncode()) for _ in range(REPEATS)
    )
    return f"frlm --help takes {taken_s:.2f} s"


CASES = {
    "frozen": frozen,
    "uneven": uneven,
    "rejoin": rejoin,
    "batch": plain_batch,
    "help": help_page,
}


if __name__ == "__main__":
    run_cases(CASES, __doc__)
