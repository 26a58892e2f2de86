"""--look-ahead, with real sandboxes.

Where a test needs an early call, the model holds back an earlier answer until that is made.
"""

import json
import random

import pytest
import trio

from frlm_conductor.runs import state
from frlm_conductor.runs.ahead import history
from frlm_traces.analysis.steps import read_steps
from frlm_traces.catalog import Catalog
from frlm_traces.emitted import Emitted
from frlm_traces.spans import Spans
from frlm_traces.store import Store
from tests.support import loops
from tests.support.model_server import Answer, error, model_server
from tests.support.roots import cell, in_turn, question_of


def holding(server, waits):
    """Each prompt in `waits` is answered only once the one beside it has been asked."""

    async def script(request):
        while request.prompt in waits and waits[request.prompt] not in prompts(server):
            await trio.sleep(0.005)
        return request.prompt

    server.script = script


def prompts(server):
    return [request.prompt for request in server.requests]


def spans_of(local, run):
    with Store(local.home) as store:
        return list(Spans(store).of_run(Catalog(store).find(run).number))


def rows_of(local, run):
    with Store(local.home) as store:
        return list(Emitted(store, Catalog(store).find(run).number).rows())


def stopping(server):
    """Says "stop" to the first numbered prompt that is still open when the next is asked."""

    async def script(request):
        start, _, number = request.prompt.rpartition(" ")
        await trio.sleep(0.05)
        return "stop" if start and f"{start} {int(number) + 1}" in prompts(server) else number

    server.script = script


async def ahead(local, source, server, **options):
    options = {"slots": 64, "query_timeout": 20, **options}
    return await local.run(source, model=server.spec(), look_ahead=True, **options)


async def test_a_loop_is_asked_ahead_and_its_copy_has_no_effect(local, server):
    source = """
        total = 0
        for n in range(30):
            total += int(llm_query(str(n)))
            emit({"n": n, "stock": stock(n)})
            with open("log", "a") as log:
                log.write("x")
        save("log", open("log").read())
        FINAL(total)
    """
    called = []

    def stock(n):
        called.append(n)
        return n

    holding(server, {"0": "4"})
    result = await ahead(local, source, server, tools=[stock])
    assert (result.status, result.answer, result.files) == ("complete", 435, {"log": b"x" * 30})
    assert (called, sorted(map(int, prompts(server)))) == ([*range(30)], [*range(30)])
    assert (result.usage.calls, result.usage.unused_calls, result.cached) == (30, 0, 0)
    assert [*map(json.loads, rows_of(local, result.run))] == [
        {"n": n, "stock": n} for n in range(30)
    ]
    assert (await local.replay(result.run)).answer == 435
    assert len(server.requests) == 30


async def test_a_break_leaves_guesses_that_are_paid_for_and_shown(local, server):
    source = """
        for n in range(1, 500):
            if llm_query(f"item {n}") == "stop":
                break
        FINAL(n)
    """
    stopping(server)
    result = await ahead(local, source, server, price="job=0.01")
    usage, needed = result.usage, result.answer
    assert usage.calls - usage.unused_calls == needed < len(server.requests) < 2 * needed
    assert usage.unused_cost == pytest.approx(usage.cost - 0.01 * needed)
    assert usage.unused_cost > 0
    unused = [span for span in spans_of(local, result.run) if "frlm.unused" in span.attributes]
    assert {span.name for span in unused} == {"SubQuery.Ahead"}
    assert len(unused) >= usage.unused_calls
    assert (await local.replay(result.run)).usage == usage
    with Store(local.home) as store:
        number = Catalog(store).find(result.run).number
        assert read_steps(Spans(store), number)[0].unused == len(unused)


async def test_a_chain_asks_nothing_more_and_a_loop_after_it_is_asked_ahead(local, server):
    source = """
        text = "0"
        for n in range(3):
            text = llm_query(f"{text}{n}")
        FINAL(any(llm_query(f"{text} {n}") == "stop" for n in range(500)))
    """
    stopping(server)
    assert (await ahead(local, source, server)).answer is True
    assert prompts(server)[:3] == ["00", "001", "0012"]
    assert {prompt.split()[0] for prompt in prompts(server)[3:]} == {"0012"}


async def test_a_later_cell_is_asked_ahead_with_what_earlier_ones_got(local, server, root):
    root.script = in_turn(
        cell("topic = llm_query('tea')\ndef ask(part):\n    return llm_query(f'{topic} {part}')"),
        cell("FINAL([ask(word) for word in chunks()[0].split()])"),
    )
    holding(server, {"tea a": "tea c"})
    models = {"root": root.spec("root"), "model": server.spec()}
    result = await local.ask("?", text="a b c", look_ahead=True, **models)
    assert result.answer == ["tea a", "tea b", "tea c"]
    assert len(server.requests) == 4


async def test_child_runs_are_asked_ahead_and_count_only_in_their_turn(local, server, root):
    child = "add_gap(query, 'why'); FINAL(llm_query(f'{query} {context}'))"
    root.script = lambda _: cell(child)
    holding(server, {"a text": "c text"})
    source = "FINAL([rlm_query(x, context='text') for x in 'abc'])"
    result = await ahead(local, source, server, root=root.spec("root"))
    assert result.answer == ["a text", "b text", "c text"]
    assert [gap.what for gap in result.gaps] == sorted(map(question_of, root.requests)) == [*"abc"]
    assert (result.usage.calls, result.usage.unused_calls) == (6, 0)
    assert (await local.replay(result.run)).answer == result.answer


@pytest.mark.parametrize(
    "limit",
    [
        {"max_calls": 12},
        {"max_cost": 0.125, "price": "job=0.01"},
        {"confirm_above": 0.125, "price": "job=0.01"},
    ],
    ids=lambda limit: next(iter(limit)),
)
async def test_a_limit_stops_the_run_where_it_would_have(local, server, limit):
    source = """
        got = []
        try:
            for n in range(50):
                got.append(llm_query(str(n)))
        finally:
            FINAL(len(got))
    """
    holding(server, {"0": "1"})
    result = await ahead(local, source, server, **limit)
    assert (result.answer, result.stopped_by) == (12, next(iter(limit)).replace("_", "-"))
    assert len(server.requests) == 12


async def test_unused_calls_take_no_more_than_a_tenth_of_a_limit(local, server):
    source = """
        for n in range(500):
            if llm_query(str(n)) == "39":
                break
        FINAL(len(llm_query_batched([f"later {n}" for n in range(50)])))
    """

    # Time for the copy to start, and then to ask all that it may.
    server.script = lambda r: Answer(r.prompt, delay_s=0.5 if r.prompt in ("0", "39") else 0.02)
    result = await ahead(local, source, server, max_cost=1, price="job=0.01")
    assert (result.status, result.answer) == ("complete", 50)
    assert result.usage.unused_calls <= 10


async def test_it_says_when_it_is_off(local, server, monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 0)
    events = []
    source = "FINAL([llm_query(x) for x in 'ab'])"
    assert (await ahead(local, source, server, on_event=events.append)).answer == ["a", "b"]
    assert any("--look-ahead was off" in str(event) for event in events)


async def test_a_run_that_waits_for_calls_in_series_names_the_flag(local, server, monkeypatch):
    async def hints(source, share):
        monkeypatch.setattr(state, "_LEAST_IN_SERIES_SHARE", share)
        events = []
        await local.run(source, model=server.spec(), no_cache=True, on_event=events.append)
        return any("--look-ahead" in str(event) for event in events)

    monkeypatch.setattr(state, "_LEAST_IN_SERIES_S", 0)
    assert await hints(loop := "[llm_query(str(n)) for n in range(12)]", 0)
    assert not await hints(loop, 1)
    assert not await hints("llm_query_batched(map(str, range(12)))", 0)


@pytest.mark.parametrize(
    "seeds", [range(3), pytest.param(range(3, 20), marks=pytest.mark.slow)], ids=["few", "many"]
)
async def test_generated_programs_give_the_same_with_it_as_without(local, seeds):
    def script(request):
        text = loops.reply(request.prompt)
        return error(400) if text is None else Answer(text, delay_s=0.03)

    def seen(result):
        """All that the program got, in order, and all that it gave."""
        calls = [
            (span.attributes["frlm.place"], span.payloads.get("answer"), span.error)
            for span in spans_of(local, result.run)
            if span.name == "SubQuery.Submit"
        ]
        cells = [s.payloads.get("output") for s in spans_of(local, result.run) if "Exec" in s.name]
        told = result.status, result.answer, result.error, result.gaps, result.answered_by
        return told, rows_of(local, result.run), calls, [*filter(None, cells)]

    claims = 0
    with (
        model_server(script) as server,
        model_server(lambda _: cell("FINAL(llm_query(query, context))")) as root,
    ):
        options = {"root": root.spec("root"), "model": server.spec(), "no_cache": True, "slots": 8}
        async with local.connect() as client:
            for seed in seeds:
                program = local.program(source := loops.program(random.Random(seed)))
                plain = await client.run(program, **options)
                early = await client.run(program, look_ahead=True, **options)
                assert plain.status == "complete", source
                assert seen(early) == seen(plain), source
                assert early.usage.calls - early.usage.unused_calls == plain.usage.calls, source
                assert (await client.replay(early.run)).answer == plain.answer, source
                events = (e[0] for span in spans_of(local, early.run) for e in span.events)
                claims += sum(name == "SubQuery.Claim" for name in events)
    assert claims or len(seeds) < 10


async def test_a_folders_modules_are_looked_ahead_in_too(local, server):
    (folder := local.folder / "program").mkdir()
    (folder / "main.py").write_text("import counting\nFINAL(counting.count())")
    (folder / "counting.py").write_text(
        "hits = 0\n"
        "def hit():\n    global hits\n    hits += 1\n"
        "def count():\n"
        "    for x in 'abc':\n        if llm_query(x):\n            hit()\n"
        "    return llm_query(f'{hits}')"
    )
    holding(server, {"a": "c"})
    async with local.connect() as client:
        result = await client.run(folder, model=server.spec(), look_ahead=True)
    assert (result.answer, sorted(prompts(server))) == ("3", ["3", "a", "b", "c"])
