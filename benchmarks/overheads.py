"""What frlm's own machinery costs: over a million calls, for a child's sandbox, and for tracing.

python -m benchmarks.overheads [million] [child] [tracing]
"""

import statistics
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import trio

import frlm
from benchmarks.cases import run_cases
from benchmarks.empty import empty_batch, start_empty_workers
from frlm_traces.catalog import Catalog
from frlm_traces.spans import Spans
from frlm_traces.store import Store
from tests.support.cli import Machine
from tests.support.model_server import model_server
from tests.support.roots import cell
from tests.support.swarm import batch, echoes


def million(machine: Machine) -> str:
    """Each size has a conductor and a home of its own."""
    found = {}
    for size in (100_000, 1_000_000):
        with Machine(machine.folder / str(size)) as own:
            conductor = own.conductor()
            start_empty_workers(own, 1)
            found[size] = empty_batch(own, size, "p") / size, peak_bytes(conductor.pid)
    (small_s, small_bytes), (large_s, large_bytes) = found.values()
    return (
        f"a call takes {large_s * 1e6:.0f} µs in a batch of a million, {large_s / small_s:.2f} "
        f"times the {small_s * 1e6:.0f} µs in 100,000; the conductor's peak is "
        f"{large_bytes / 1e6:.0f} MB against {small_bytes / 1e6:.0f} MB"
    )


def peak_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def child(machine: Machine) -> str:
    """From the start of a child run until its sandbox has run a cell and its root is asked."""
    count = 300
    program = machine.write("children.py", f"FINAL([rlm_query(str(n)) for n in range({count})])")
    with model_server(lambda _: cell("FINAL(query)")) as server:
        answer = machine.json("run", program, "--root", server.spec(), timeout_s=600)["answer"]
    assert answer == [str(n) for n in range(count)]
    with Store(machine.home) as store:
        spans, number = Spans(store), Catalog(store).find("last").number
        began = {span.id: span.start_ns for span in spans.named(number, "Run.Init")}
        waits_ms = [
            (turn.start_ns - began[turn.parent]) / 1e6 for turn in spans.named(number, "Run.Decode")
        ]
    assert len(waits_ms) == count
    median, p95 = statistics.median(waits_ms), statistics.quantiles(waits_ms, n=20)[-1]
    return f"a child's sandbox starts in {median:.0f} ms, and {p95:.0f} ms at p95"


def tracing(machine: Machine) -> str:
    """frlm has no switch for it, so the untraced runs have packing and commits patched out.

    They still make their spans, which the run itself reads, so that part is not in the figure.
    """
    size, slots, repeats = 800, 8, 3
    program = machine.folder / batch(machine, size)

    async def run_s(home: Path, spec: str) -> float:
        async with frlm.connect(home=home) as client:
            started = time.perf_counter()
            result = await client.run(program, model=spec, slots=slots)
            assert result.answer == echoes(size)
            return time.perf_counter() - started

    taken_s: dict[bool, list[float]] = {True: [], False: []}
    with model_server(delay_s=0.1, record=False) as server:
        for turn in range(2 * repeats):
            traced = turn % 2 == 0
            with ExitStack() as patches:
                if not traced:
                    for name in ("tracing.Trace.write", "journal._write"):
                        patches.enter_context(patch(f"frlm_traces.{name}", lambda *_: None))
                taken_s[traced].append(trio.run(run_s, machine.folder / str(turn), server.spec()))
    with Store(machine.folder / "1") as untraced:
        assert not untraced.query("SELECT 1 FROM spans"), "the patches did not stop the tracing"
    with Store(machine.folder / "0") as used, Store(machine.folder / "empty") as empty:
        each_bytes = (used.used_bytes() - empty.used_bytes()) / size
    on_s, off_s = map(statistics.median, taken_s.values())
    return (
        f"{size} calls of 100 ms on {slots} slots take {on_s:.2f} s traced and {off_s:.2f} s not, "
        f"{on_s / off_s - 1:+.1%}, and store {each_bytes:,.0f} bytes each"
    )


if __name__ == "__main__":
    run_cases({"million": million, "child": child, "tracing": tracing}, __doc__)
