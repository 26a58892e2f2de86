"""The built-in programs that rest on bulk functions, and the flags that save calls."""

import json
import re
from collections import Counter

import pytest

from frlm_protocol.errors import UsageError
from frlm_traces.catalog import Catalog
from frlm_traces.emitted import Emitted
from frlm_traces.store import Store
from tests.support.model_server import error, model_server

TICKETS = "id,body\n007,invoice is wrong\n2,it crashed\n3,\n4,refuse this\n5,second invoice\n"


def rows_of(local, result):
    with Store(local.home) as store:
        return list(map(json.loads, Emitted(store, Catalog(store).find(result.run).number).rows()))


def last_part(request):
    return request.prompt.rpartition("\n\n")[2]


def team(request):
    return "billing" if "invoice" in last_part(request) else "bug"


async def test_filter_keeps_whole_rows_and_does_not_take_a_failure_for_a_no(local):
    def script(request):
        text = last_part(request)
        return error(400) if "refuse" in text else "yes" if "invoice" in text else "no"

    with model_server(script) as server:
        given = {"text": {"t.csv": TICKETS}, "column": "body", "model": server.spec()}
        result = await local.ask("about billing", program="filter", **given)
    kept = [{"id": "007", "body": "invoice is wrong"}, {"id": "5", "body": "second invoice"}]
    assert result.answer == {"rows": 5, "kept": 2, "failed": 1, "first": kept}
    assert (rows_of(local, result), result.status) == (kept, "partial")
    assert "t.csv:5-5" in result.gaps[0].what


async def test_themes_are_named_merged_and_counted(local):
    def script(request):
        if "Which theme" in request.prompt:
            return team(request)
        names = ["billing", "bug", "Bug"] if "Merge" in request.prompt else ["draft"]
        return json.dumps({"themes": [{"name": n, "definition": f"On {n}"} for n in names]})

    text = "".join(f"{'crash' if n % 3 else 'invoice'} {n} {'x' * 400}\n" for n in range(60))
    with model_server(script) as server:
        result = await local.ask("About?", program="themes", text=text, model=server.spec())
    themes = result.answer["themes"]
    assert [(each["name"], each["count"]) for each in themes] == [("bug", 40), ("billing", 20)]
    assert [example[:7] for example in themes[1]["examples"]] == ["invoice"] * 3
    assert [row["theme"] for row in rows_of(local, result)] == ["billing", "bug", "bug"] * 20


async def test_fields_gives_one_row_for_each_document(local):
    def script(request):
        if "refuse" in request.prompt:
            return error(400)
        totals = re.findall(r"Total (\d+)", request.prompt)
        return json.dumps({"total": [{"quote": f"Total {n}", "value": int(n)} for n in totals]})

    texts = {"a": "Hi\nTotal 5", "b": "Total 5\nTotal 6", "c": "None", "d": "refuse", "e": " "}
    schema = {"properties": {"total": {"type": "integer"}}}
    with model_server(script) as server:
        given = {"program": "fields", "text": texts, "model": server.spec()}
        result = await local.ask("Invoices", schema=schema, **given)
        assert (
            len(rows_of(local, await local.ask("Invoices", schema=schema, sample=2, **given))) == 2
        )
    assert [list(row.values()) for row in rows_of(local, result)] == [
        ["a", 5, "Total 5", "line 2", "ok"],
        ["b", None, "Total 5 | Total 6", "line 1 | line 2", "conflict: total is 5 or 6"],
        ["c", None, None, None, "ok"],
        ["d", None, None, None, "failed: refused"],
        ["e", None, None, None, "empty"],
    ]
    assert result.status == "partial"


@pytest.mark.slow
async def test_fidelity_resumes_without_asking_twice_and_replays(local):
    text = "".join(f"{'it crashed' if n % 3 else 'bad invoice'} {n}\n" for n in range(1500))
    with model_server(team) as server:
        async with local.connect() as client:
            given = {
                "labels": "bug,billing",
                "text": text,
                "model": server.spec(),
                "no_cache": True,
            }
            first = await client.ask("Team?", fidelity=0.95, max_calls=120, **given)
            assert {row["by"] for row in rows_of(local, first)} == {"model", ""}
            result = await client.resume(first.run, max_calls=10_000)
            assert (await client.replay(first.run)).answer == result.answer
            asked = Counter(map(last_part, server.requests))
            counted = await client.ask("Team?", margin=0.05, **given)
    assert (result.status, result.answer["counts"]) == ("complete", {"bug": 1000, "billing": 500})
    assert (
        Counter(row["by"] for row in rows_of(local, result))["model"]
        == len(asked)
        == asked.total()
        < 400
    )
    assert result.answer["by_student"] == 1500 - len(asked)
    assert (
        425 <= rows_of(local, counted)[1]["low"] <= 500 <= rows_of(local, counted)[1]["high"] <= 575
    )


async def test_only_doubtful_rows_reach_the_model_that_escalate_names(local):
    def doubtful(request):
        first = re.search(r"labels: (\w+)", request.prompt)[1]
        return first if "second" in request.prompt else team(request)

    with model_server(doubtful) as small, model_server(team) as large:
        large.routes["/v1/models"]["data"][0]["id"] = "large"
        given = {"model": small.spec(), "escalate": large.spec().replace("scripted", "large")}
        result = await local.ask("Team?", text={"t.csv": TICKETS}, labels="bug,billing", **given)
    assert [row["by"] for row in rows_of(local, result)] == ["model"] * 4 + ["large"]
    assert (rows_of(local, result)[-1]["label"], len(large.requests)) == ("billing", 1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"labels": "a,b", "fidelity": 95}, "--fidelity cannot be 95"),
        ({"labels": "a,b", "margin": 0}, "--margin cannot be 0"),
        ({"labels": "a,b", "margin": 0.1, "fidelity": 0.9}, "cannot go together"),
        ({"labels": "a,b", "escalate": "openai:big@http://127.0.0.1:9"}, "needs one other model"),
        ({"fidelity": 0.9}, "qa takes no --fidelity"),
        ({"program": "filter", "margin": 0.1}, "filter takes no --margin"),
        ({"program": "fields"}, "fields needs a --schema"),
    ],
)
async def test_flags_that_cannot_work_are_refused(local, given, message):
    with pytest.raises(UsageError, match=message):
        await local.ask("?", text="a", model=["local:a", "local:b"], **given)
