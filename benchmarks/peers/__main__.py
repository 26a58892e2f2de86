"""Times frlm beside rlms, dspy.RLM, Dask and Ray, which have an environment of their own.

    python -m venv PEERS && PEERS/bin/pip install -r benchmarks/peers/requirements.txt
    FRLM_PEERS=PEERS python -m benchmarks.peers [CASE...]

The cases are one, loop, batch, raised, instant, large and jobs.

The recursive runtimes share one scripted server. Its root writes each the same cell, which counts
the replies that are right. They take turns, and each time is of the whole process.
"""

import itertools
import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.cases import run_cases
from benchmarks.empty import SLOTS, empty_batch, start_empty_workers
from frlm_worker.pacing.concurrency import MAX_SLOTS
from tests.support.cli import Machine
from tests.support.model_server import Answer, ModelServer, Received, model_server
from tests.support.namespaces import LOOPBACK_ONLY
from tests.support.roots import cell

TIMEOUT_S = 900
DRIVERS = Path(__file__).with_name("drivers.py")
# As many as frlm will have in flight, and fewer, since a peer may be at its best well below that.
RAISED = [f"{name} at {at_once}" for name in ("rlms", "dspy") for at_once in (64, MAX_SLOTS)]

_tags = itertools.count()  # no run repeats a prompt, so no cache answers


def scripted(delay_s: float, in_a_loop: bool) -> Callable[[Received], Answer | str]:
    def script(request: Received) -> Answer | str:
        if request.body["model"] == "sub":
            return Answer(request.prompt, delay_s)
        size, tag = re.search(r"Ask (\d+) with tag (\d+)", json.dumps(request.body)).groups()
        asking = "[llm_query(each) for each in prompts]"
        if size != "1" and not in_a_loop:
            asking = "llm_query_batched(prompts)"
        code = (
            f"prompts = [f'{tag} {{n}}' for n in range({size})]\n"
            f"right = str(sum(a == b for a, b in zip(prompts, {asking})))\n"
        )
        if request.body["model"] == "dspy":
            return f"<plan>\nAsk.\n</plan>\n\n<code>\n{code}SUBMIT(answer=right)\n</code>"
        return cell(f"{code}answer['content'] = right + context[:0]\nanswer['ready'] = True")

    return script


def peer(machine: Machine, name: str, *arguments: object, prefix: tuple[str, ...] = ()) -> object:
    python = Path(os.environ["FRLM_PEERS"], "bin", "python").absolute()
    env = machine.env | {
        "HOME": str(machine.folder),
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "RAY_TMPDIR": str(machine.folder),
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    command = [*prefix, python, DRIVERS, name, json.dumps(arguments)]
    done = subprocess.run(
        command, cwd=machine.folder, env=env, capture_output=True, text=True, timeout=TIMEOUT_S
    )
    if done.returncode:
        raise SystemExit(f"{name} failed: {done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def ask(
    machine: Machine, server: ModelServer, runtime: str, size: int, *flags: str
) -> tuple[float, int]:
    """The time taken, and how many replies were right. The flags are for frlm."""
    question, started = f"Ask {size} with tag {next(_tags)}.", time.perf_counter()
    name, _, at_once = runtime.partition(" at ")
    if name == "frlm":
        models = "--root", server.spec("root"), "--model", server.spec("sub"), *flags
        text = machine.write("context.txt", "some text")
        right = machine.json("ask", question, text, *models, timeout_s=TIMEOUT_S)["answer"]
    else:
        right = peer(machine, name, server.url, question, int(at_once or 0))
    return time.perf_counter() - started, int(right)


def race(
    size: int, delay_s: float, peers: list[str], repeats: int, *, in_a_loop: bool = False
) -> Callable[[Machine], str]:
    flags = ["--look-ahead"] * in_a_loop

    def case(machine: Machine) -> str:
        results: dict[str, list[tuple[float, int]]] = {name: [] for name in ("frlm", *peers)}
        machine.env.pop("PYTHONDONTWRITEBYTECODE", None)  # or a checkout compiles at every start
        with model_server(scripted(delay_s, in_a_loop), record=False) as server:
            for name in results:
                ask(machine, server, name, 1)  # so that each finds its files in memory
            for _, name in itertools.product(range(repeats), results):
                results[name].append(ask(machine, server, name, size, *flags))
        if any(right != size for _, right in results["frlm"]):
            raise SystemExit(f"frlm's replies were wrong: {results['frlm']}")
        times = {name: statistics.median(s for s, _ in runs) for name, runs in results.items()}
        lines = []
        for name, taken_s in times.items():
            right = min(right for _, right in results[name])
            ratio = f"{taken_s / times['frlm']:.1f} times frlm's" if right == size else "unfinished"
            lines.append(f"  {name}: {taken_s:.2f} s, {ratio}; {right:,} right")
        return "\n".join([f"{size:,} at {delay_s * 1000:g} ms, the median of {repeats}", *lines])

    return case


def jobs(machine: Machine) -> str:
    """Each system is up, and has done one batch, before it is timed."""
    size, workers, repeats = 5000, 2, 3
    with Machine(machine.folder / "frlm") as own:
        own.conductor()
        start_empty_workers(own, workers)
        runs = [empty_batch(own, size, f"{repeat}") for repeat in range(repeats + 1)]
    rates = {
        "frlm": [size / taken_s for taken_s in runs[1:]],
        "dask": peer(machine, "dask", size, workers, repeats, False),
        "dask, unqueued": peer(machine, "dask", size, workers, repeats, True),
        "ray": peer(machine, "ray", size, workers, repeats, prefix=LOOPBACK_ONLY),
    }
    medians = {name: statistics.median(found) for name, found in rates.items()}
    lines = [
        f"  {name}: {rate:,.0f} a second; frlm's is {medians['frlm'] / rate:.2f} times that"
        for name, rate in medians.items()
    ]
    return "\n".join([f"{size:,} empty jobs on {workers} workers ({SLOTS} slots in frlm)", *lines])


CASES = {
    "one": race(1, 0, ["rlms", "dspy"], 7),
    "loop": race(200, 0.1, ["rlms"], 3, in_a_loop=True),
    "batch": race(2000, 0.1, ["rlms"], 3),
    "raised": race(2000, 0.1, ["dspy", *RAISED], 1),
    "instant": race(10_000, 0, ["rlms"], 3),
    "large": race(40_000, 0.5, ["rlms"], 1),
    "jobs": jobs,
}


if __name__ == "__main__":
    if "FRLM_PEERS" not in os.environ:
        raise SystemExit(__doc__)
    run_cases(CASES, __doc__)
