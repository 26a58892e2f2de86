"""Times real processes that meet through nostr-sdk's relay, on loopback, against a scripted model.

    python -m benchmarks.relay [batch] [loss] [large] [events]

Each figure by relay stands beside the same one without the relay, or without the fault.
"""

import itertools
import statistics
import time
from collections.abc import Callable

from benchmarks.cases import run_cases
from benchmarks.swarm import run_s, timed
from tests.support.cli import Machine, Process
from tests.support.model_server import ModelServer, Received, model_server
from tests.support.relays import SdkRelay

REPEATS = 3
IDLE_S = 10
WAYS = ("direct", "relay")


def join(machine: Machine, server: ModelServer, via: str, slots: int = 32) -> Process:
    code = machine.invite("--via", via)
    return machine.worker("--model", server.spec(), "--slots", slots, code=code)


def either_way(machine: Machine, server: ModelServer, act: Callable[[], object]) -> list[float]:
    """The median time with one worker on a direct link, and with one by relay, taken in turns."""
    taken_s: dict[str, list[float]] = {via: [] for via in WAYS}
    with SdkRelay() as relay:
        machine.conductor("--relay", relay.url)
        for via in WAYS * REPEATS:
            worker = join(machine, server, via)
            taken_s[via].append(timed(act))
            worker.terminate()
            worker.wait()
    return [statistics.median(taken_s[via]) for via in WAYS]


def batch(machine: Machine) -> str:
    with model_server(delay_s=0.1, record=False) as server:
        direct_s, relay_s = either_way(machine, server, lambda: run_s(machine, 1000))
    return (
        f"1,000 calls of 100 ms on 32 slots take {relay_s / direct_s:.2f} times as long by relay "
        f"({relay_s:.1f} s against {direct_s:.1f} s)"
    )


def large(machine: Machine) -> str:
    program = machine.write("large.py", 'assert llm_query("x" * 10**6) == "1000000"; FINAL(0)')
    with model_server(lambda request: str(len(request.prompt)), window_tokens=10**6) as server:
        direct_s, relay_s = either_way(
            machine, server, lambda: machine.json("run", program, "--no-cache")
        )
    return f"a run with a 1 MB prompt takes {relay_s:.1f} s by relay, against {direct_s:.1f} s"


def loss(machine: Machine) -> str:
    arrivals: list[float] = []

    def script(request: Received) -> str:
        arrivals.append(time.monotonic())
        return request.prompt

    def longest_pause_s(fault: Callable[[], None]) -> float:
        def strike() -> None:
            server.wait_until(lambda: len(arrivals) >= 300)
            fault()

        arrivals.clear()
        run_s(machine, 1000, strike)
        return max(later - earlier for earlier, later in itertools.pairwise(arrivals))

    with SdkRelay() as first, SdkRelay() as second, model_server(script, delay_s=0.1) as server:
        machine.conductor("--relay", first.url, "--relay", second.url)
        join(machine, server, "relay")
        calm_s, lost_s = longest_pause_s(lambda: None), longest_pause_s(first.kill)
    return (
        f"losing one of two relays, the model waits at most {lost_s:.2f} s for its next call "
        f"(against {calm_s:.2f} s with both)"
    )


def events(machine: Machine) -> str:
    record = machine.folder / "events.jsonl"

    def count(act: Callable[[], object]) -> int:
        before = record.read_text().count("\n")
        act()
        return record.read_text().count("\n") - before

    with SdkRelay(record=record) as relay, model_server(delay_s=0.1) as server:
        machine.conductor("--relay", relay.url)
        join(machine, server, "relay")
        idle, busy = count(lambda: time.sleep(IDLE_S)), count(lambda: run_s(machine, 1000))
    return (
        f"an idle worker and its conductor send {idle * 60 // IDLE_S} events a minute between "
        f"them, and 1,000 calls on 32 slots take {busy:,}"
    )


CASES = {"batch": batch, "loss": loss, "large": large, "events": events}


if __name__ == "__main__":
    run_cases(CASES, __doc__)
