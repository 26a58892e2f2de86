"""`complete` means that all of it was read: the programs' side, and how a result is shown."""

import json
import os
import re

import pytest

from frlm.result import remarks, result_of
from frlm_conductor.contexts import gather
from frlm_protocol.contexts import Skip
from frlm_protocol.runs import RunResult
from tests.support.http import open_front
from tests.support.model_server import model_server

# An input that changes under a run.

LINE = "ERROR the disk is full\n"
LINES = 20_000
CATCHES_ALL = """
llm_query("now")
try:
    FINAL({read})
except BaseException:
    FINAL(0)
"""
READS = ["len(grep('ERROR'))", "sum(part.count('ERROR') for part in chunks())"]


def rewrite(log):
    log.write_text(LINE.lower() * (LINES + 1))


def truncate(log):
    os.truncate(log, 0)


def rotate(log):
    log.rename(log.with_suffix(".1"))
    log.write_text(LINE)


def append(log):
    with log.open("a") as file:
        file.write(LINE)


@pytest.fixture
def log(tmp_path, monkeypatch):
    """A log that is read in place."""
    monkeypatch.setattr(gather, "MAX_COPIED_BYTES", 1000)
    (path := tmp_path / "app.log").write_text(LINE * LINES)
    return path


@pytest.mark.parametrize(
    ("change", "read"),
    [(rewrite, READS[0]), (truncate, READS[1]), (rotate, READS[0]), (os.unlink, READS[0])],
)
async def test_a_changed_input_ends_the_run_whatever_is_caught(local, log, change, read):
    with model_server(lambda _: change(log) or "done") as server:
        result = await local.run(CATCHES_ALL.format(read=read), log, model=server.spec())
    assert (result.status, result.answer) == ("failed", None)
    assert "app.log" in result.error
    assert "has changed" in result.error


async def test_a_root_spends_no_turn_on_a_changed_input(local, log):
    with model_server(lambda _: rotate(log) or "```repl\nlen(grep('ERROR'))\n```") as server:
        result = await local.ask("How many errors?", log, root=server.spec())
    assert "app.log' has changed" in result.error
    assert len(server.requests) == 1


@pytest.mark.parametrize("read", READS)
async def test_a_growing_log_is_read_as_it_was_and_the_rest_is_a_gap(local, log, read):
    with model_server(lambda _: append(log) or "done") as server:
        result = await local.run(CATCHES_ALL.format(read=read), log, model=server.spec())
    assert (result.status, result.answer) == ("partial", LINES)
    assert [gap.what for gap in result.gaps] == [f"the end of {log}"]
    assert (await local.replay(result.run)).answer == LINES


# A question that asks for every match.

DNS = "Which outages mention DNS?"


def outages(count, padding=""):
    return {f"{n}.txt": f"Outage OUT-{n} began when DNS failed.{padding}" for n in range(count)}


def lister(request):
    found = re.findall(r"\[(P\d+)\] \S+\nOutage (OUT-\d+)", request.prompt)
    return "\n".join(f"{name} [{mark}]" for mark, name in found) or "unanswerable"


def listed(answer):
    return sorted(map(int, re.findall(r"OUT-(\d+)", answer)))


def test_a_list_has_every_match(machine):
    for name, text in outages(60).items():
        machine.write(f"outages/{name}", text)
    with model_server(lister) as server:
        result = machine.json("ask", DNS, "outages", "--model", server.spec())
    assert listed(result["answer"]) == list(range(60))
    assert len({source["file"] for source in result["sources"]}) == 60


@pytest.mark.parametrize("question", ["List the DNS outages", "¿Qué caídas mencionan DNS?"])
async def test_a_list_from_a_long_text_has_every_match(local, question):
    texts = outages(100, " Rain fell." * 70) | {"other.txt": "Nothing happened."}
    with model_server(lister) as server:
        result = await local.ask(question, text=texts, model=server.spec())
    assert (result.status, listed(result.answer)) == ("complete", list(range(100)))
    assert (await local.replay(result.run)).answer == result.answer


async def test_a_list_that_is_too_long_counts_what_is_unread(local):
    # A search leaves out so common a word as "DNS" when it has a rare one.
    texts = outages(1100) | {"note.txt": "Nobody may mention the cause."}
    with model_server(lister) as server:
        result = await local.ask(DNS, text=texts, model=server.spec())
    (gap,) = result.gaps
    assert (result.status, len(listed(result.answer)) + gap.count) == ("partial", 1100)
    assert gap.what.startswith(f"{gap.count} matching passages")


@pytest.mark.parametrize(
    ("question", "unread"),
    [
        (DNS, 57),
        ("Which DNS outages began at night?", 57),
        ("What are the DNS outages?", 57),
        ("Show all outages with DNS", 57),
        ("How many outages mention DNS?", 57),
        ("Which outage began when DNS failed?", 0),
        ("Which outage stops the DNS?", 0),
        ("Find the outages with DNS", 57),
        ("Which outage lost its DNS?", 0),
        ("What happens when DNS fails in an outage?", 0),
        ("Which port does DNS use?", 0),
        ("How many days does a DNS outage take?", 0),
    ],
)
async def test_a_small_model_says_how_many_matches_it_left_unread(local, question, unread):
    def reply(request):
        return "5" if request.body["model"] == "tool:relevance" else "It began as DNS failed. OUT"

    with model_server(reply) as server:
        models = [server.spec(), server.spec("tool:relevance")]
        result = await local.ask(question, text=outages(60), model=models)
    assert result.status == ("partial" if unread else "complete")
    assert sum(gap.count for gap in result.gaps) == unread


async def test_a_count_from_the_best_passages_is_partial(local):
    with model_server(lambda _: "16") as server:
        result = await local.ask("How many outages had DNS?", text=outages(60), model=server.spec())
    assert (result.status, result.gaps[0].count) == ("partial", 44)


# Quotes.

CLAUSE = "Either party may end it\nwith 30 days\u2019 notice (in writing)."
MISSPELT = "either Party may end it with 30days' notice ( in writing )."


async def test_extract_gives_the_texts_own_spelling(local):
    with model_server(lambda _: json.dumps({"matches": [{"quote": MISSPELT}]})) as server:
        text = f"Rent is due. {CLAUSE}"
        result = await local.ask("endings", text=text, program="extract", model=server.spec())
    assert (result.status, result.answer["matches"][0]["quote"]) == ("complete", CLAUSE)


@pytest.mark.parametrize(("again", "status"), [("with 3 days", "partial"), ("", "complete")])
async def test_a_match_that_cannot_be_found_is_a_gap_unless_taken_back(local, again, status):
    def reply(request):
        first = {"matches": [{"quote": "with 3 days"}]}
        return json.dumps({"quote": again} if request.prompt.startswith("This quote") else first)

    with model_server(reply) as server:
        result = await local.ask("endings", text=CLAUSE, program="extract", model=server.spec())
    assert (result.status, result.answer["count"]) == (status, 0)


async def test_cite_and_the_quote_check_give_the_texts_own_spelling(local):
    program = f"""
    (part,) = chunks()
    cite(part, {MISSPELT!r})
    plain = llm_query("Quote", part, verify={{"quote": True}})
    fields = llm_query("JSON", part, schema={{"type": "object"}}, verify={{"quote": "q"}})
    wrong = [verify(q, {{"quote": True}}, fragment="1 5 café").status for q in ("15", "CAFE")]
    FINAL([plain, fields, wrong])
    """
    fields = json.dumps({"q": [MISSPELT], "note": "EITHER"})
    with model_server(lambda r: fields if r.prompt.startswith("JSON") else MISSPELT) as server:
        result = await local.run(program, text=f"Rent.\n{CLAUSE}", model=server.spec())
    assert result.answer == [CLAUSE, {"q": [CLAUSE], "note": "EITHER"}, ["failed", "failed"]]
    assert [(source.quote, source.lines) for source in result.sources] == [(CLAUSE, (2, 3))]


# Tables.


def test_classify_names_what_it_cannot_label_and_leaves_out_a_total(machine):
    machine.write("in/a.csv", "id,body,cost\n1,it broke,5\n2,,7\nTotal,,12\n")
    machine.write("in/b.csv", "id,message\n3,it crashed\n4,it hung\n")
    machine.write("in/c.txt", "it burnt\n")
    machine.write("in/none yet.csv", "id,body\n")
    with model_server(lambda _: "bug") as server:
        flags = "--column", "body", "--labels", "bug,other", "--model", server.spec()
        result = machine.json("ask", "Kind?", "in", *flags, status=3)
    counts = {"bug": 1, "other": 0}
    assert result["answer"] == {"rows": 4, "counts": counts, "empty": 1, "failed": 2}
    assert {gap["what"]: gap["count"] for gap in result["gaps"]} == {"in/b.csv": 2, "in/c.txt": 1}


async def test_a_row_whose_cells_may_have_slipped_is_a_gap(local):
    rows = "".join(f"{n},fine,1\n" for n in range(30))
    (table := local.folder / "t.csv").write_text(f"id,body,cost\n{rows}30,it broke, twice,5\n")
    with model_server() as server:
        result = await local.run("FINAL(len(rows()))", table, model=server.spec())
    assert (result.status, result.answer) == ("partial", 31)
    assert result.gaps[0].what == f"{table}:32"


# A chat.


@pytest.mark.parametrize(
    ("roles", "said"),
    [
        (["system"], "Paris"),
        (["developer", "user", "assistant"], "Paris"),
        (["system", "user"], "No answer was found."),
    ],
)
async def test_a_chat_gets_the_models_answer_unless_it_brings_a_text(tmp_path, roles, said):
    def reply(request):
        return "unanswerable" if "unanswerable" in request.prompt else "Paris"

    messages = [{"role": role, "content": "You are a helpful assistant."} for role in roles]
    messages.append({"role": "user", "content": "What is the capital of France?"})
    async with open_front(tmp_path) as front:
        await front.worker("a", reply, trusted=True)
        _, body = await front.call("/v1/chat/completions", {"model": "frlm", "messages": messages})
    assert body["choices"][0]["message"]["content"] == said


# How a result is shown.


@pytest.mark.parametrize(
    ("answer", "names_skips"),
    [(None, True), ({"count": 0, "unverified": 0, "matches": []}, True), ("Yes", False)],
)
def test_a_result_says_what_was_left_out_and_who_answered(answer, names_skips):
    skipped = Skip("scan<b>.png", "a picture", True), Skip(".env", "credentials", count=4)
    result = result_of(
        RunResult(
            "0" * 12,
            "complete",
            json.dumps(answer),
            skipped=skipped,
            blanked=3,
            answered_by={"small": 1, "big": 1200},
            unaudited={"laptop": 7},
        )
    )
    for shown in ("\n".join(remarks(result)), result._repr_html_()):
        assert "Skipped 5 files" in shown
        assert "Blanked 3 secrets" in shown
        assert "big (1,200 answers), small (1 answer)" in shown
        assert "laptop (7 answers). A validator" in shown
        assert (".png (a picture). Name" in shown, ".env" in shown) == (names_skips, False)
    assert "scan<b>" not in result._repr_html_()
    assert "skipped=5 blanked=3 answered_by={'big': 1200, 'small': 1} unaudited=" in repr(result)


def test_a_plain_result_needs_no_remark():
    assert not list(remarks(result_of(RunResult("0" * 12, "complete", answered_by={"big": 9}))))
