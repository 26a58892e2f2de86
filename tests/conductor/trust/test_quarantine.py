"""Audits under best-effort, and what follows when they prove a cheat."""

from random import Random

import trio

from frlm.client.client import Client
from frlm.client.orders import Where
from tests.support.league import batch, honest, liar, open_league, truths
from tests.support.model_server import model_server


async def test_a_liar_is_quarantined_for_good_with_all_its_keys(tmp_path):
    async with open_league(tmp_path) as league:
        await league.workers(honest, honest, honest)
        secret = league.invite(uses=2)
        cheat = await league.worker("cheat", liar, access=league.access(secret))
        assert (await league.status())["cheat"].record == {}
        result = await league.run(batch(200))
        assert (result.status, result.answer) == ("complete", truths(200))
        assert cheat.jobs <= 30
        status = await league.status()
        assert [name for name in status if status[name].state == "quarantined"] == ["cheat"]
        assert status["cheat"].reputation == 0
        assert "outvoted" in status["cheat"].detail
        assert status["cheat"].record["passed"] < 0.5 < status["a"].record["passed"]

    async with open_league(tmp_path) as league:
        twin = await league.worker("twin", access=league.access(secret))
        await league.worker("other")
        assert (await league.run(batch(10, "q"))).answer == truths(10, "q")
        assert (twin.jobs, (await league.status())["twin"].state) == (0, "quarantined")


async def test_unseen_lies_are_asked_again_and_used_ones_are_suspect_until_resumed(league):
    cheat = await league.worker("cheat", liar)
    assert (await league.run(batch(3, "old"))).answer == ["7"] * 3
    await league.validator()
    # Sampled calls are not audited, so these lies get through until the last batch convicts.
    program = """
        used = llm_query("used 0", model="m", temperature=1)
        unseen = [submit(f"unseen {n}", model="m", temperature=1) for n in range(4)]
        llm_query_batched([f"p {n}" for n in range(8)], model="m")
        FINAL([used, [each.result() for each in unseen]])
    """

    relieved = trio.Event()

    async def lie_until_relieved(request):
        if request.prompt == "p 0":
            await league.worker("relief", trusted=True)
            relieved.set()
        if request.prompt.startswith("p "):
            await relieved.wait()
        return "7"

    cheat.backend.script = lie_until_relieved
    league.fleet.workers[cheat.access.key.public[:16]].reputation.suspicion = 8
    result = await league.run(program)
    assert "unseen 0" in cheat.backend.prompts
    assert (result.status, result.answer) == ("partial", ["7", truths(4, "unseen")])
    assert [(gap.count, gap.why[:7]) for gap in result.gaps] == [(1, "suspect")]
    replayed = await league.client.replay(result.run)
    assert (replayed.answer, replayed.gaps) == (result.answer, result.gaps)

    mended = await league.client.resume(result.run)
    assert (mended.status, mended.answer[0]) == ("complete", truths(1, "used")[0])
    assert (await league.client.replay(result.run)).answer == mended.answer
    assert not league.store.query("SELECT 1 FROM cache WHERE instr(operators, ?)", cheat.operator)
    assert (await league.run(batch(3, "old"), audit=0)).answer == truths(3, "old")


async def test_an_answer_that_its_own_model_refutes_is_not_given(league):
    await league.worker("cheat", liar)
    await league.validator()
    result = await league.run(batch(2))
    assert (result.status, result.answer) == ("partial", [None, None])


async def test_another_models_opinion_alone_makes_no_gap(league):
    await league.worker("a", lambda request: "yes")
    await league.validator(lambda request: "no", model="other")
    result = await league.run(batch(2, arguments="labels=['yes', 'no']"))
    assert (result.status, result.answer) == ("complete", ["yes", "yes"])


async def test_two_untrusted_workers_cannot_convict_each_other(league):
    await league.workers(honest, liar)
    await league.run(batch(40))
    assert {worker.state for worker in (await league.status()).values()} == {"idle"}


async def test_a_clients_own_model_convicts_nobody(league):
    access = league.access(league.invite("client"))
    client = Client(league.home, league.store, access, Where.ELSEWHERE)
    with model_server(lambda request: "7") as server:
        own = {"client": client, "model": [server.spec()], "slots": 1}
        await league.run(batch(1, "first"), **own)
        worker = await league.worker("a", model=server.spec().partition(":")[2].partition("@")[0])
        await league.run(batch(40), **own)
    assert worker.jobs >= 5
    status = (await league.status())["a"]
    assert (status.state, status.reputation >= 0.7) == ("idle", True)


async def test_a_hosted_models_own_variety_convicts_nobody(league):
    """Left to its default temperature, this one gives its rarer label 1 time in 5."""
    random = Random(0)

    def sampling(request):
        return "yes" if random.random() < 0.8 else "no"

    await league.workers(sampling, sampling, sampling, hosted=True)
    labelling = batch(400, arguments="labels=['yes', 'no']")
    result = await league.run(labelling, verify="redundant", max_total_tokens=10**8)
    assert result.status == "complete"
    assert {worker.state for worker in (await league.status()).values()} == {"idle"}
