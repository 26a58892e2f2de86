"""Times `frlm trace replay` of a run of 10,000 calls, from the process's start to its end.

    python -m benchmarks.replay

The run is recorded against a scripted server, which is gone before the replays begin.
"""

import argparse
import resource
import statistics
import tempfile
import time

from tests.support.cli import Machine
from tests.support.model_server import echo, model_server

TIMEOUT_S = 600
PROGRAM = "FINAL(sum(map(len, llm_query_batched([f'Call {{n}}' for n in range({calls})]))))"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Machine(folder) as machine:
        program = machine.write("calls.py", PROGRAM.format(calls=given.calls))
        with model_server(echo) as server:
            recorded = machine.json("run", program, "--model", server.spec(), timeout_s=TIMEOUT_S)
        walls_s, cpus_s = [], []
        for _ in range(given.repeats):
            start_s, start_cpu_s = time.perf_counter(), _children_cpu_s()
            replayed = machine.json("trace", "replay", "last", timeout_s=TIMEOUT_S)
            walls_s.append(time.perf_counter() - start_s)
            cpus_s.append(_children_cpu_s() - start_cpu_s)
            assert replayed["answer"] == recorded["answer"]
    print(
        f"{recorded['usage']['calls']:,} calls replayed in {statistics.median(walls_s):.2f} s "
        f"(median; {min(walls_s):.2f} to {max(walls_s):.2f}), "
        f"with {statistics.median(cpus_s):.2f} s of processor time"
    )


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
