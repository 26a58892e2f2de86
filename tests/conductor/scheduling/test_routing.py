"""Where a job goes, whose turn it is, and when it is hedged."""

from dataclasses import replace

from frlm_conductor.scheduling.fleet import Route
from tests.conductor.scheduling.stage import ROUTE, names


def test_jobs_go_by_model_window_and_venue(stage):
    stage.join("plain", 9)
    stage.join("coder", model="code")
    stage.join("wide", window_tokens=32_768)
    stage.join("rack", venue="datacenter")
    stage.submit("code", route=replace(ROUTE, model="code"))
    stage.submit("long", tokens=20_000)
    stage.submit("far", route=replace(ROUTE, venues=("datacenter",)))
    assert stage.said() == ["code goes to coder", "long goes to wide", "far goes to rack"]


def test_a_job_that_must_wait_holds_up_only_its_like(stage):
    stage.join("wide", window_tokens=16_384)
    stage.join("plain", window_tokens=8192)
    stage.submit("long", "longer", tokens=9000)
    stage.submit("just fits", tokens=8182)
    assert stage.said() == ["long goes to wide", "just fits goes to plain"]


def test_a_prompt_too_long_for_every_window_fails_at_once_with_both_sizes(stage):
    stage.join("ann", window_tokens=4096)
    stage.submit("q", tokens=5000)
    assert stage.said() == ["q failed: too_long"]
    assert all(size in stage.outcomes["q"].message for size in ("5000", "4096"))


def test_the_faster_worker_is_preferred_once_measured(stage):
    stage.join("slow")
    stage.join("fast")
    stage.submit("q", "r")
    stage.wait(0.1)
    stage.answer("r")
    stage.wait(0.3)
    stage.answer("q")
    stage.said()
    for name in "st":
        stage.submit(name)
        stage.answer(name)
    assert stage.said() == ["s goes to fast", "s answered", "t goes to fast", "t answered"]


def test_a_worker_that_only_hangs_does_not_stay_the_first_choice(stage):
    stage.join("hung")
    stage.submit("q", timeout_s=5)
    stage.wait(6)
    stage.join("ann").measure(1)
    stage.submit("r")
    assert stage.said()[-1] == "r goes to ann"


def test_four_large_prompts_take_turns_in_a_small_pool(stage):
    stage.join("ann", 4, window_tokens=1024, pool_tokens=1024)
    stage.submit(*names(4), tokens=600)
    for name in names(4):
        assert stage.running() == [name]
        stage.answer(name)


def test_digits_take_more_of_a_pool_than_words_do(stage):
    stage.join("ann", 4, window_tokens=1024, pool_tokens=1024)
    stage.submit("1" * 600, "2" * 600, tokens=150)
    assert stage.running() == ["1" * 600]


def test_small_jobs_do_not_keep_a_large_one_out_of_the_pool(stage):
    stage.join("ann", 8, window_tokens=1024, pool_tokens=1024)
    stage.submit(*names(100), tokens=190)
    stage.submit("large", tokens=900, route=replace(ROUTE, run="other"))
    for name in names(5):
        stage.answer(name)
    assert stage.running() == ["large"]


def test_one_call_is_not_stuck_behind_a_hundred_thousand(stage):
    stage.join("ann", 4)
    stage.submit(*names(100_000))
    stage.submit("one", route=replace(ROUTE, run="other"))
    stage.said()
    stage.answer("q0")
    assert stage.said() == ["q0 answered", "one goes to ann"]


def test_clients_share_evenly_and_then_their_runs_do(stage):
    for client, run in [("alice", "a"), ("alice", "b"), ("alice", "c"), ("dave", "d")]:
        stage.submit(*names(50, run), route=Route(client, run, 0.0))
    stage.join("ann", 12)
    for _ in range(30):
        assert "".join(sorted(name[0] for name in stage.running())) == "aabbccdddddd"
        stage.answer(stage.running()[0])


def test_runs_take_turns_on_a_single_slot(stage):
    for run in "ab":
        stage.submit(*names(3, run), route=replace(ROUTE, run=run))
    stage.join("ann")
    while stage.running():
        stage.answer(stage.running()[0])
    assert list(stage.outcomes) == ["a0", "b0", "a1", "b1", "a2", "b2"]


def test_a_straggler_is_hedged_and_the_loser_recalled(stage):
    stage.join("slow")
    stage.join("fast").measure(1)
    stage.submit("q")
    stage.wait(3)
    assert stage.said() == ["q goes to slow"]
    stage.wait(0.1)
    stage.answer("q", by="fast")
    assert stage.said() == ["q also goes to fast", "q is recalled from slow", "q answered"]


def test_a_newcomer_can_take_a_hedge(stage):
    stage.join("ann").measure(0.1)
    stage.submit("q")
    stage.join("new")
    stage.wait(1)
    assert stage.said() == ["q goes to ann", "q also goes to new"]


def test_one_job_in_twenty_is_hedged_at_most(stage):
    stage.join("slow", 200)
    stage.submit(*names(200))
    stage.join("fast", 200).measure(0.1)
    stage.wait(10)
    assert stage.said()[200:] == [f"{name} also goes to fast" for name in names(10)]


def test_a_root_turn_is_never_hedged(stage):
    stage.join("ann", root=True).measure(0.1)
    stage.join("bob", root=True).measure(0.1)
    stage.submit("turn", route=replace(ROUTE, root=True))
    stage.wait(10)
    assert stage.said() == ["turn goes to ann"]


def test_a_tool_s_job_waits_for_the_first_worker_and_no_longer(stage):
    stage.submit("served", route=replace(ROUTE, model="tool:a", patient=False))
    stage.submit("other", route=replace(ROUTE, model="tool:b", patient=False))
    stage.wait(1)
    assert stage.said() == []
    stage.join("ann", model="tool:a")
    stage.wait(1)
    assert sorted(stage.said()) == ["other failed: no_worker", "served goes to ann"]
