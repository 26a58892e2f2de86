"""Plays the seeded simulation of `tests/simulation/`, and stops at the first broken invariant.

python -m benchmarks.simulation [--seeds 100000] [--first 0]
"""

import argparse
import sys
import time

from tests.simulation.casts import cast
from tests.simulation.world import Broken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100_000, help="how many seeds to play")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    options = parser.parse_args()
    calls, began = 0, time.process_time()
    for seed in range(options.first, options.first + options.seeds):
        try:
            calls += len(cast(seed).play().histories)
        except Broken as broken:
            sys.exit(str(broken))
    taken_s = time.process_time() - began
    print(
        f"Every invariant held for {options.seeds:,} seeds: {calls:,} calls, {taken_s:.0f} s of CPU"
    )


if __name__ == "__main__":
    main()
