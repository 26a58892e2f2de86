"""`python -m tests.conductor.scheduling.simulation --seeds 10000` plays more seeds."""

import pytest

from frlm_conductor.scheduling.fleet import Lane
from tests.conductor.scheduling.simulation.casts import deep_tree, swarm
from tests.conductor.scheduling.simulation.world import Broken


def story(seed):
    world = swarm(seed)
    world.play()
    return list(world.histories.values())


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_every_invariant_holds_in_a_storm(first):
    lines = {text for seed in range(first, first + 100) for job in story(seed) for _, text in job}
    endings = ("reply", "timeout", "cancelled", "too_long", "no_worker", "refused")
    assert {f"settles: {ending}" for ending in endings} <= lines


def test_fan_out_twenty_at_depth_three_finishes_on_four_slots():
    world = deep_tree(0)
    world.play()
    calls = [job for job in world.histories if job.apart is None]
    assert len(calls) == 1 + 20 + 20**2 + 20**3


def test_a_seed_repeats():
    assert story(7) == story(7) != story(8)


def test_a_broken_invariant_gives_the_seed_and_the_jobs_history(monkeypatch):
    monkeypatch.setattr(Lane, "has_room", lambda *_: True)
    with pytest.raises(Broken, match=r"seed \d+, .* a pool overflows\n.* submits .*\n.* starts"):
        for seed in range(100):
            story(seed)
