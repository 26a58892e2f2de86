"""What follows from each kind of failure."""

from dataclasses import replace

import pytest

from frlm_conductor.scheduling.routing import condition, trouble
from frlm_protocol.calls import Kind, Reply, Usage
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


@pytest.mark.parametrize(
    ("kind", "tries"), [(Kind.REFUSED, 3), (Kind.TOO_LONG, 3), (Kind.CUT_SHORT, 2)]
)
def test_a_bad_request_goes_to_a_few_workers_and_counts_against_none(stage, kind, tries):
    lanes = [stage.join(name) for name in names(6, "w")]
    for name in names(20):
        stage.submit(name)
        while name not in stage.outcomes:
            stage.fail(name, kind)
        *asked, end = stage.said()
        assert (len(asked), len(set(asked)), end) == (tries, tries, f"{name} failed: {kind}")
    assert all(lane.breaker.closed and lane.worker.reputation.score == 1 for lane in lanes)


def test_a_trusted_reply_that_filled_its_cap_is_not_paid_for_again(stage):
    stage.join("ann")
    stage.join("bob")
    stage.submit("q")
    stage.fail("q", Kind.CUT_SHORT, usage=Usage(10, 10))
    assert stage.said() == ["q goes to ann", "q failed: cut_short"]


@pytest.mark.parametrize("kind", [Kind.REFUSED, Kind.CUT_SHORT, Kind.TOO_LONG, Kind.INVALID])
def test_a_worker_that_blames_every_request_is_set_aside_and_costs_no_answer(stage, kind):
    bad, good = stage.join("bad"), stage.join("good")
    stage.submit(*names(200))
    while len(stage.outcomes) < 200:
        for attempt in list(stage.scheduler.attempts.values()):
            name = attempt.job.request.prompt
            stage.fail(name, kind) if attempt.lane is bad else stage.answer(name)
        stage.wait(0.1)
    assert all(isinstance(outcome, Reply) for outcome in stage.outcomes.values())
    assert len(stage.starts) < (300 if kind is Kind.INVALID else 220)
    assert (condition(bad), condition(good)) == ("failing", "idle")
    assert trouble(bad) == "it fails requests that other workers answer: it went wrong"


def test_a_refusal_stands_if_the_other_worker_goes_before_it_is_asked(stage):
    stage.join("ann")
    stage.join("bob")
    stage.submit("q", "r")
    stage.fail("q", Kind.REFUSED)
    stage.leave("bob")
    stage.tick()
    assert stage.outcomes["q"].kind is Kind.REFUSED


def test_an_answer_from_a_wider_window_is_no_evidence(stage):
    narrow = stage.join("narrow", window_tokens=1024)
    stage.join("wide", window_tokens=4096)
    stage.submit("q")
    stage.fail("q", Kind.TOO_LONG)
    stage.answer("q")
    assert (narrow.worker.reputation.score, stage.jobs["q"].blames) == (1, ())


def test_an_hours_retry_after_is_named_and_probed_within_a_minute(stage):
    lane = stage.join("ann")
    stage.submit("q")
    stage.fail("q", Kind.BUSY, retry_after_s=3600)
    stage.wait(1)
    assert stage.scheduler.obstacle("run") == (
        "waiting for a worker: ann is resting "
        "(it went wrong; it asks for 3,600 s, and is tried every minute)"
    )
    assert stage.wait_for_an_attempt() == 59
    assert (stage.scheduler.obstacle("run"), condition(lane)) == (None, "busy")


def test_each_wait_is_named(stage):
    lane = stage.join("ann")
    stage.submit("other", route=replace(ROUTE, run="other"))
    stage.submit("q")
    assert "busy with other runs" in stage.scheduler.obstacle("run")
    lane.worker.reputation.awaiting = 8
    stage.answer("other")
    assert stage.scheduler.obstacle("run") == "waiting for the audits of ann to come back"
    lane.worker.reputation.awaiting = 0
    stage.tick()
    stage.fail("q", Kind.BROKEN)
    assert stage.scheduler.obstacle("run") == "waiting to try again (it went wrong)"


@pytest.mark.parametrize("has_another", [False, True])
def test_a_runs_own_server_that_dies_ends_the_run_unless_another_can_answer(stage, has_another):
    own = stage.join("own", slots=8, run="run")
    route = replace(ROUTE, has_own_worker=True)
    stage.submit("first", route=route)
    stage.answer("first")
    if has_another:
        stage.join("other")
    stage.submit(*names(200), route=route)
    while stage.now < 20:
        for attempt in list(stage.scheduler.attempts.values()):
            if attempt.lane is own:
                stage.fail(attempt.job.request.prompt, Kind.UNREACHABLE, by="own")
        assert stage.now >= 15 or "run is abandoned" not in stage.said()
        stage.wait(0.1)
    assert ("run is abandoned" in stage.said()) != has_another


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
    assert stage.scheduler.obstacle("run") == "waiting for a worker: ann is failing (it went wrong)"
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
