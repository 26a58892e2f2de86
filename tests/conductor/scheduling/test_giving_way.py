"""Jobs and sandboxes that are only for looking ahead."""

from dataclasses import replace

from frlm_conductor.money.ledger import CallBudget, SpendingLimit
from frlm_conductor.scheduling.jobs import Job
from frlm_conductor.scheduling.sandbox_slots import SandboxRequest, SandboxSlots
from frlm_protocol.calls import Kind, Request
from frlm_protocol.money import Price
from tests.conductor.scheduling.stage import ROUTE, UNLIMITED, names


def guess(stage, *prompts, budget=UNLIMITED):
    for name in prompts:
        job = Job(ROUTE, Request(name, max_tokens=10), 10, 300, 40, budget, gives_way=True)
        stage.jobs[name] = job
        stage.scheduler.submit(job, stage.now)
    stage.tick()


def promote(stage, name):
    stage.scheduler.promote(stage.jobs[name], stage.now)
    stage.tick()


def test_a_guess_waits_for_every_needed_job_until_it_is_needed_itself(stage):
    stage.join("w")
    guess(stage, "a", "b", "c")
    stage.submit("own")
    stage.submit("other", route=replace(ROUTE, client="bob", run="his"))
    promote(stage, "c")
    order = []
    while stage.running():
        order += stage.running()
        stage.answer(order[-1])
    assert order == ["a", "other", "c", "own", "b"]


def test_guesses_leave_the_last_fifth_of_a_limit_and_stop_no_run(stage):
    limit, stops = SpendingLimit("max-cost", 100), []
    budget = CallBudget(lambda lane: Price(job=1), lambda lane: [limit], stops.append)
    stage.join("w", 100)
    guess(stage, *(prompts := names(101)), budget=budget)
    assert len(stage.running()) == 20
    while stage.running():
        stage.answer(stage.running()[0])
    assert (limit.spent, stops, stage.scheduler.obstacle(ROUTE.run)) == (80, [], None)
    for name in prompts[80:100]:
        promote(stage, name)
        stage.answer(name)
    assert (limit.spent, stops) == (100, [])
    promote(stage, prompts[100])
    assert (stage.outcomes[prompts[100]].kind, stops) == (Kind.LIMIT, ["max-cost"])


def test_scouts_leave_half_of_the_sandboxes_and_hold_up_no_run():
    slots = SandboxSlots()
    slots.open("host", 32)
    for _ in range(40):
        slots.request(SandboxRequest(0, 2, run=1, gives_way=True))
    scouts = slots.grant()
    assert (len(scouts), slots.holds_up(1)) == (16, False)
    slots.release(scouts[0])
    slots.request(needed := SandboxRequest(0, 2, run=2))
    assert slots.grant() == [needed]
