"""The marks and totals that the page is sent are those that the conductor recorded."""

import json

import numpy as np
import pytest
import trio

from frlm_traces.analysis import diff, explain
from frlm_traces.catalog import Catalog
from frlm_traces.spans import Spans
from frlm_traces.store import Store
from frlm_traces.viewer.span_columns import read_columns
from tests.promises.releases import RELEASES, unpack
from tests.support.league import batch, honest, liar, open_league


def header_of(store, run="last"):
    data = read_columns(store, Catalog(store).find(run))
    return json.loads(data[4 : 4 + int(np.frombuffer(data, "<u4", 1)[0])])


def replies_of(store):
    """Each reply of a worker or validator as (its name, the verdict that the page is sent)."""
    faulted, entry = header_of(store)["faulted"], Catalog(store).find("last")
    return [
        (span.attributes["frlm.worker.name"], faulted.get(str(span.id)))
        for span in Spans(store).named(entry.number, "SubQuery.Execute")
        if span.error is None
    ]


def marked(store):
    return {each for each in replies_of(store) if each[1]}


async def test_a_validator_s_finding_marks_the_reply_that_it_is_about(tmp_path):
    async with open_league(tmp_path) as league:
        await league.workers(liar, honest, slots=1)
        await league.validator()
        await league.run(batch(4, arguments="verify='attested'"))
        assert marked(league.store) == {("a", "rejected")}

        lie = int(next(iter(header_of(league.store)["faulted"])))
        told = explain(Spans(league.store), Catalog(league.store).find("last").number, lie)
        verdicts = [(each.worker, each.verdict, bool(each.why)) for each in told.attempts]
        assert verdicts[0] == ("a", "rejected", True)
        assert verdicts[-1] == ("b", "upheld", False)


async def test_audits_mark_the_liar_and_nobody_else(tmp_path):
    async with open_league(tmp_path) as league:
        await league.workers(honest, honest, liar, slots=1)
        await league.run(batch(15), audit=1)
        replies = replies_of(league.store)
        assert {verdict for name, verdict in replies if name != "c"} == {None}
        assert "rejected" in {verdict for name, verdict in replies if name == "c"}
        assert all(verdict for name, verdict in replies if name == "c")


@pytest.mark.parametrize(
    ("replies", "wanted"),
    [
        (("Yes.", "yes", "No"), {("c", "rejected")}),
        (("It was a DNS fault.", "It was a DNS fault.", "A DNS fault did it."), set()),
    ],
)
async def test_other_wording_is_no_mark(tmp_path, replies, wanted):
    async with open_league(tmp_path) as league:
        nodes = await league.workers(*(lambda _, it=it: it for it in replies), slots=1)
        await league.run(batch(6, arguments="verify='redundant'"), audit=0)
        assert all(node.jobs for node in nodes)
        assert marked(league.store) == wanted


async def test_a_contradiction_that_nobody_settles_blames_neither_side(tmp_path):
    async with open_league(tmp_path) as league:
        await league.workers(honest, liar)
        await league.run(batch(1, arguments="verify='redundant'"))
        assert marked(league.store) == {("a", "disputed"), ("b", "disputed")}


async def test_totals_count_each_sub_query_once_whether_or_not_it_was_sent(tmp_path):
    def totals():
        *_, last = header_of(league.store)["totals"].values()
        return last["asked"], last["answered"], last["unanswered"], last["usage"]["calls"]

    async with open_league(tmp_path) as league:
        await league.worker("a", trusted=True)
        result = await league.run(batch(10), max_calls=4)
        assert totals() == (10, 4, {"limit": 6}, result.usage.calls)
        await league.client.resume(result.run, max_calls=10)
        assert totals() == (10, 10, {}, 10)


async def test_a_diff_names_a_stop_as_the_cause(tmp_path):
    async def held_at_the_third(request):
        if request.prompt == "p 2" and holding:
            reached.set()
            await trio.sleep_forever()
        return honest(request)

    program = "FINAL([llm_query(f'p {n}') for n in range(4)])"
    holding, reached = False, trio.Event()
    async with open_league(tmp_path) as league:
        await league.worker("a", held_at_the_third, trusted=True)
        whole, holding = (await league.run(program)).run, True
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: league.run(program, no_cache=True))
            await reached.wait()
            assert diff(league.store, whole, "last").cause == "unfinished"
            await league.client.cancel("last")
        for pair in ((whole, "last"), ("last", whole)):
            found = diff(league.store, *pair)
            assert (found.cause, found.shared_steps) == ("cancelled", 2)


async def test_a_diff_shows_where_long_texts_differ(tmp_path):
    async with open_league(tmp_path) as league:
        await league.worker("a", trusted=True)
        program = "FINAL(llm_query('x ' * 3000 + query + ' y' * 3000))"
        runs = [(await league.run(program, query=word)).run for word in ("one", "three")]
        step = diff(league.store, *runs).step
        assert step.a.text.replace("one", "three") == step.b.text != step.a.text


def test_a_run_of_the_first_release_has_no_verdicts_or_counts(tmp_path):
    reported = unpack(RELEASES[0], tmp_path)
    with Store(tmp_path / "home") as store:
        for run, result in reported["runs"].items():
            header = header_of(store, run)
            assert (header["faulted"], header["totals"]) == ({}, {"1": None})
            assert header["result"]["usage"]["calls"] == result["usage"]["calls"]
