"""Times this tree against the last release: start-up, and sub-queries a second.

    python -m benchmarks.release OLD_FRLM

OLD_FRLM is that release's `frlm` command. The two take turns, each time with a new home. CPU time
is that of the command and all its children.
"""

import argparse
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.size import Taken, measured
from tests.support.cli import FRLM, Machine
from tests.support.model_server import model_server

ROUNDS = 5
CALLS = 10_000


@contextmanager
def new_machine() -> Iterator[Machine]:
    with tempfile.TemporaryDirectory() as folder, Machine(folder) as machine:
        yield machine


def compare(old: Path, *arguments: object, program: str = "") -> None:
    taken: dict[object, list[Taken]] = {old: [], FRLM: []}
    for _ in range(1 + ROUNDS):  # the first round fills the caches, and is not counted
        for command, times in taken.items():
            with new_machine() as machine:
                machine.write("program.py", program)
                times.append(measured(machine, command, *arguments))
    for unit in ("wall_s", "cpu_s"):
        before, now = (
            statistics.median(getattr(each, unit) for each in times[1:]) for times in taken.values()
        )
        print(f"  {unit}: {now:.2f} against {before:.2f}, or {now / before:.2f} times")
    for name, times in zip(("0.1.0", "now"), taken.values(), strict=True):
        print(f"  {name} answers", *{each.out.strip().partition("\n")[0] for each in times})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("old_frlm", type=Path)
    old = parser.parse_args().old_frlm.absolute()
    with model_server(record=False) as server:
        for calls, *flags in (1,), (CALLS,), (CALLS, "--price", "job=0.0001"):
            print(f"{calls:,} sub-queries", *flags)
            program = f"FINAL(len(llm_query_batched([str(n) for n in range({calls})])))"
            compare(old, "run", "program.py", "--model", server.spec(), *flags, program=program)


if __name__ == "__main__":
    main()
