"""Leases, workers that come and go, and timeouts."""

from frlm_protocol.calls import Kind
from tests.conductor.scheduling.stage import names


def silence_ann(stage):
    stage.join("ann")
    stage.join("bob")
    stage.submit("q")
    stage.muted.add("ann")
    stage.wait(4)
    assert stage.said() == ["q goes to ann"]
    stage.wait(0.1)
    assert stage.said() == ["q also goes to bob"]


def test_heartbeats_keep_the_lease_of_a_slow_prompt(stage):
    stage.join("ann")
    stage.join("bob")
    stage.submit("q")
    stage.wait(60)
    stage.answer("q")
    assert stage.said() == ["q goes to ann", "q answered"]


def test_a_silent_workers_job_moves_and_it_gets_no_more(stage):
    silence_ann(stage)
    stage.answer("q", by="bob")
    stage.submit("r", "s")
    assert stage.said() == ["q is recalled from ann", "q answered", "r goes to bob"]
    stage.muted.clear()
    stage.wait(0.1)
    assert stage.said() == ["s goes to ann"]


def test_a_late_result_settles_the_job_once(stage):
    silence_ann(stage)
    stage.answer("q", by="ann")
    stage.cancel("q", Kind.CANCELLED)
    assert stage.said() == ["q is recalled from bob", "q answered"]


def test_a_late_failure_leaves_the_job_to_its_new_worker(stage):
    silence_ann(stage)
    stage.fail("q", Kind.BROKEN, by="ann")
    stage.answer("q")
    assert stage.said() == ["q answered"]


def test_the_conductors_own_stall_expires_no_lease_and_no_timeout(stage):
    stage.join("ann")
    stage.join("bob")
    stage.submit("q", timeout_s=10)
    stage.tick()
    stage.now += 3600
    stage.tick()
    stage.wait(5)
    stage.answer("q")
    assert stage.said() == ["q goes to ann", "q answered"]


def test_a_restarted_worker_is_one_worker_and_its_old_leases_are_freed_at_once(stage):
    stage.join("ann")
    stage.submit("q")
    for _ in range(5):
        lane = stage.join("ann")
    assert stage.said() == ["q goes to ann"] * 6
    assert list(stage.scheduler.fleet.lanes()) == [lane]
    assert (stage.running(), lane.worker.reputation.score) == (["q"], 1)


def test_a_job_that_takes_ten_workers_down_is_given_up(stage):
    stage.submit("q")
    for name in names(10, "w"):
        stage.join(name)
        stage.leave(name)
    assert stage.said()[-2:] == ["q goes to w9", "q failed: lost"]


def test_waiting_never_counts_towards_the_timeout(stage):
    stage.submit("q", timeout_s=5)
    stage.wait(60)
    stage.join("ann")
    stage.wait(3)
    stage.leave("ann")
    stage.wait(60)
    assert stage.scheduler.obstacle("run") == "waiting for a worker: ann is offline"
    stage.join("ann")
    stage.wait(1.9)
    assert stage.said() == ["q goes to ann", "q goes to ann"]
    stage.wait(0.2)
    assert stage.said() == ["q is recalled from ann", "q failed: timeout"]


def test_cancelling_frees_the_slot_and_skips_the_queued(stage):
    stage.join("ann")
    stage.submit("q", "r", "s")
    stage.cancel("r", Kind.CANCELLED)
    stage.cancel("q", Kind.CANCELLED)
    assert stage.said() == [
        "q goes to ann",
        "r failed: cancelled",
        "q is recalled from ann",
        "q failed: cancelled",
        "s goes to ann",
    ]
