import math

import pytest

from frlm_protocol.errors import UsageError
from frlm_protocol.options import Options
from tests.support.market import DURATION_S, Machine, Market, best_cost

FREE, CHEAP, DEAR = Machine(0, 2.0), Machine(10, 2.0), Machine(1000, 1.0, slots=4)


def test_nothing_is_paid_while_the_free_machines_will_do():
    run = Market([DEAR, CHEAP, FREE], 40).play()
    assert (run.cost, run.warned_at) == (0, None)
    assert run.now <= DURATION_S
    assert Market([DEAR, CHEAP, FREE], 40, deadline=False).play().cost > 20 * DEAR.price


def test_a_dear_machine_takes_only_what_is_left_over():
    run = Market([DEAR, CHEAP, FREE], 300).play()
    assert run.now <= DURATION_S
    assert run.cost <= 1.1 * best_cost([DEAR, CHEAP, FREE], 300)


def test_a_machine_that_leaves_is_made_up_for_and_one_that_comes_is_used():
    leaves, comes = Machine(0, 1.0, stays=((0, 30),)), Machine(0, 1.0, 4, ((60, math.inf),))
    assert Market([DEAR, leaves], 100).play().now <= DURATION_S
    assert Market([DEAR, FREE, comes], 100).play().cost < Market([DEAR, FREE], 100).play().cost


@pytest.mark.parametrize(("calls", "second_s", "dear_calls"), [(20, 2.0, 0), (50, 6.0, 42)])
def test_a_second_replica_is_rationed_too(calls, second_s, dear_calls):
    run = Market([DEAR, Machine(10, second_s), Machine(0, 0.5)], calls, replicas=2).play()
    assert (run.answered, run.now <= DURATION_S) == (2 * calls, True)
    assert run.cost // DEAR.price <= dear_calls


def test_calls_are_not_left_to_time_out_on_a_free_machine_that_hangs():
    assert Market([DEAR, Machine(0, 10_000)], 10, timeout_s=40).play().answered == 10


def test_a_deadline_that_cannot_be_met_is_told_early():
    run = Market([CHEAP, FREE], 200).play()
    assert run.warned_at < 0.05 * DURATION_S
    assert DURATION_S < run.now < 220


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("1.5m", 90),
        ("1H 30m", 5400),
        ("2d", 172_800),
        ("20 min", 1200),
        ("1w", 604_800),
    ],
)
def test_durations(text, seconds):
    assert Options(finish_within=text).finish_within_s() == seconds


@pytest.mark.parametrize("text", ["", "0", "-5m", "soon", "5 months", "1,5h"])
def test_what_is_no_duration(text):
    with pytest.raises(UsageError, match="such as 90s"):
        Options(finish_within=text).finish_within_s()
