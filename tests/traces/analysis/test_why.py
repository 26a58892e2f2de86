import pytest

from frlm_protocol.errors import UsageError
from tests.support.league import honest, liar, open_league, truth
from tests.support.model_server import error, model_server
from tests.support.roots import cell, in_turn


async def test_a_row_leads_to_its_call_and_a_cached_call_to_its_run(local, trace):
    program = """
        prompts = [f"item {n}" for n in range(5)]
        answers = llm_query_batched(prompts)
        for answer in reversed(answers):
            emit({"said": answer})
        emit({"note": "no call gave this"})
    """
    with model_server(lambda request: "same \x1b[31m") as server:
        first = await local.run(program, model=server.spec())
        await local.run(program, model=server.spec())
    trail = trace.json("why", "--row", 2)
    [call] = [each["call"] for each in trail["calls"]]
    assert (trail["link"], call["prompt"]) == ("recorded", "item 3")
    assert (call["cached_from"]["run"], call["model"]) == (first.run, "scripted")
    assert call["spend"]["input_tokens"] == 0
    told = trace("why", "--row", 2)
    assert f"of run {first.run}" in told
    assert "\x1b" not in told
    assert "No sub-query leads to it" in trace("why", "--row", 6)
    assert "No prompt" in trace("why", "--grep", ".*")
    assert len(trace.json("why", "--grep", "SAME")["matches"]) == 5
    for arguments, problem in [
        (("--row", 7), "emitted 6 rows"),
        (("--span", 2**70), "no span"),
        (("--grep", ""), "empty"),
        (("--row", 1, "--span", 1), "only one"),
    ]:
        with pytest.raises(UsageError, match=problem):
            trace("why", *arguments)


async def test_an_answer_leads_back_through_its_cell_and_a_merge(local, trace):
    def script(request):
        return "All is well" if "Merge" in request.prompt else f"Notes about {request.prompt}"

    code = """
        parts = llm_query_batched(["north", "south"])
        FINAL(llm_query("Merge: " + " ".join(parts)))
    """
    with model_server(in_turn(cell(code))) as root, model_server(script) as server:
        await local.ask("How is it?", text="x", root=root.spec("root"), model=server.spec())
    assert "which root turn" in trace("why")
    trail = trace.json("why")
    assert "Merge" in trail["cell"]["texts"]["code"]
    [merge] = trail["calls"]
    quoted = [trace.json("why", "--span", span)["calls"][0]["call"] for span in merge["quotes"]]
    assert [call["prompt"] for call in quoted] == ["north", "south"]


async def test_each_attempt_and_the_raw_reply_are_shown(local, trace):
    replies = iter([error(500), "Yes."])
    with model_server(lambda request: next(replies)) as server:
        await local.run("FINAL(llm_query('Is it?', labels=['yes', 'no']))", model=server.spec())
    trace("why")
    call = trace.json("why")["calls"][0]["call"]
    assert (call["reply"], call["answer"]) == ("Yes.", "yes")
    assert [(bool(a["error"]), a["accepted"]) for a in call["attempts"]] == [
        (True, False),
        (False, True),
    ]


async def test_votes_and_attestations_are_shown(tmp_path, trace):
    async with open_league(tmp_path) as league:
        await league.workers(honest, honest, liar)
        await league.run("llm_query_batched(['p'], verify='3/3')")
        assert "Verify.Redundant failed" in trace("why", "--row", 1)
        votes = trace.json("why", "--row", 1)["calls"][0]["call"]["votes"]
        assert {vote["worker"]: vote["reply"] for vote in votes}["c"] == "7"
        assert truth("p") in [vote["reply"] for vote in votes]
        await league.validator()
        await league.run("FINAL(llm_query('q', verify='attested'))")
    assert "Verify.Attest passed" in trace("why")
