"""python -m tests.conductor.scheduling.simulation --seeds 10000"""

import argparse
import sys

from tests.conductor.scheduling.simulation.casts import deep_tree, swarm
from tests.conductor.scheduling.simulation.world import Broken

SEEDS_PER_DEEP_TREE = 1000

parser = argparse.ArgumentParser(description="Simulates the scheduler in a storm of faults.")
parser.add_argument("--seeds", type=int, default=1000, help="how many seeds to play")
parser.add_argument("--first", type=int, default=0, help="the seed to start from")
options = parser.parse_args()

jobs = 0
for seed in range(options.first, options.first + options.seeds):
    for cast in (swarm,) if seed % SEEDS_PER_DEEP_TREE else (swarm, deep_tree):
        world = cast(seed)
        try:
            world.play()
        except Broken as broken:
            sys.exit(f"{cast.__name__}, {broken}")
        jobs += len(world.histories)
print(f"{options.seeds:,} seeds and {jobs:,} jobs: every invariant held")
