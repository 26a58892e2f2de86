"""Faults that are known from similar systems, each met by real conductors and workers."""

import signal
from collections import Counter

import pytest

from frlm_conductor.scheduling.deadlines import LEASE_S
from frlm_conductor.scheduling.hedging import ATTEMPTS_PER_HEDGE
from frlm_conductor.scheduling.scheduler import MAX_FAILURES
from tests.support.cli import wait_until
from tests.support.model_server import Answer, error, model_server
from tests.support.swarm import batch, echoes, start_workers, workers

ONE = "FINAL(llm_query_batched(['p'])[0] or None)"


@pytest.mark.slow
def test_six_bad_requests_in_a_row_do_not_open_the_breaker(machine):
    bad = echoes(1000)[500:506]
    with model_server(lambda r: error(400) if r.prompt in bad else r.prompt) as server:
        machine.conductor("--model", server.spec())
        result = machine.json("run", batch(machine, 1000), status=3)
        (worker,) = workers(machine).values()
    assert result["answer"] == [None if echo in bad else echo for echo in echoes(1000)]
    assert sum(gap["count"] for gap in result["gaps"]) == 6
    assert (worker["state"], worker["completed"], worker["reputation"]) == ("idle", 994, 1)


async def test_an_unfinished_or_empty_reply_is_never_returned_or_cached(local):
    faults = {
        "no end mark": Answer("half an ans", finish_reason=None),
        "only reasoning": Answer(reasoning="Let me think."),
    }
    program = local.program(f"FINAL([reply or None for reply in llm_query_batched({[*faults]})])")
    with model_server(lambda request: faults.pop(request.prompt, "whole")) as server:
        async with local.connect() as client:
            for _ in range(2):
                result = await client.run(program, model=server.spec())
                assert (result.status, result.answer) == ("complete", ["whole", "whole"])
    assert result.usage.calls == 0


async def test_blanks_under_a_schema_meet_a_cap_and_are_charged(local):
    def blanks(request):
        cap = request.body.get("max_tokens") or request.body["max_completion_tokens"]
        return Answer(" " * cap, finish_reason="length", usage=(5, cap))

    source = "FINAL(llm_query_batched(['p'], schema={'type': 'object'})[0] or None)"
    with model_server(blanks, window_tokens=4096) as server:
        result = await local.run(source, model=server.spec())
    assert (result.status, result.answer) == ("partial", None)
    assert 1 <= len(server.requests) <= MAX_FAILURES
    assert result.usage.output_tokens == 1024 * len(server.requests)


@pytest.mark.slow
def test_a_worker_that_is_restarted_five_times_is_one_row_and_loses_no_call(machine):
    stuck = {"p"}
    with model_server(lambda r: Answer("done", hang=r.prompt in stuck)) as server:
        machine.conductor()
        code = machine.invite()
        run = machine.start("run", machine.write("one.py", ONE), "--json")
        for life in range(1, 6):
            worker = machine.worker("--model", server.spec(), code=code)
            server.wait_until(lambda life=life: len(server.requests) == life)
            worker.kill()
            worker.wait()
            (row,) = workers(machine).values()
            assert (row["state"], row["running"]) == ("offline", 0)
        stuck.clear()
        machine.worker("--model", server.spec(), code=code)
        assert run.json()["answer"] == "done"
        assert len(workers(machine)) == 1


@pytest.mark.slow
def test_a_worker_that_wakes_has_its_late_results_settled_once(machine):
    """`benchmarks/swarm.py` measures what rejoining costs with a long journal."""
    with model_server(delay_s=0.5) as server:
        machine.conductor()
        sleeper = machine.worker("--name", "sleeper", "--model", server.spec(), "--slots", 8)
        run = machine.start("run", batch(machine, 16), "--json")
        server.wait_until(lambda: server.active == 8)
        sleeper.send_signal(signal.SIGSTOP)
        wait_until(lambda: workers(machine)["sleeper"]["state"] == "silent")
        sleeper.send_signal(signal.SIGCONT)
        assert run.json()["answer"] == echoes(16)
        assert (workers(machine)["sleeper"]["completed"], len(server.requests)) == (16, 16)


@pytest.mark.slow
def test_heartbeats_keep_the_lease_of_a_long_silent_prompt(machine):
    with model_server(delay_s=LEASE_S + 1.5) as server:
        machine.conductor()
        start_workers(machine, {"a": server.spec(), "b": server.spec()})
        assert machine.json("run", machine.write("one.py", ONE))["answer"] == "p"
    assert (len(server.requests), server.abandoned) == (1, 0)


@pytest.mark.slow
def test_killing_one_worker_and_freezing_another_loses_nothing(machine):
    with model_server(delay_s=0.05) as server:
        machine.conductor()
        names = ("killed", "frozen", "sound")
        fleet = start_workers(machine, dict.fromkeys(names, server.spec()), "--slots", 16)
        run = machine.start("run", batch(machine, 1000), "--json")
        server.wait_until(lambda: len(server.requests) > 200)
        fleet["killed"].kill()
        fleet["frozen"].send_signal(signal.SIGSTOP)
        assert (run.json()["answer"], run.returncode) == (echoes(1000), 0)
        assert len(server.requests) <= 1000 + 2 * 16 + 1000 // ATTEMPTS_PER_HEDGE

        fleet["frozen"].send_signal(signal.SIGCONT)
        wait_until(lambda: workers(machine)["frozen"]["state"] == "idle")
        assert sum(worker["completed"] for worker in workers(machine).values()) == 1000


@pytest.mark.slow
def test_a_hedge_wins_and_the_loser_is_cancelled_at_its_server(machine):
    asked = Counter()

    def hangs_once(request):
        asked[request.prompt] += 1
        return Answer(request.prompt, hang=(request.prompt, asked[request.prompt]) == ("p 7", 1))

    with model_server(hangs_once) as server:
        machine.conductor("--model", server.spec())
        machine.worker("--model", server.spec())
        assert machine.json("run", batch(machine, 40), "--audit", 0)["answer"] == echoes(40)
        server.wait_until(lambda: server.abandoned and not server.active)
    assert asked["p 7"] == 2


@pytest.mark.slow
def test_a_one_call_run_is_not_stuck_behind_a_big_batch(machine):
    with model_server(delay_s=0.1) as server:
        machine.conductor("--model", server.spec(), "--slots", 2)
        big = machine.start("run", batch(machine, 100_000))
        server.wait_until(lambda: server.requests)
        assert machine.json("run", machine.write("one.py", ONE))["answer"] == "p"
        assert big.poll() is None
    assert len(server.requests) < 1000


@pytest.mark.slow
def test_one_run_mixes_venues_unless_it_is_told_not_to(machine):
    program = machine.write("where.py", "FINAL(sorted(set(llm_query_batched(list('abcdefgh')))))")
    with (
        model_server(lambda _: "local", delay_s=0.1) as local,
        model_server(lambda _: "edge", delay_s=0.1) as edge,
        model_server(lambda _: "datacenter", delay_s=0.1) as datacenter,
    ):
        machine.conductor("--model", local.spec(), "--slots", 1)
        for server, *invite in ((edge, "edge"), (datacenter, "datacenter", "--trusted")):
            code = machine.invite("--venue", *invite)
            machine.worker("--model", server.spec(), "--slots", 1, code=code)
        assert machine.json("run", program, "--audit", 0)["answer"] == [
            "datacenter",
            "edge",
            "local",
        ]
        # The cache now holds answers from every venue, and must not offer the wrong ones.
        assert machine.json("run", program, "--venue", "edge")["answer"] == ["edge"]
        assert "edge" not in machine.json("run", program, "--trusted-only")["answer"]
