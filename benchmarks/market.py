"""`--finish-within` against the best plan in hindsight, in tests/support/market.py.

    python -m benchmarks.market [--seeds 300] [--first 1000]

The planner's margins were chosen on seeds under 1,000.
"""

import argparse

from tests.support.market import DURATION_S, Market, best_cost, mixed_market


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=300)
    parser.add_argument("--first", type=int, default=1000)
    given = parser.parse_args()
    cases = {seed: mixed_market(seed) for seed in range(given.first, given.first + given.seeds)}
    best = sum(best_cost(*case) for case in cases.values())
    for name, deadline in ("--finish-within", True), ("Without it", False):
        runs = [Market(*case, seed, deadline=deadline).play() for seed, case in cases.items()]
        met = sum(run.now <= DURATION_S for run in runs) / len(runs)
        cost = sum(run.cost for run in runs) / best
        print(f"{name}: in time in {met:.1%} of runs, at {cost:.2f} times the best plans' cost")


if __name__ == "__main__":
    main()
