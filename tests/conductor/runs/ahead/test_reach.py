"""How far ahead a scout may ask, and when another is started."""

import itertools

import pytest

from frlm_conductor.runs.ahead.reach import FIRST_REACH, MAX_REACH, Reach


def sent_after(steps, *, in_doubt):
    """A loop's first call is missed, and a scout asks on from there. Gives how far it has got."""
    reach, upcoming = Reach(), 1
    assert not reach.asked("0")
    assert reach.missed()
    for step in range(1, steps + 1):
        while reach.may_send(str(upcoming), in_doubt=in_doubt, has_room=True):
            upcoming += 1
        if step < steps:
            assert reach.asked(str(step))
            upcoming = max(upcoming, step + 1)
    return upcoming


def test_the_reach_starts_small_and_grows_by_what_is_used():
    assert sent_after(1, in_doubt=False) == 1 + FIRST_REACH
    assert sent_after(20, in_doubt=False) == 20 + FIRST_REACH + 19
    assert sent_after(5000, in_doubt=False) == 5000 + MAX_REACH


@pytest.mark.parametrize(("steps", "sent"), [(1, 1), (2, 2), (3, 4), (20, 38)])
def test_a_loop_that_ends_early_has_cost_under_twice_its_calls(steps, sent):
    assert sent_after(steps, in_doubt=True) == sent


def test_guesses_that_are_not_used_shrink_the_reach_until_one_proves_right():
    reach = Reach()
    sent = [reach.may_send(f"wrong {n}", in_doubt=False, has_room=True) for n in range(9)]
    assert sum(sent) == FIRST_REACH
    assert not reach.asked("other")
    assert not reach.may_send("right", in_doubt=False, has_room=True)
    assert reach.asked("right")
    assert [reach.may_send(key, in_doubt=False, has_room=True) for key in "ab"] == [True, False]


def test_ever_fewer_scouts_are_tried_in_a_chain():
    reach, started = Reach(), []
    for step in range(100):
        reach.asked(str(step))
        if reach.missed():
            started.append(step)
            reach.scout_ended()
        reach.waited(1)
    assert [b - a for a, b in itertools.pairwise(started)] == [1, 2, 4, 8, 16, 32]


def test_no_scout_replaces_one_at_work_or_costs_more_than_the_waits():
    reach = Reach()
    assert reach.missed()
    reach.waited(1)
    assert not reach.missed()
    reach.caught_up(5)
    reach.scout_ended()
    assert not reach.missed()
    reach.waited(4)
    assert reach.missed()
