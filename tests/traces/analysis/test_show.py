import pytest

from frlm_protocol.contexts import Manifest
from frlm_protocol.runs import Options, Program, RunSpec
from frlm_traces.analysis.tree import MAX_LINES
from frlm_traces.catalog import Catalog
from frlm_traces.journal import Journal
from frlm_traces.store import Store
from frlm_traces.tracing import Trace
from tests.support.model_server import model_server

RUN = "0123456789ab"
TOKENS = {"gen_ai.usage.input_tokens": 2, "gen_ai.usage.output_tokens": 1, "frlm.cost_nanos": 5}


def call(parent, number, error=None):
    span = parent.child("SubQuery.Submit", {"frlm.place": f"/{number:x}.0"})
    span.payloads["prompt"] = b"p %d" % number
    span.child("SubQuery.Execute", TOKENS).end()
    span.end(error)


def batch(top, size):
    with top.child("Env.Exec", {}) as cell, cell.child("SubQuery.Collect", {}) as collect:
        loop(collect, size)


def loop(top, size):
    for number in range(size):
        call(top, number, "\x1b[2Jrefused" if number == 7 else None)


def children(top, size):
    for number in range(0, size, 10):
        with top.child("Run.Init", {}) as child, child.child("Env.Exec", {}) as cell:
            for each in range(number, number + 10):
                call(cell, each)


def turns(top, size):
    for number in range(0, size, 10):
        top.child("Run.Decode", {"frlm.turn": number}).end()
        with top.child("Env.Exec", {}) as cell:
            for each in range(number, number + 10):
                call(cell, each)


async def write(home, shape, size):
    with Store(home) as store:
        program = Program("p.py", "")
        entry = Catalog(store).add(RUN, "me", RunSpec("q", Manifest(), Options(), program, program))
        journal = Journal(store)
        top = Trace(entry.number, journal).start("Run.Init", {})
        top.show()
        shape(top, size)
        await journal.commit()


@pytest.mark.parametrize("size", [500, pytest.param(100_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("shape", [batch, loop, children, turns])
async def test_any_shape_folds_into_a_screen_and_keeps_its_totals(tmp_path, trace, shape, size):
    await write(tmp_path / "home", shape, size)
    shown = trace("show")
    assert len(shown.split("\n\n")[1].splitlines()) <= MAX_LINES + 1
    assert f"{size:,} {3 * size:,}" in " ".join(shown.split())
    assert "(interrupted" in shown
    assert "\x1b" not in shown


async def test_all_unfolds_and_json_has_every_span(tmp_path, trace):
    await write(tmp_path / "home", batch, 50)
    assert trace("show", "--all").count("SubQuery.Execute") == 50
    shown = trace.json("show")
    assert [span["id"] for span in shown["spans"]] == list(range(1, 104))
    assert trace.findings()["failures"]["spans"] == [18]


async def test_attempts_whose_call_a_crash_lost_still_count(tmp_path, trace):
    def crash(top, size):
        top.child("SubQuery.Submit", {}).child("SubQuery.Execute", TOKENS).end()

    await write(tmp_path / "home", crash, 1)
    assert trace.findings()["money"]["summary"].endswith("100% unfinished calls")
    assert "attempt" in trace("why", "--span", 3)


async def test_a_resumed_run_shows_what_it_asked_anew(local, trace):
    program = "FINAL([r or None for r in llm_query_batched([f'p {n}' for n in range(10)])])"
    with model_server() as server:
        first = await local.run(program, model=server.spec(), max_calls=6)
        async with local.connect() as client:
            await client.resume(first.run, max_calls=10)
    shown = trace("show")
    assert "resumed" in shown
    assert "batch of 10, 4 asked anew" in shown
    assert set(trace.findings()) == {"critical path"}
    assert trace.json("why", "--row", 10)["calls"][0]["call"]["prompt"] == "p 9"


async def test_a_fragment_counts_as_used_however_it_is_taken_up(local, trace):
    notes = local.folder / "notes"
    notes.mkdir()
    for name in ("given", "formatted", "cut", "cited", "child", "idle"):
        shared = "Every apple report opens with these same words."
        (notes / name).write_text(f"{shared} The {name} one tells of {name} trees and more.\n")
    program = """
        found = {each.file.rpartition("/")[2]: each for each in select_fragments("apple", 6)}
        llm_query("Read", found["given"])
        llm_query(f"<text>{found['formatted']}</text>")
        llm_query(found["cut"][40:-12])
        cite(found["cited"], "cited trees")
        rlm_query("Which trees?", context=found["child"])
    """
    with model_server() as server:
        await local.run(program, notes, model=server.spec())
    unused = trace.findings()["unused fragments"]
    assert unused["summary"].startswith("1 of")
    assert "idle:1" in unused["details"][0]
    assert trace.json("why", "--grep", "given trees")["calls"][0]["source"]["lines"] == [1, 1]
