"""Four worked cases, which `pytest -s` prints. docs/traces.md quotes the first."""

from tests.support.model_server import Answer, model_server
from tests.support.roots import cell, in_turn


async def test_a_straggler(local, trace):
    def script(request):
        return Answer("fine", delay_s=2 if request.prompt == "Check host 17" else 0.02)

    with model_server(script) as server:
        program = "FINAL(len(llm_query_batched([f'Check host {n}' for n in range(40)])))"
        await local.run(program, model=server.spec(), slots=8)
    assert "Stragglers: 1 sub-query took" in trace("show")
    found = trace.findings()
    assert set(found) == {"critical path", "stragglers"}
    [span] = found["stragglers"]["spans"]
    assert found["critical path"]["spans"] == [span]
    assert "Check host 17" in trace("why", "--span", span)


async def test_a_wrong_fragment(local, trace, monkeypatch):
    monkeypatch.chdir(local.folder)
    notes = local.folder / "notes"
    notes.mkdir()
    (notes / "2019.txt").write_text("Refund policy: the refund window is 14 days from purchase.\n")
    (notes / "2024.txt").write_text("Since March, customers may ask for a refund for 30 days.\n")
    program = """
        best, *others = select_fragments("refund window", 2)
        cite(best)
        FINAL(llm_query(f"How long is the refund window?\\n{best}"))
    """
    with model_server(lambda request: "14 days") as server:
        await local.run(program, "notes", model=server.spec())
    told = trace("why")
    assert "2019.txt:1" in told
    assert "14 days from purchase" in told
    trace("show")
    [unused] = trace.findings()["unused fragments"]["details"]
    assert "2024.txt:1, ranked 2" in unused


async def test_a_loop_of_repeated_calls(local, trace):
    program = """
        for attempt in range(50):
            date = llm_query("When was the outage? Answer as YYYY-MM-DD.")
            if date[:4].isdigit():
                break
        FINAL(date)
    """
    with model_server(lambda request: "Last Tuesday") as server:
        await local.run(program, model=server.spec())
    assert "50 x SubQuery.Submit" in trace("show")
    repeats = trace.findings()["repeats"]
    assert "the cache answered 49" in repeats["summary"]
    assert repeats["details"][0].startswith("50 times")


async def test_a_cost_overrun(local, trace):
    log = local.folder / "app.log"
    log.write_text("".join(f"request {n} served in 12 ms\n" for n in range(600)))
    code = "found = llm_query_batched([f'Errors on day {d}?\\n{context}' for d in range(30)])"
    replies = in_turn(cell(code), cell("FINAL(found and 'No errors')"))
    with model_server(replies) as root, model_server(lambda request: "None") as server:
        options = {"root": root.spec("big"), "model": server.spec("small"), "slots": 1}
        prices = ["big:input=5,output=25", "small:input=3,output=15"]
        result = await local.ask("Any errors?", log, price=prices, max_cost=0.25, **options)
    assert "stopped by --max-cost" in trace("show")
    shown = trace.json("show")
    money = trace.findings()["money"]
    [batch] = [line for line in shown["tree"] if line["name"] == "SubQuery.Collect"]
    assert money["spans"][0] == batch["span"]
    assert shown["tree"][0]["cost_nanos"] == round(result.usage.cost * 10**9)
    assert batch["cost_nanos"] > 0.8 * shown["tree"][0]["cost_nanos"]
