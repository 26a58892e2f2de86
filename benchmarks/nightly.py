"""A nightly job over a log that has rolled on: the calls that it pays for again, and its cutting.

    python -m benchmarks.nightly

The model is a scripted server. Cutting is timed here, against edges chosen by size alone.
"""

import argparse
import random
import statistics
import tempfile
import time
from unittest.mock import patch

from frlm_conductor.contexts import cutting
from frlm_protocol.calls import BYTES_PER_TOKEN
from frlm_protocol.tokens import cautious_tokens
from tests.support.cli import Machine
from tests.support.model_server import model_server

TIMEOUT_S = 1800
TOKENS = 4000  # the largest that `chunks()` chooses by itself
PROGRAM = f"FINAL(len(llm_query_batched([('Any outage?', part) for part in chunks({TOKENS})])))"
EVENTS = (
    "INFO request served path=/api/orders/{} status=200 in {} ms",
    "INFO cache refreshed for tenant {} with {} entries",
    "WARN slow query on shard {} took {} ms, which is over the budget for this pool",
    "ERROR upstream {} timed out after {} ms; the request will be tried again",
)


def log_lines(size_bytes: int, first: int = 0) -> list[bytes]:
    draw, lines = random.Random(first), []
    while size_bytes > 0:
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1_780_000_000 + first + len(lines)))
        event = draw.choice(EVENTS).format(draw.randrange(10**5), draw.randrange(2000))
        lines.append(f"{when} {event}\n".encode())
        size_bytes -= len(lines[-1])
    return lines


def cut(data: bytes) -> tuple[list[bytes], float]:
    """The fragments, and the processor time that they took."""
    start_s, most = time.process_time(), TOKENS * BYTES_PER_TOKEN
    pieces = cutting.cut(lambda start, end: data[start:end], 0, len(data), 1, most, None, TOKENS)
    return [piece.data for piece in pieces], time.process_time() - start_s


def cut_by_size(data: bytes) -> tuple[list[bytes], float]:
    """As frlm did before: the longest piece that fits, with tokens counted afresh for each try."""
    with patch.multiple(
        cutting,
        _by_content=lambda _text, last, *_: last,
        prefix_tokens=lambda text: lambda size: cautious_tokens(text[:size]),
    ):
        return cut(data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=50)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    lines = log_lines(int(given.megabytes * 10**6))
    rolled = len(lines) // 100
    added = log_lines(int(given.megabytes * 10**6) // 50, len(lines))[:rolled]
    nights = b"".join(lines), b"".join(lines[rolled:] + added)

    ratios = []
    for _ in range(given.repeats):
        (old, old_s), (new, new_s) = cut_by_size(nights[0]), cut(nights[0])
        ratios.append(new_s / old_s)
    print(
        f"Cutting takes {statistics.median(ratios):.2f} times as long as by size alone "
        f"({min(ratios):.2f} to {max(ratios):.2f}). Fragments: {len(new):,} for {len(old):,}"
    )
    sample, draw, costs = lines[:10_000], random.Random(0), []
    known = set(cut(b"".join(sample))[0])
    for at in (draw.randrange(len(sample)) for _ in range(100)):
        costs.append(len({*cut(b"".join(sample[:at] + sample[at + 3 :]))[0]} - known))
    print(f"Removing 3 lines changes {statistics.mean(costs):.1f} fragments, at most {max(costs)}")

    calls = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Machine(folder) as machine,
        model_server(lambda _request: "No.") as server,
    ):
        program = machine.write("nightly.py", PROGRAM)
        for night in nights:
            (machine.folder / "app.log").write_bytes(night)
            flags = "--model", server.spec(), "--window", 16_000
            result = machine.json("run", program, "app.log", *flags, timeout_s=TIMEOUT_S)
            calls.append(len(server.requests) - sum(calls))
            assert calls[-1] + result["cached"] == result["answer"]
    print(f"Calls: {calls[0]:,} one night, {calls[1]:,} ({calls[1] / calls[0]:.1%}) the next")


if __name__ == "__main__":
    main()
