"""Each tier and objective check, in whole runs."""

import hashlib

import trio

from frlm_protocol.calls import Failure, Kind
from tests.support.league import batch, honest, liar, truth, truths


def jobs(nodes):
    return sum(node.jobs for node in nodes)


async def test_redundant_asks_a_third_only_on_disagreement(league):
    nodes = await league.workers(honest, honest, honest)
    result = await league.run(batch(20), verify="redundant")
    assert (result.answer, result.usage.calls) == (truths(20), 40)
    assert all(len(set(node.backend.prompts)) == node.jobs for node in nodes)

    nodes[0].backend.script = liar
    result = await league.run(batch(20, "q"), agree="2/3")
    assert (result.status, result.answer) == ("complete", truths(20, "q"))
    assert (await league.client.replay(result.run)).answer == result.answer


async def test_keys_under_one_invite_are_one_voter(league):
    secret = league.invite(uses=3)
    keys = [await league.worker(name, liar, access=league.access(secret)) for name in "xyz"]
    result = await league.run(batch(2), verify="redundant")
    assert (result.status, result.answer, jobs(keys)) == ("partial", [None, None], 0)
    assert "2 operators must agree, and this run has 1" in result.gaps[0].why

    await league.worker("one")
    result = await league.run(batch(2), verify="redundant")
    assert (result.answer, jobs(keys)) == ([None, None], 2)
    assert "no agreement among 2 answers" in result.gaps[0].why

    await league.worker("two")
    assert (await league.run(batch(20), verify="redundant")).answer == truths(20)


async def test_failures_are_never_votes(league):
    def refuse(request):
        return Failure(Kind.REFUSED, "no")

    nodes = await league.workers(refuse, refuse, honest)
    assert (await league.run(batch(3), verify="redundant")).answer == [None] * 3
    nodes[0].backend.script = honest
    assert (await league.run(batch(3), verify="redundant")).answer == truths(3)


async def test_a_call_has_its_own_policy_and_hits_only_entries_that_meet_it(league):
    nodes = [*await league.workers(honest, honest, honest), await league.validator()]

    async def cost(policy):
        before = jobs(nodes)
        result = await league.run(batch(1, arguments=f"verify={policy!r}"), audit=0)
        assert result.answer == truths(1)
        return jobs(nodes) - before

    policies = ["best-effort", "2/3", "redundant", "3/3", "2/3", "attested", "attested", None]
    assert [await cost(policy) for policy in policies] == [1, 2, 0, 3, 0, 2, 0, 0]


async def test_attested_needs_a_validator_and_passes_no_lie(league):
    cheat = await league.worker("cheat", liar)
    result = await league.run(batch(1), verify="attested")
    assert (result.answer, cheat.jobs) == ([None], 0)
    assert "unchecked: no validator" in result.gaps[0].why

    validator = await league.validator(lambda request: Failure(Kind.REFUSED, "no"))
    result = await league.run(batch(6), verify="attested")
    assert result.answer == [None] * 6
    assert (await league.status())["cheat"].state != "quarantined"

    validator.backend.script = honest
    await league.worker("honest")
    result = await league.run(batch(12), verify="attested")
    assert (result.status, result.answer) == ("complete", truths(12))


async def test_objective_checks_move_on_to_another_operator(league):
    await league.workers(lambda request: "x", honest)
    digest = hashlib.sha256(truth("hash").encode()).hexdigest()
    program = f"""
        def long(answer):
            return len(answer) > 1
        FINAL([
            llm_query("hash", verify={{"sha256": "{digest}"}}),
            llm_query("quote", "It is {truth("quote")}.", verify={{"quote": True}}),
            llm_query_batched(["p 0", "p 1", "p 2"], verify=long),
        ])
    """
    result = await league.run(program, audit=0, venue=["edge"])
    assert result.answer == [truth("hash"), truth("quote"), truths(3)], result


async def test_a_check_that_nobody_passes_costs_nobody_reputation(league):
    await league.workers(honest, honest)
    result = await league.run(batch(20, arguments=f"verify={{'sha256': '{'0' * 64}'}}"), audit=0)
    assert result.answer == [None] * 20
    assert "it failed its check" in result.gaps[0].why
    assert min(worker.reputation for worker in (await league.status()).values()) >= 0.75


async def test_verify_checks_a_result_in_hand(league):
    await league.workers(honest, honest)
    await league.validator(lambda request: "different" if request.labels else honest(request))
    program = """
        policies = ["redundant", "attested", lambda answer: answer != "7", "3/3"]
        right = llm_query("p")
        FINAL([[verify(each, policy, prompt="p").status for policy in policies]
               for each in (right, "7")])
    """
    result = await league.run(program)
    assert result.answer == [["passed"] * 3 + ["unchecked"], ["failed"] * 3 + ["unchecked"]]
    assert (await league.client.replay(result.run)).answer == result.answer


async def test_a_judge_reconciles_wordings_while_other_votes_arrive(league):
    grading = trio.Event()

    async def late(request):
        await grading.wait()
        return "Paris, of course, as every schoolchild knows"

    async def judge(request):
        grading.set()
        await trio.sleep(0.05)
        return "same"

    await league.workers(lambda _: "The French capital is called Paris", lambda _: "It's Paris")
    assert (await league.run(batch(1), agree="2/2")).answer == [None]
    await league.worker("late", late)
    await league.validator(judge, model="judge")
    result = await league.run(batch(1), agree="3/3", judge=True)
    assert "Paris" in result.answer[0], result


async def test_samples_that_differ_cost_no_reputation(league):
    await league.workers(honest, honest, liar)
    await league.run(batch(20, arguments="temperature=1"), verify="redundant")
    assert (await league.status())["c"].reputation >= 0.75


async def test_qa_does_without_a_tool_whose_scores_cannot_be_attested(league):
    def read(request):
        return "yes" if request.labels else "The rent is 900 a month."

    await league.worker("reader", read)
    await league.worker("ranker", lambda _: "5", model="tool:relevance")
    await league.validator(read)
    result = await league.client.ask(
        "What is the rent?", text="The rent is 900 a month.", verify="attested"
    )
    assert (result.status, result.answer) == ("complete", "The rent is 900 a month.")
