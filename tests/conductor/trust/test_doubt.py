"""An answer in doubt is not given: colluders, disputes, and what follows when a liar is caught."""

import pytest
import trio

from frlm_protocol.calls import Failure, Kind
from frlm_traces.catalog import Catalog
from frlm_traces.verify import verify_run
from tests.support import swarm
from tests.support.league import batch, honest, liar, open_league, truths
from tests.support.model_server import model_server

SETTLE_IT = "add a validator, a --trusted worker or another operator"
LABELS = "labels=['yes', 'no']"


def refuse(request):
    return Failure(Kind.REFUSED, "no")


async def slow(request):
    await trio.sleep(0.02)
    return honest(request)


async def quarantined(league):
    return {name for name, each in (await league.status()).items() if each.state == "quarantined"}


async def disputing(league):
    status = await league.status()
    return {name for name, each in status.items() if SETTLE_IT in (each.detail or "")}


async def marked(league, run, suspects):
    """The run's result, once the conductor has by itself marked so many of its answers."""
    with trio.fail_after(30):
        while True:
            result = Catalog(league.store).find(run).result
            if sum(gap.count for gap in result.gaps) == suspects:
                assert result.status == "partial"
                return result
            await trio.sleep(0.01)


async def test_a_trusted_worker_catches_two_liars_who_agree(league):
    await league.workers(liar, liar)
    await league.worker("trusted", trusted=True)
    result = await league.run(batch(150))
    assert (result.status, result.answer) == ("complete", truths(150))
    assert await quarantined(league) == {"a", "b"}


async def test_a_validator_settles_it_before_colluders_can_outvote_anyone(league):
    await league.workers(liar, liar, honest, honest)
    await league.validator()
    result = await league.run(batch(150), verify="redundant")
    assert (result.status, result.answer) == ("complete", truths(150))
    assert await quarantined(league) == {"a", "b"}


async def test_a_run_whose_workers_are_all_caught_says_so_while_it_waits(league):
    await league.workers(liar)
    await league.validator()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(league.run, batch(30))
        with trio.fail_after(60):
            while "(quarantined: a)" not in str((await league.client.status()).runs):
                await trio.sleep(0.02)
        await league.worker("honest")


async def test_one_honest_worker_and_one_liar_leave_gaps_that_say_what_would_settle_them(league):
    await league.workers(honest, liar)
    result = await league.run(batch(150))
    assert (result.status, result.answer) == ("partial", [None] * 150)
    assert all(SETTLE_IT in gap.why for gap in result.gaps)
    assert (await disputing(league), await quarantined(league)) == ({"a", "b"}, set())
    assert (await league.client.replay(result.run)).gaps == result.gaps

    # Nor is a sample given, though no audit could tell whether it is wrong.
    assert (await league.run(batch(2, "q", "temperature=1"))).answer == [None] * 2

    await league.validator()
    assert "`frlm resume --retry-failed`" in result.gaps[0].why
    mended = await league.client.resume(result.run, retry_failed=True)
    assert (mended.status, mended.answer) == ("complete", truths(150))


@pytest.mark.slow
def test_a_dispute_is_told_on_stderr_in_status_and_in_the_trace(machine):
    machine.conductor()
    with model_server(lambda request: "3") as one, model_server(lambda request: "7") as other:
        for name, server in {"one": one, "other": other}.items():
            machine.worker("--name", name, "--model", server.spec())
        done = machine("run", swarm.batch(machine, 40))
        assert done.returncode and "3" not in done.stdout and "7" not in done.stdout
        for text in (done.stderr, machine("status").stdout, machine("trace", "show").stdout):
            assert "keep contradicting each other" in " ".join(text.split())


@pytest.mark.parametrize("ending", ["validator", "trusted worker", "stranger", "revoke", "audits"])
async def test_a_dispute_survives_a_restart_until_something_ends_it(tmp_path, ending):
    async with open_league(tmp_path) as league:
        nodes = await league.workers(honest, liar)
        await league.run(batch(10))

    async with open_league(tmp_path) as league:
        again = [league.access(node.access.secret, node.access.key) for node in nodes]
        await league.worker("a", access=again[0])
        assert (await league.run(batch(1, "alone"), audit=0)).answer == [None]
        await league.worker("b", honest if ending == "audits" else liar, access=again[1])
        assert await disputing(league) == {"a", "b"}
        if ending == "validator":
            await league.validator()
        elif ending == "revoke":
            await league.client.revoke(nodes[1].operator)
        elif ending != "audits":
            await league.worker("c", trusted=ending == "trusted worker")
        while await disputing(league):
            result = await league.run(batch(12, "q"), no_cache=True)
            assert (result.status, result.answer) == ("complete", truths(12, "q"))
        assert await quarantined(league) == (set() if ending in ("revoke", "audits") else {"b"})
        assert (await league.run(batch(3, "after"))).answer == truths(3, "after")


async def test_catching_colluders_frees_their_victim_and_marks_the_run_that_believed_them(league):
    await league.workers(liar, liar, honest)
    fooled = await league.run(batch(60))
    assert (fooled.status, fooled.answer) == ("complete", ["7"] * 60)
    assert await quarantined(league) == {"c"}

    await league.validator()
    while await quarantined(league) != {"a", "b"}:
        await league.run(batch(20, "q"), audit=1, no_cache=True)
    result = await marked(league, fooled.run, 60)
    assert all(gap.why.startswith("suspect") for gap in result.gaps)
    entry = Catalog(league.store).find(fooled.run)
    assert not verify_run(league.store, entry, league.public).problems
    replayed = await league.client.replay(fooled.run)
    assert (replayed.answer, replayed.status) == (fooled.answer, "partial")

    mended = await league.client.resume(fooled.run)
    assert (mended.status, mended.answer) == ("complete", truths(60))
    assert (await league.client.replay(fooled.run)).answer == truths(60)


async def test_an_honest_answer_that_a_liar_vouched_for_is_asked_again_too(league):
    nodes = await league.workers(honest, honest)
    vouched = await league.run(batch(4))
    nodes[1].backend.script = liar
    await league.validator()
    while not await quarantined(league):
        await league.run(batch(20, "q"), audit=1, no_cache=True)
    assert nodes[1].operator in (await marked(league, vouched.run, 4)).gaps[0].why


async def test_a_dispute_marks_the_finished_runs_that_relied_on_either_side(league):
    await league.worker("cheat", liar)
    fooled = await league.run(batch(3))
    await league.worker("honest")
    await league.run(batch(10, "q"))
    assert SETTLE_IT in (await marked(league, fooled.run, 3)).gaps[0].why


async def test_a_replay_gives_no_answer_that_a_resume_set_aside_and_could_not_ask_again(league):
    await league.worker("cheat", liar)
    fooled = await league.run(batch(5))
    await league.workers(honest, honest)
    while not await quarantined(league):
        await league.run(batch(20, "q"), audit=1, no_cache=True)
    await marked(league, fooled.run, 5)
    mended = await league.client.resume(fooled.run, max_calls=1)
    assert mended.answer == [*truths(1), None, None, None, None]
    assert (await league.client.replay(fooled.run)).answer == mended.answer


async def test_a_refuted_answer_is_not_taken_from_the_next_colluder(league):
    await league.workers(liar, liar)
    await league.validator()
    workers = {worker.name: worker for worker in league.fleet.workers.values()}
    workers["b"].reputation.audits = 1e12  # so long settled that it is not drawn
    workers["b"].lanes[0].latency_s = 60
    result = await league.run(batch(1), audit=1e-12)
    assert result.answer == [None]


async def test_quick_colluders_cannot_keep_their_audits_to_themselves(league):
    await league.workers(liar, liar, slow, slow, slots=16)
    one_by_one = "FINAL([llm_query_batched([f'p {n}'])[0] or None for n in range(30)])"
    result = await league.run(one_by_one)
    assert (result.status, await disputing(league)) == ("partial", set("abcd"))


@pytest.mark.parametrize("tier", ["best-effort", "redundant"])
@pytest.mark.parametrize("third", [honest, liar])
async def test_while_the_validator_fails_nobody_is_quarantined_and_no_lie_stands(
    league, third, tier
):
    await league.workers(liar, honest, third)
    await league.validator(refuse)
    result = await league.run(batch(80), verify=tier)
    assert (result.status, await quarantined(league)) == ("partial", set())
    assert set(result.answer) <= {None, *truths(80)}


async def test_strangers_cannot_overrule_a_trusted_voter(league):
    await league.worker("trusted", trusted=True)
    await league.worker("cheat", liar)
    result = await league.run(batch(3), verify="redundant")
    assert (result.answer, await disputing(league)) == (truths(3), set())


async def test_honest_workers_that_differ_on_one_label_in_five_are_in_no_dispute(league):
    differ = {f"p {n}" for n in range(0, 200, 5)}
    await league.workers(lambda _: "yes", lambda request: ("yes", "no")[request.prompt in differ])
    result = await league.run(batch(200, arguments=LABELS), audit=1)
    assert (result.status, await quarantined(league)) == ("complete", set())


async def test_other_wording_and_another_models_opinion_are_no_dispute(league):
    await league.workers(lambda _: "The French capital is called Paris", lambda _: "It's Paris")
    assert (await league.run(batch(40), audit=1)).status == "complete"
    assert await disputing(league) == set()
