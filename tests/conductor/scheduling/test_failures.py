"""What follows from each kind of failure."""

from dataclasses import replace

import pytest

from frlm_protocol.calls import Kind, Reply
from tests.conductor.scheduling.stage import ROUTE, Stage, names


def pauses_s(seed, count):
    stage = Stage(seed)
    stage.join("ann")
    stage.submit("q", timeout_s=1000)
    pauses = []
    for _ in range(count):
        stage.fail("q", Kind.BUSY)
        pauses.append(stage.wait_for_an_attempt())
    return pauses


def test_pauses_grow_to_thirty_seconds():
    pauses = pauses_s(0, 16)
    assert pauses[0] <= 0.2
    assert pauses[0] < pauses[3] < pauses[6] < pauses[9]
    assert all(15 <= pause <= 30.1 for pause in pauses[-3:])


def test_pauses_are_jittered_and_repeat_from_a_seed():
    assert pauses_s(1, 8) == pauses_s(1, 8) != pauses_s(2, 8)


@pytest.mark.parametrize("kind", [Kind.REFUSED, Kind.CUT_SHORT, Kind.TOO_LONG])
def test_a_bad_request_is_not_tried_again(stage, kind):
    stage.join("ann")
    stage.join("bob")
    stage.submit("q")
    stage.fail("q", kind)
    assert stage.said() == ["q goes to ann", f"q failed: {kind}"]


@pytest.mark.parametrize("kind", [Kind.BROKEN, Kind.INVALID])
def test_a_bad_reply_gets_four_tries_and_another_worker_first(stage, kind):
    stage.join("ann")
    stage.join("bob")
    stage.submit("q")
    for _ in range(4):
        stage.wait_for_an_attempt()
        stage.fail("q", kind)
    said = stage.said()
    assert said[:2] == ["q goes to ann", "q goes to bob"]
    assert said[4:] == [f"q failed: {kind}"]


@pytest.mark.parametrize("kind", [Kind.BUSY, Kind.UNREACHABLE])
def test_a_passing_fault_is_tried_until_the_timeout_which_names_it(stage, kind):
    stage.join("ann")
    stage.submit("q", timeout_s=20)
    while not stage.outcomes:
        stage.wait_for_an_attempt()
        stage.fail("q", kind)
    assert len(stage.starts) > 5
    assert stage.outcomes["q"].kind is Kind.TIMEOUT
    assert "20 s; the last attempt failed: it went wrong" in stage.outcomes["q"].message


def test_a_429_rests_the_lane_as_long_as_it_asks_and_is_nobodys_fault(stage):
    lane = stage.join("ann")
    stage.submit("q", "r")
    stage.fail("q", Kind.BUSY, retry_after_s=7)
    assert stage.wait_for_an_attempt() == 7
    assert lane.worker.reputation.rates()["completed"] == 1


def test_a_declined_job_moves_at_once_and_costs_nothing(stage):
    lane = stage.join("ann")
    stage.join("bob")
    stage.submit("q")
    stage.fail("q", Kind.DECLINED)
    assert stage.said() == ["q goes to ann", "q goes to bob"]
    assert (lane.worker.reputation.score, stage.jobs["q"].failures) == (1, 0)


def test_failed_accounts_disable_their_lanes_and_then_fail_the_jobs(stage):
    stage.join("ann")
    stage.join("bob")
    stage.submit("q")
    stage.fail("q", Kind.ACCOUNT)
    stage.fail("q", Kind.ACCOUNT)
    stage.tick()
    stage.submit("r")
    assert stage.said() == [
        "q goes to ann",
        "q goes to bob",
        "q failed: account",
        "r failed: account",
    ]


def test_a_prompt_that_proves_too_long_goes_to_a_wider_window(stage):
    stage.join("narrow", window_tokens=1024)
    stage.join("alike", window_tokens=1024)
    stage.join("wide", window_tokens=4096)
    stage.submit("q")
    stage.fail("q", Kind.TOO_LONG)
    assert stage.said() == ["q goes to narrow", "q goes to wide"]


def test_a_runs_own_model_that_has_never_answered_ends_the_run(stage):
    stage.join("own", run="run")
    stage.submit("q", route=replace(ROUTE, has_own_worker=True))
    stage.fail("q", Kind.UNREACHABLE)
    assert stage.said() == ["q goes to own", "run is abandoned"]


def test_six_400s_in_a_row_leave_the_breaker_closed(stage):
    lane = stage.join("ann")
    stage.submit(*names(1000))
    for number, name in enumerate(names(1000)):
        if 100 <= number < 106:
            stage.fail(name, Kind.REFUSED)
        else:
            stage.answer(name)
        assert lane.breaker.closed
    assert sum(isinstance(outcome, Reply) for outcome in stage.outcomes.values()) == 994
    assert len(stage.outcomes) == len(stage.starts) == 1000


def fail_all(stage):
    for name in stage.running():
        stage.fail(name, Kind.UNREACHABLE)


def test_the_breaker_opens_after_five_probes_with_three_and_closes(stage):
    lane = stage.join("ann", slots=8)
    stage.submit(*names(5))
    for name in names(5):
        assert lane.breaker.closed
        stage.fail(name, Kind.UNREACHABLE)
    stage.submit(*names(20, "r"))
    assert stage.scheduler.obstacle("run") == "waiting for a worker: ann is failing"
    assert stage.wait_for_an_attempt() == 1
    for _ in range(3):
        assert lane.running == 3
        stage.answer(stage.running()[0])
    assert lane.running == 8


def test_the_breaker_rests_twice_as_long_each_time_up_to_a_minute(stage):
    stage.join("ann", slots=5)
    stage.submit(*names(100))
    rests_s = []
    for _ in range(8):
        while stage.running():
            fail_all(stage)
        rests_s.append(stage.wait_for_an_attempt())
    assert rests_s == [1, 2, 4, 8, 16, 32, 60, 60]
