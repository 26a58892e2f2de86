"""The built-in extract program, with scripted readers."""

import json
import re

import pytest

from tests.support.model_server import Answer, error, model_server

CLAUSE = re.compile(r"Penalty\s+of\s+(\d+)[^.]*\.")


def clauses(prompt):
    return [{"quote": " ".join(m[0].split()), "sum": int(m[1])} for m in CLAUSE.finditer(prompt)]


def reader(prompt):
    return json.dumps({"matches": clauses(prompt)})


@pytest.fixture
def extract(local):
    async def extract(text, reply=reader, **options):
        with model_server(lambda request: reply(request.prompt)) as server:
            return await local.ask(
                "penalties", program="extract", text=text, model=server.spec(), **options
            )

    return extract


def sums(result):
    return [match["sum"] for match in result.answer["matches"]]


async def test_matches_across_boundaries_are_found_once_and_whole(extract):
    def also_tails(prompt):
        tail = re.search(r"\n\n((is owed\n)?to the buyer\.)", prompt)
        return json.dumps({"matches": clauses(prompt) + ([{"quote": tail[1]}] if tail else [])})

    text = "".join(f"Penalty of {n}\nis owed\nto the buyer.\n" for n in range(400))
    result = await extract(text, also_tails, window=2048)
    assert result.status == "complete"
    assert result.usage.calls > 3
    assert sums(result) == list(range(400))
    assert [source.lines for source in result.sources] == [
        (3 * n + 1, 3 * n + 3) for n in range(400)
    ]


async def test_the_same_words_twice_are_two_matches(extract):
    result = await extract("Penalty of 5.\nRent.\nPenalty of 5.\n")
    assert [match["lines"] for match in result.answer["matches"]] == [[1, 1], [3, 3]]


async def test_a_wrong_quote_is_asked_for_again_and_then_counted(extract):
    def reply(prompt):
        if prompt.startswith("This quote"):
            return json.dumps(
                {"quote": "the buyer's fine" if "A fine" in prompt else "Still made up"}
            )
        return json.dumps({"matches": [{"quote": "A fine", "sum": 5}, {"quote": "Made up"}]})

    result = await extract("Rent.\nPay the buyer\u2019s fine.", reply)
    match = {
        "file": "text",
        "page": None,
        "lines": [2, 2],
        "quote": "the buyer\u2019s fine",
        "sum": 5,
    }
    assert result.answer == {"count": 1, "unverified": 1, "matches": [match]}
    assert result.usage.calls == 3


async def test_a_reply_cut_short_is_asked_in_halves_and_leaves_no_gap(extract):
    def reply(prompt):
        return Answer("{", finish_reason="length") if len(clauses(prompt)) > 20 else reader(prompt)

    result = await extract("".join(f"Penalty of {n} is due. " for n in range(100)), reply)
    assert (result.status, sums(result)) == ("complete", list(range(100)))


async def test_a_refused_fragment_is_a_named_gap(extract):
    text = "Penalty of 1.\n" + "Rent is due.\n" * 500 + "Secret.\n"
    result = await extract(text, lambda p: error(400) if "Secret" in p else reader(p), window=2048)
    assert (result.status, sums(result)) == ("partial", [1])
    assert "text:" in result.gaps[0].what


async def test_a_schema_gives_the_fields_and_cannot_replace_the_place(extract):
    schema = {
        "properties": {"page": {"$ref": "#/$defs/count"}},
        "required": ["page"],
        "$defs": {"count": {"type": "integer"}},
    }

    def giving(page):
        return lambda _: json.dumps({"matches": [{"quote": "Rent", "page": page}]})

    (match,) = (await extract("Rent.", giving(7), schema=schema)).answer["matches"]
    assert (match["page"], match["field_page"]) == (None, 7)
    assert (await extract("Rent!", giving("x"), schema=schema)).status == "partial"


async def test_beside_the_relevance_tool_only_sentences_that_score_well_match(local):
    text = "The tenant shall keep the garden tidy. Penalty of 5 is due for\neach day of delay. Bye."

    def score(request):
        return "-11.4" if "Bye" in request.prompt else "-4.5" if "garden" in request.prompt else "2"

    with model_server(score) as server:
        models = [server.spec(), server.spec("tool:relevance")]
        result = await local.ask("penalties", program="extract", text=text, model=models)
    assert [(m["quote"], m["lines"], m["relevance"]) for m in result.answer["matches"]] == [
        ("Penalty of 5 is due for\neach day of delay.", [1, 2], 2),
    ]
    assert [gap.what for gap in result.gaps] == ["1 sentence, such as text:1-1"]  # a near miss
