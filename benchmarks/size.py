"""Times whole `frlm run` commands over gigabytes of logs, beside GNU grep on the same file.

    python -m benchmarks.size SCRATCH_FOLDER [GIGABYTES...]

Every answer is checked. CPU time and private memory are those of the command and all its children.
The logs have just been written, so as much of them as fits is in the page cache.
"""

import argparse
import random
import resource
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from frlm_protocol.calls import BYTES_PER_TOKEN
from tests.support.cli import FRLM, Machine
from tests.support.model_server import model_server

COUNTED_TOKENS = 10_000_000
BLOCK_LINES = 50_000
POLL_S = 0.05
RARE = b"2026-03-01T10:00:00 ERROR storage disk quota exceeded on volume 17\n"
LITERAL = "disk quota exceeded"
REGEX = r"ERROR [a-z]+ .*volume [0-9]+$"
COUNT = """
parts = (("Count the errors.", part) for part in chunks())
FINAL(sum(map(int, llm_query_batched(parts))))
"""


@dataclass
class Taken:
    out: str
    wall_s: float
    cpu_s: float
    private_bytes: int

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s ({self.cpu_s:.2f} s of CPU, {self.private_bytes / 1e6:.0f} MB)"


def write_log(path: Path, size_bytes: float) -> list[int]:
    """Gives the numbers of the rare lines, of which each block has one."""
    draw = random.Random(0)
    block = RARE + b"".join(
        b"2026-03-01T10:%02d:%02d INFO api request id=%08x path=/v1/items status=200 took=%dms\n"
        % (draw.randrange(60), draw.randrange(60), draw.getrandbits(32), draw.randrange(900))
        for _ in range(BLOCK_LINES - 1)
    )
    blocks = int(-(-size_bytes // len(block)))
    with path.open("wb") as file:
        for _ in range(blocks):
            file.write(block)
    return [number * BLOCK_LINES + 1 for number in range(blocks)]


def measured(machine: Machine, *command: object) -> Taken:
    """Sandboxes are not waited for by the command, so its children are watched as they run."""
    cpu_s: dict[int, float] = {}
    peak_bytes = 0
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = psutil.Popen(
            list(map(str, command)), cwd=machine.folder, env=machine.env, stdout=out, stderr=err
        )
        while True:
            with suppress(psutil.TimeoutExpired):
                status = process.wait(POLL_S)
                break
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(each.memory_full_info().uss for each in family))
                cpu_s |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
        wall_s, after = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        out.seek(0)
        err.seek(0)
        if status:
            raise SystemExit(f"{command} failed: {err.read()}")
        waited_s = sum(after[:2]) - sum(before[:2])
        return Taken(out.read(), wall_s, max(waited_s, sum(cpu_s.values())), peak_bytes)


def run(machine: Machine, model: str, program: str, expected: object) -> Taken:
    options = ("--model", model, "--cell-timeout", 3600, "--no-cache")
    taken = measured(machine, FRLM, "run", machine.write("p.py", program), "app.log", *options)
    if taken.out.strip() != str(expected):
        raise SystemExit(f"{program} gave {taken.out[:200]}, not {expected}")
    return taken


def home_bytes(machine: Machine) -> int:
    return sum(path.stat().st_size for path in machine.home.rglob("*"))


def at_size(machine: Machine, model: str, gigabytes: float) -> dict[str, Taken]:
    log = machine.folder / "app.log"
    rare = write_log(log, gigabytes * 1e9)
    size_bytes = log.stat().st_size
    kept_bytes = home_bytes(machine)
    figures = {"open": run(machine, model, "FINAL(context[:4])", 2026)}
    print(f"{gigabytes:g} GB\n  open: {figures['open']}", flush=True)
    for name, pattern in (("grep, literal", LITERAL), ("grep, regex", REGEX)):
        gnu = measured(machine, "grep", "-nE", pattern, log)
        if [int(line.partition(":")[0]) for line in gnu.out.splitlines()] != rare:
            raise SystemExit(f"GNU grep found other lines for {pattern}")
        program = f"FINAL(sum(hit.lines[0] for hit in grep({pattern!r})))"
        ours = figures[name] = run(machine, model, program, sum(rare))
        print(
            f"  {name}: {ours}, start-up included; {ours.wall_s / gnu.wall_s:.2f} times "
            f"GNU grep's {gnu.wall_s:.2f} s, and {ours.cpu_s / gnu.cpu_s:.2f} times its CPU",
            flush=True,
        )
    figures["chunks"] = run(machine, model, "FINAL(sum(map(len, chunks())))", size_bytes)
    print(f"  chunks: {figures['chunks']}", flush=True)
    print(
        f"  frlm's home grew by {(home_bytes(machine) - kept_bytes) / size_bytes:.2%} of the logs"
    )
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scratch", type=Path, help="a folder with room for the largest size")
    parser.add_argument("gigabytes", type=float, nargs="*", default=[1, 10])
    arguments = parser.parse_args()
    sizes = sorted(arguments.gigabytes)
    with (
        tempfile.TemporaryDirectory(dir=arguments.scratch.resolve()) as folder,
        Machine(folder) as machine,
        model_server(lambda asked: str(asked.prompt.count(" ERROR ")), record=False) as server,
    ):
        errors = len(write_log(machine.folder / "app.log", COUNTED_TOKENS * BYTES_PER_TOKEN))
        taken = run(machine, server.spec(), COUNT, errors)
        print(f"a count over {COUNTED_TOKENS:,} tokens is right, in {taken}", flush=True)
        figures = [at_size(machine, server.spec(), size) for size in sizes]
    if len(sizes) > 1:
        print(f"{sizes[-1] / sizes[0]:g} times the size takes")
        for name, small in figures[0].items():
            large = figures[-1][name]
            print(
                f"  {name}: {large.wall_s / small.wall_s:.1f} times as long, "
                f"{large.cpu_s / small.cpu_s:.1f} times the CPU"
            )


if __name__ == "__main__":
    main()
