"""Measures the rules of trust over many seeds, on the real cores in the simulation.

    python -m benchmarks.trust [colluders] [rare] [honest] [--first SEED]

Every run is one batch of labels at the default tier. The models are scripted.
"""

import argparse
import statistics
from collections import Counter

from frlm_conductor.runs.state import Answer
from tests.simulation.casts import calm, one_batch
from tests.simulation.invariants import Invariant
from tests.simulation.machines import truth
from tests.simulation.world import World

CALLS = 10_000
WITHIN_ANSWERS = 1000
VALIDATOR = {"validator": True, "trusted": True}


class Attempts(Invariant):
    count = 0

    def started(self, *_: object) -> None:
        self.count += 1


def quarantined(world: World) -> set[str]:
    return set(filter(world.conductor.reputations.is_quarantined, world.machines))


def colluders(first: int, seeds: int = 10) -> None:
    counts: Counter[str] = Counter()
    costs = []
    for seed in range(first, first + seeds):
        liars = [{"wrong_rate": 1, "latency_s": 0.05}] * 2  # quickest, so they are sent the most
        world = calm(seed, one_batch(CALLS), *[{}] * 6, *liars, VALIDATOR)
        attempts = world.watch(Attempts)
        (run,) = world.play().runs
        for request, value, _ in run.used:
            counts[value.text == truth(request) if isinstance(value, Answer) else "gap"] += 1
        counts["caught"] += len(quarantined(world) & {"m6", "m7"})
        counts["wronged"] += len(quarantined(world) - {"m6", "m7"})
        costs.append(attempts.count / CALLS)
    print(
        f"Two of 8 collude, {seeds} seeds of {CALLS:,} calls: {counts[False]} wrong, "
        f"{counts['gap']} gaps; {counts['caught']} liars and {counts['wronged']} honest operators "
        f"quarantined; {min(costs):.3f} to {max(costs):.3f} calls each"
    )


def answers_until_caught(seed: int, past_audits: int) -> int | None:
    world = calm(seed, one_batch(2500), {}, {"wrong_rate": 0.1}, VALIDATOR)
    liar = world.machines["m1"]
    for name in ("m0", "m1") if past_audits else ():
        record = world.conductor.reputations.of(name)
        record.audits = past_audits
        record.note("passed", True)
    world.play(
        until=lambda: liar.link.worker.reputation.quarantined or liar.answers > WITHIN_ANSWERS
    )
    assert quarantined(world) <= {"m1"}
    return liar.answers if quarantined(world) and liar.answers <= WITHIN_ANSWERS else None


def rare_liar(first: int, seeds: int = 100) -> None:
    for name, past_audits in (("from the start", 0), ("once it is settled", 1000)):
        found = [answers_until_caught(seed, past_audits) for seed in range(first, first + seeds)]
        caught = list(filter(None, found))
        print(
            f"Lies one time in ten {name}: caught within {WITHIN_ANSWERS:,} answers in "
            f"{len(caught)} of {seeds} seeds, after {statistics.median(caught):g} (median)"
        )


def honest_pair(first: int, seeds: int = 100, calls: int = 1000) -> None:
    counts: Counter[str] = Counter()
    for seed in range(first, first + seeds):
        world = calm(seed, one_batch(calls), {}, {"wrong_rate": 0.2})
        attempts = world.watch(Attempts)
        (run,) = world.play().runs
        answered = all(isinstance(value, Answer) for _, value, _ in run.used)
        counts["complete"] += answered and run.result.status == "complete"
        counts["quarantined"] += len(quarantined(world))
        counts["attempts"] += attempts.count
    print(
        f"Two differ on one label in five, {calls:,} calls: complete in {counts['complete']} of "
        f"{seeds} seeds; {counts['quarantined']} quarantined; "
        f"{counts['attempts'] / seeds / calls:.2f} calls each"
    )


def main() -> None:
    parts = {"colluders": colluders, "rare": rare_liar, "honest": honest_pair}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(parts)}")
    for name in arguments.parts or parts:
        parts[name](arguments.first)


if __name__ == "__main__":
    main()
