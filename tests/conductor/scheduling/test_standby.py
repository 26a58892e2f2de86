"""Jobs that are sent to a full lane early."""

from dataclasses import replace

import pytest

from frlm_conductor.money.ledger import CallBudget
from frlm_conductor.scheduling.jobs import Job
from frlm_protocol.calls import Kind, Request
from frlm_protocol.money import Price
from tests.conductor.scheduling.stage import ROUTE, names


def measured(stage, name="w", takes_s=1, **terms):
    lane = stage.join(name, standby=1, **terms)
    stage.submit("first")
    stage.wait(takes_s)
    stage.answer("first")
    stage.said()
    return lane


def test_the_next_job_stands_by_while_the_backlog_is_long(stage):
    lane = measured(stage)
    stage.submit(*names(4))
    assert stage.said() == ["q0 goes to w", "q1 stands by at w"]
    for name, then in [("q0", ["q2 stands by at w"]), ("q1", []), ("q2", ["q3 goes to w"])]:
        stage.wait(1)
        stage.answer(name)
        assert stage.said() == [f"{name} answered", *then]
    assert (lane.latency_s, lane.running, lane.waiting) == (pytest.approx(1), 1, 0)


@pytest.mark.parametrize("terms", [{"takes_s": 5}, {"run": "run"}, {"pool_tokens": 1000}])
def test_none_stands_by_at_a_slow_lane_the_callers_own_or_one_with_a_pool(stage, terms):
    measured(stage, **terms)
    stage.submit(*names(9))
    assert stage.said() == ["q0 goes to w"]


def test_standing_by_counts_towards_no_timeout_and_no_price(stage):
    measured(stage)
    stage.submit("long")
    budget = CallBudget(lambda lane: Price(second=1000), lambda lane: ())
    stage.jobs["next"] = job = Job(ROUTE, Request("next", max_tokens=10), 10, 2, 40, budget)
    stage.scheduler.submit(job, stage.now)
    stage.submit(*names(3))
    stage.wait(3)
    stage.answer("long")
    (attempt,) = job.attempts
    stage.wait(1.5)
    stage.answer("next")
    assert (stage.outcomes["next"].text, attempt.cost_nanos) == ("yes", 1500)


def test_its_timeout_runs_once_it_has_begun(stage):
    measured(stage)
    stage.submit(*names(4), timeout_s=2)
    stage.wait(3.5)
    assert [*stage.outcomes] == ["first", "q0"]
    stage.wait(1)
    assert stage.outcomes["q1"].kind is Kind.TIMEOUT


def test_it_moves_to_a_lane_that_is_free_first_and_has_used_nothing(stage):
    measured(stage)
    stage.submit(*names(4))
    (attempt,) = stage.jobs["q1"].attempts
    stage.join("other", 3)
    stage.said()
    stage.wait(0.1)
    assert stage.said() == ["q1 is recalled from w", "q1 goes to other"]
    assert attempt.usage.input_tokens == 0


@pytest.mark.parametrize("lose", [lambda s: s.leave("w"), lambda s: s.muted.add("w")])
def test_it_is_not_lost_with_its_worker(stage, lose):
    lane = measured(stage)
    stage.submit(*names(4))
    lose(stage)
    stage.wait(5)
    assert lane.waiting == 0
    stage.join("other", 4)
    for name in names(4):
        stage.answer(name, by="other")


def test_another_run_gets_the_next_place(stage):
    measured(stage)
    stage.submit(*names(9))
    stage.submit("his", route=replace(ROUTE, client="bob", run="his"))
    stage.answer("q0")
    assert stage.running() == ["q1", "his"]
