"""Stopping a replay at a span, and replaying with an edited program."""

from functools import partial

import pytest
import trio

from frlm_protocol.errors import UsageError
from frlm_traces.catalog import Catalog
from frlm_traces.spans import Spans
from frlm_traces.store import Store
from frlm_traces.verify import verify_run
from tests.support.model_server import error, model_server
from tests.support.roots import cell, in_turn
from tests.support.tracing import Tracer

PROGRAM = """
    stage = "start"
    first = llm_query("one")
    stage = "asked"
    rest = llm_query_batched(["two", "three"])
    stage = "batched"
    parts = list(chunks())
    FINAL([first, *rest, context])
"""


def shout(request):
    return request.prompt.upper()


def ids(local, run, name):
    with Store(local.home) as store:
        spans = Spans(store).of_run(Catalog(store).find(run).number)
        return [span.id for span in spans if span.name == name]


def verified(local, run):
    with Store(local.home) as store:
        return verify_run(store, Catalog(store).find(run), "")


async def printed(client, run, span, *lines):
    async with client._replay_until(run, span) as (_, evaluate):
        answers = [await evaluate(line) for line in lines]
    return [(each.error or each.output).strip().rpartition("\n")[2] for each in answers]


async def test_a_program_stops_at_any_span_with_no_model_and_no_file(local):
    (notes := local.folder / "notes.txt").write_text("a note")
    with model_server(shout) as server:
        result = await local.run(PROGRAM, notes, model=[server.spec()])
    notes.unlink()
    run = result.run
    async with local.connect() as client:
        assert (await client.replay(run)).answer == ["ONE", "TWO", "THREE", "a note"]
        for name, stage in [
            ("Run.Init", None),
            ("SubQuery.Execute", "start"),
            ("SubQuery.Collect", "asked"),
            ("Env.LoadFragment", "batched"),
            ("Env.Exec", "batched"),
            ("Run.Done", "batched"),
        ]:
            seen = await printed(
                client, run, ids(local, run, name)[0], "print(vars().get('stage'))"
            )
            assert seen == [str(stage)], name
        [batch] = ids(local, run, "SubQuery.Collect")
        lines = "rest", "llm_query('new')", "llm_query('two')", "len(list(chunks(1)))", "first"
        unset, unknown, *others = await printed(client, run, batch, *lines)
        assert unset.startswith("NameError")
        assert "a replay asks no model" in unknown
        assert others == ["'TWO'", "2", "'ONE'"]
        with pytest.raises(UsageError, match="has no span 999"):
            await printed(client, run, 999)


async def test_a_root_turn_stops_before_its_cells_and_a_child_in_its_own_sandbox(local):
    replies = in_turn(
        cell("x = 1"),
        cell("x = 2\ny = rlm_query('inner', context='small text')"),
        cell("z = context.upper()\nFINAL(z)"),
        cell("FINAL(y)"),
    )
    with model_server(replies) as root:
        run = (await local.ask("outer", text="big", root=root.spec())).run
    async with local.connect() as client:
        assert await printed(client, run, ids(local, run, "Run.Decode")[1], "x") == ["1"]
        in_child = ids(local, run, "Env.Exec")[2]
        assert await printed(client, run, in_child, "z, query") == ["('SMALL TEXT', 'inner')"]
        # The child's turn is answered by the earlier run, though the root's server is gone.
        edited = await client.rerun(
            run, local.program("FINAL(rlm_query('inner', context='small text'))")
        )
    assert (edited.answer, edited.usage.calls) == ("SMALL TEXT", 0)
    assert verified(local, edited.run).intact


async def test_an_edited_program_pays_only_for_new_calls(local):
    broken = {"bad"}

    def script(request):
        return error(400) if request.prompt in broken else shout(request)

    asks = "FINAL([str(each)[:5] for each in llm_query_batched({})])".format
    with model_server(script) as server:
        old = await local.run(asks(["a", "a", "bad"]), model=[server.spec()], no_cache=True)
        broken.clear()
        server.requests.clear()
        async with local.connect() as client:
            new = await client.rerun(old.run, local.program(asks(["a", "a", "bad", "c"])))
            assert (new.answer, new.usage.calls) == (["A", "A", "BAD", "C"], 2)
            assert sorted(each.prompt for each in server.requests) == ["bad", "c"]
            checked = local.program("FINAL(llm_query('a', verify=lambda answer: True))")
            await client.rerun(old.run, checked)
            assert [each.prompt for each in server.requests[2:]] == ["a"]
    async with local.connect() as client:
        free = await client.rerun(new.run, local.program(asks(["c", "a"])))
        assert (free.status, free.answer, free.usage.calls) == ("complete", ["C", "A"], 0)
        assert (await client.replay(free.run)).answer == free.answer
        dear = await client.rerun(new.run, local.program("FINAL(llm_query('d'))"))
    assert dear.status == "failed"
    assert "no answer to this call" in dear.error
    assert "cannot reach the model server" in dear.error
    report = verified(local, free.run)
    assert (report.intact, report.answers, report.unchecked) == (True, 2, 0)


@pytest.mark.slow
def test_the_prompt_takes_piped_lines_and_shows_inert_text(machine):
    with model_server(shout) as server:
        machine.json("run", machine.write("p.py", PROGRAM), "--model", server.spec())
    lines = "def f(x):\n    return x * 2\n\nf(first)\n1 +* 2\nprint('\\x1b[2J')\nif 1:\n print(7)"
    done = machine("trace", "replay", "last", "--until", 2, input=lines)
    assert (done.returncode, done.stdout) == (0, "'ONEONE'\n\\x1b[2J\n7\n"), done.stderr
    assert "SyntaxError" in done.stderr
    assert "needs --program" in machine("trace", "replay", "--max-calls", 1).stderr


def test_a_replay_says_that_it_sent_nothing_and_only_an_edit_takes_consent(local):
    replay = partial(Tracer(local.home), "replay")
    with model_server(shout) as server:
        trio.run(partial(local.run, PROGRAM, model=server.spec()))
    assert "sent nothing and cost nothing. As recorded:\nText was sent to" in replay()
    with pytest.raises(UsageError, match="--swarm needs --program"):
        replay("--swarm")
    with pytest.raises(UsageError, match="--swarm needs --relay"):
        replay("--swarm", "--program", local.program(PROGRAM))
