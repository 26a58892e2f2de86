"""What waiting costs: `python -m benchmarks.waiting [RUNS]`.

First, how long a small run takes alone, and beside a tree of children that each hold a sandbox.

Then the CPU of runs that only wait. Each has a client that follows it, and asks one sub-query of a
model that never answers. Those that get no sandbox wait for one. The conductor, its worker and the
clients share this process.
"""

import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import psutil
import trio

from frlm_protocol.tasks import background
from tests.support.league import League, batch, open_league
from tests.support.roots import cell

SETTLING_S = 8
MEASURED_S = 10
CHILDREN = 300
CHILD_S = 3


def cpu_s() -> tuple[float, float]:
    """Of this process, and of the sandboxes."""
    me = psutil.Process()
    others = sum(sum(each.cpu_times()[:2]) for each in me.children(recursive=True))
    return sum(me.cpu_times()[:2]), others


async def never(_request: object) -> None:
    await trio.sleep_forever()


async def measure(runs: int) -> None:
    await trio.sleep(SETTLING_S)
    before = cpu_s()
    await trio.sleep(MEASURED_S)
    own, sandboxes = ((now - then) / MEASURED_S for now, then in zip(cpu_s(), before, strict=True))
    print(f"{runs} runs: {own:.1%} of a core in the conductor, {sandboxes:.1%} in sandboxes")


async def small_run_s(league: League) -> float:
    times = []
    for _ in range(7):
        began = trio.current_time()
        await league.run(batch(10), no_cache=True)
        times.append(trio.current_time() - began)
    return statistics.median(times)


async def beside_a_tree(folder: Path) -> None:
    async def root(_request: object) -> str:
        await trio.sleep(CHILD_S)
        return str(cell("FINAL(1)"))

    async with open_league(folder) as league, background() as nursery:
        await league.worker("reader", trusted=True)
        roots = await league.worker("root", root, trusted=True, root=True, model="r", slots=512)
        alone_s = await small_run_s(league)
        tree = folder / "tree.py"
        tree.write_text(f"rlm_query_batched([str(n) for n in range({CHILDREN})])")
        nursery.start_soon(league.client.run, tree)
        while roots.jobs < 24:
            await trio.sleep(0.1)
        beside_s = await small_run_s(league)
    print(f"A small run: {alone_s:.2f} s alone, {beside_s:.2f} s beside {CHILDREN} children")


async def only_waiting(runs: int, folder: Path) -> None:
    program = folder / "program.py"
    program.write_text("llm_query('never answered')")
    async with open_league(folder) as league, background() as nursery:
        await league.worker("slow", never, trusted=True, slots=runs)
        await measure(0)
        for _ in range(runs):
            nursery.start_soon(partial(league.client.run, program, no_cache=True))
        while league.conductor.registry.count_live() < runs:
            await trio.sleep(0.1)
        await measure(runs)


if __name__ == "__main__":
    for case in (beside_a_tree, partial(only_waiting, int(sys.argv[1]) if sys.argv[1:] else 128)):
        with tempfile.TemporaryDirectory() as scratch:
            trio.run(case, Path(scratch))
