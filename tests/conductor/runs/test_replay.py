"""A replay gives the same result, and asks no model."""

import re
from functools import partial

import pytest

from frlm import UsageError
from frlm_protocol.tasks import background
from frlm_traces.catalog import Catalog
from frlm_traces.spans import Spans
from frlm_traces.store import Store
from tests.support.roots import cell, in_turn, question_of

PROGRAMS = {
    "quorum": """
        prompts = ["hang", "after 0.1", "hang on", "a"]
        FINAL([r or None for r in llm_query_batched(prompts, quorum=0.5)])
    """,
    "as_completed": """
        futures = [submit(f"after {seconds}") for seconds in (0.15, 0.01, 0.08)]
        FINAL(llm_query(str([future.result() for future in as_completed(futures)])))
    """,
    "cancel": """
        slow = submit("hang")
        FINAL([llm_query("a"), slow.cancel(), slow.cancelled()])
    """,
    "threads": """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(8) as pool:
            FINAL(list(pool.map(llm_query, [f"n {n % 10}" for n in range(30)])))
    """,
    "chance and clocks": """
        import datetime, random, time
        drawn = [random.random(), list({"a", "b", "c", "d"}), time.time(), datetime.datetime.now()]
        FINAL(llm_query(str(drawn)))
    """,
    "failures": "FINAL([r or r.message for r in llm_query_batched(['refuse', 'x' * 99_999, 'a'])])",
    "lookups": """
        cite(select_fragments("text")[0])
        FINAL(llm_query_batched([("Read", part) for part in chunks()]))
    """,
    "an exception": "raise ValueError(llm_query('why'))",
}


async def same_again(client, result, *servers):
    before = [len(server.requests) for server in servers]
    assert await client.replay(result.run) == result
    assert [len(server.requests) for server in servers] == before


async def test_programs_replay_exactly(local, server):
    async with local.connect() as client:
        for name, source in PROGRAMS.items():
            result = await client.run(local.program(source), text="some text", model=server.spec())
            assert (result.status == "failed") == (name == "an exception"), result
            await same_again(client, result, server)


async def test_children_replay_exactly(local, server, root):
    top = cell("FINAL(rlm_query_batched(['same', 'same', 'other']))")
    child = cell("import random\nFINAL(llm_query(str(random.random())))")
    root.script = lambda request: top if question_of(request) == "top" else child
    async with local.connect() as client:
        result = await client.ask("top", root=root.spec(), model=server.spec())
        assert len(set(result.answer)) == 3
        await same_again(client, result, server, root)


async def test_limits_replay_exactly(local, server, root):
    batch = "FINAL([r or r.message for r in llm_query_batched(['a', 'hang', 'b'])])"
    late_child = "llm_query_batched(['hang'])\nFINAL(rlm_query_batched(['late'])[0].message)"
    root.script = in_turn(cell("print(object())"), "a guess")
    models = {"root": root.spec(), "model": server.spec()}
    async with local.connect() as client:
        results = [
            await client.run(local.program(batch), max_calls=1, **models),
            await client.ask("What?", text="text", max_turns=1, **models),
            await client.run(local.program(batch), timeout=0.4, **models),
            await client.run(local.program(late_child), timeout=0.4, **models),
        ]
        for result in results:
            assert result.status == "partial"
            await same_again(client, result, server, root)


@pytest.mark.parametrize("code", ["FINAL(llm_query(unique))", "FINAL(unique)"])
async def test_a_replay_that_diverges_names_the_cell(local, server, code):
    program = local.program(f"import uuid\nunique = uuid.uuid4().hex\n{code}")
    async with local.connect() as client:
        result = await client.run(program, model=server.spec())
        replayed = await client.replay(result.run)
    assert (replayed.status, replayed.answer) == ("failed", None)
    with Store(local.home) as store:
        entry = Catalog(store).find(result.run)
        names = {span.id: span.name for span in Spans(store).of_run(entry.number)}
    assert names[int(re.search(r"at span (\d+)", replayed.error)[1])] == "Env.Exec"
    assert entry.result.status == "complete"


async def test_many_children_that_diverge_at_once_give_one_error(local, server, root):
    root.script = lambda _: cell("import uuid\nFINAL(uuid.uuid4().hex)")
    async with local.connect() as client:
        program = local.program("rlm_query_batched(['child'] * 12)")
        result = await client.run(program, root=root.spec())
        assert "parts from the journal at span" in (await client.replay(result.run)).error


async def test_an_unknown_run_is_bad_usage(local):
    with pytest.raises(UsageError, match="no run 'abc'"):
        await local.replay("abc")


async def test_a_run_that_is_still_going_is_not_replayed(local, server):
    async with local.connect() as client, background() as nursery:
        nursery.start_soon(
            partial(client.run, local.program("llm_query('hang')"), model=server.spec())
        )
        await server.until(lambda: server.active)
        with pytest.raises(UsageError, match="has not ended"):
            await client.replay("last")


async def test_a_run_that_a_token_limit_stopped_diverges_on_a_new_prompt(local, server):
    source = """
        import uuid
        FINAL([r or r.kind for r in llm_query_batched([uuid.uuid4().hex, "x" * 9000])])
    """
    result = await local.run(source, model=server.spec(), max_total_tokens=2000)
    assert (result.stopped_by, result.answer[1]) == ("max-total-tokens", "limit")
    replayed = await local.replay(result.run)
    assert (replayed.status, replayed.gaps) == ("failed", ())
    assert "parts from the journal" in replayed.error


async def test_a_run_that_met_max_calls_and_then_its_timeout_replays(local, server):
    source = """
        replies = llm_query_batched(["hang", "b", "c"])
        FINAL([reply.message for reply in replies + llm_query_batched(["d"])])
    """
    result = await local.run(source, model=server.spec(), max_calls=1, timeout=3)
    timeout, max_calls = "the run reached --timeout 3", "the run reached --max-calls 1"
    assert result.answer == [timeout, max_calls, max_calls, timeout]
    assert await local.replay(result.run) == result
