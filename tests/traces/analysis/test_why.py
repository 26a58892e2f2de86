import pytest

from frlm_protocol.errors import StorageError, UsageError
from frlm_traces.store import Store
from tests.support.browser import texts_in
from tests.support.league import honest, liar, open_league, truth
from tests.support.model_server import error, model_server
from tests.support.roots import cell, in_turn
from tests.support.tracing import Tracer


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


async def test_a_row_made_of_an_answers_fields_leads_to_that_call(local, trace):
    program = """
        for answer in llm_query_batched(["17", "28", "39"], schema={"type": "object"}):
            emit({"total": answer["total"]})
            emit({"total": answer["total"], "in": answer["unit"]})
    """
    with model_server(lambda asked: f'{{"total": {asked.prompt[:2]}, "unit": "EUR"}}') as server:
        await local.run(program, model=server.spec())
    for row in (3, 4):
        calls = trace.json("why", "--row", row)["calls"]
        assert [each["call"]["prompt"] for each in calls] == ["28"]


async def test_an_answer_leads_back_through_its_cell_and_a_merge(local, trace):
    def script(request):
        return "All is well" if "Merge" in request.prompt else f"Notes about {request.prompt}"

    code = """
        parts = llm_query_batched(context[:].split())
        FINAL(llm_query("Merge: " + " ".join(parts)))
    """
    with model_server(in_turn(cell(code))) as root, model_server(script) as server:
        await local.ask("How?", text="north south", root=root.spec("root"), model=server.spec())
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


async def test_a_cached_call_leads_to_the_first_to_ask_or_to_none(local, trace, tmp_path):
    def origin(trace, run):
        call = trace.json("why", run, "--row", 1)["calls"][0]["call"]
        return call["cached_from"]["run"], call["model"]

    program = "FINAL(llm_query('same'))"
    with model_server() as server:
        first, second = [(await local.run(program, model=server.spec())).run for _ in range(2)]
        async with local.connect() as client:
            edited = (await client.rerun(second, local.program(program))).run
    assert origin(trace, second) == origin(trace, edited) == (first, "scripted")

    # There it has the number that `first` has here, and the same request in the same span.
    elsewhere = Tracer(tmp_path / "elsewhere")
    trace("export", second, "--out", tmp_path / "run.frlm")
    elsewhere("import", tmp_path / "run.frlm")
    trace("delete", first)
    assert origin(trace, second) == origin(elsewhere, second) == (None, None)
    assert "1 span could not be checked" in elsewhere("verify")


async def test_no_answer_leads_to_the_last_error_and_damage_is_named(local, trace, tmp_path):
    with model_server(lambda request: cell("FINAL(1 / 0)")) as root:
        await local.ask("How is it?", text="x", root=root.spec("root"), max_turns=1)
    assert "ZeroDivisionError" in trace("why")
    page = tmp_path / "run.html"
    trace("export", "--out", page)
    assert "FINAL(1 / 0)" in texts_in(page)

    with Store(local.home) as store, store.transaction() as db:
        db.execute("UPDATE spans SET attributes = x'c1' WHERE parent IS NULL")
    for command in (["show"], ["why", "--span", 1], ["export", "--out", page]):
        with pytest.raises(StorageError, match="span 1 is damaged"):
            trace(*command)


async def test_an_audit_with_no_second_voter_goes_to_any_validator(tmp_path, trace):
    async with open_league(tmp_path) as league:
        await league.workers(honest)
        await league.validator(model="other")
        await league.run("FINAL(llm_query('q'))", audit=1)
    checks = trace.json("why", "--row", 1)["calls"][0]["call"]["checks"]
    assert [check["status"] for check in checks] == ["passed"]
