"""The built-in qa program, with a scripted reader and the real reranker."""

import re
from pathlib import Path

import pytest
import trio

from frlm import programs
from frlm_protocol.errors import UsageError
from tests.support.model_server import error, model_server

QUESTION = "Who repaired the lamp?"
ANSWER = "Ines Okafor repaired the lamp."
QUOTE = "Ines Okafor repaired\nthe lamp in May"  # no whole sentence, so the model is asked
FILES = {
    "harbour.txt": f"Harbour notes\n\nFog came early. {QUOTE}\n",
    "shop.txt": "The shop sells lamp oil and rope.\n",
    "people.txt": "Tea is at four. Okafor lives in Tromsø.\n",
    "灯台.txt": "灯台は田中さんが修理した。\n",
}


@pytest.fixture
def ask(local, tmp_path):
    """Gives the result, and the prompts that the reader was sent."""
    notes = tmp_path / "notes"
    notes.mkdir()
    for name, text in FILES.items():
        (notes / name).write_text(text, encoding="utf-8")

    async def ask(question, script, *, embedded=False, **options):
        with model_server(script) as server, pytest.MonkeyPatch.context() as patch:
            if embedded:
                patch.setattr("frlm.nodes.worker.EMBEDDED", server.spec())
            result = await local.ask(question, notes, model=server.spec(), **options)
            return result, [request.prompt for request in server.requests]

    return ask


def saying(answer, check="yes"):
    return lambda request: check if "labels: yes, no" in request.prompt else answer


def cited(result):
    return {Path(source.file).name: source.quote for source in result.sources}


async def test_a_large_model_joins_passages_in_one_call_and_each_is_cited(ask):
    def script(request):
        marks = re.findall(r"(\[P\d+\]) .*(?:harbour|people)\.txt", request.prompt)
        return f"Ines Okafor, who lives in Tromsø. {''.join(marks)} [P99]"

    result, prompts = await ask("Who repaired the lamp, and where does she live?", script)
    assert (result.status, result.answer) == ("complete", "Ines Okafor, who lives in Tromsø.")
    assert cited(result) == {"harbour.txt": QUOTE, "people.txt": "Okafor lives in Tromsø."}
    assert len(prompts) == 1


async def test_passages_that_overfill_the_window_are_read_in_parts(ask, tmp_path):
    for number in range(8):
        (tmp_path / "notes" / f"{number}.txt").write_text(f"Lamp {number} repaired. " * 50)
    result, prompts = await ask(
        QUESTION,
        lambda request: ANSWER if QUOTE in request.prompt else "Unanswerable.",
        window=1024,
    )
    assert (result.status, result.answer) == ("complete", ANSWER)
    assert [(source.lines, source.quote) for source in result.sources] == [((3, 4), QUOTE)]
    assert len(prompts) > 1


async def test_text_with_no_word_of_the_question_is_read_only_if_it_is_short(ask, tmp_path):
    result, prompts = await ask("Any zebras?", saying("No."))
    assert result.answer == "No."
    assert QUOTE in prompts[0]
    (tmp_path / "notes" / "long.txt").write_text("Soak the beans overnight.\n" * 400)
    result, prompts = await ask("Any zebras?", saying("No."))
    assert (result.status, result.answer, prompts) == ("complete", None, [])


async def test_a_small_model_reads_only_the_best_passage_and_the_run_replays(ask, local):
    result, prompts = await ask(QUESTION, saying(ANSWER), embedded=True)
    assert (result.status, result.answer) == ("complete", ANSWER)
    assert cited(result) == {"harbour.txt": QUOTE}
    assert not any("rope" in prompt for prompt in prompts)
    replayed = await local.replay(result.run)
    assert (replayed.answer, replayed.sources) == (ANSWER, result.sources)


async def test_an_answer_among_unrelated_lines_is_quoted_as_it_stands(ask, tmp_path):
    filler = "Soak the beans overnight.\n" * 18
    (tmp_path / "notes" / "mixed.txt").write_text(f"{filler}The ferry leaves at 9.\n{filler}")
    result, _ = await ask("When does the ferry leave?", saying("At 10."), embedded=True)
    assert result.answer == cited(result)["mixed.txt"] == "The ferry leaves at 9."


async def test_a_row_is_found_by_its_code(ask, tmp_path):
    for name in FILES:
        (tmp_path / "notes" / name).unlink()
    (tmp_path / "notes" / "t.csv").write_text("ref,n,price\nA1,17,5.00\nA17,2,9.50\n")
    result, _ = await ask("What did A17 cost?", saying(error(400)), embedded=True)
    assert result.answer == "ref: A17\nn: 2\nprice: 9.50"
    assert [Path(source.file).name for source in result.sources] == ["t.csv"]


async def test_a_choice_may_be_answered_in_the_words_of_the_question(ask):
    question = "Was the lamp repaired in May or in June?"
    result, _ = await ask(question, saying("In May."), embedded=True)
    assert (result.answer, cited(result)) == ("In May.", {"harbour.txt": QUOTE})


async def test_a_question_too_long_for_the_rerankers_goes_by_keywords(ask):
    result, _ = await ask("誰が灯台を修理した" + "." * 250, saying("田中さん"), embedded=True)
    assert (result.status, result.answer) == ("complete", "田中さん")
    assert list(cited(result)) == ["灯台.txt"]


@pytest.mark.parametrize(
    ("question", "script", "embedded"),
    [
        ("Any zebras?", "Unanswerable.", False),
        (QUESTION, "Unanswerable.", False),
        ("Who won the World Cup in 2018?", error(400), True),
        (QUESTION, "It was Captain Nemo, in May.", True),
        (QUESTION, "The lamp was repaired.", True),
    ],
    ids=["no match", "declined", "irrelevant", "made up", "an echo"],
)
async def test_text_that_does_not_say_gives_a_complete_run_with_no_answer(
    ask, question, script, embedded
):
    result, _ = await ask(question, saying(script), embedded=embedded)
    assert (result.status, result.answer, result.sources) == ("complete", None, ())


@pytest.mark.parametrize("embedded", [False, True])
async def test_a_failed_read_never_passes_for_text_that_does_not_say(ask, embedded):
    result, _ = await ask(QUESTION, saying(error(400)), embedded=embedded)
    assert result.status == "failed"
    assert "scripted failure" in result.error


async def test_a_resumed_run_does_not_wait_for_a_reranker(ask, local, tmp_path):
    with model_server(saying(ANSWER)) as server:
        stopped = await local.ask(QUESTION, tmp_path / "notes", model=server.spec(), max_calls=1)
        assert stopped.answer is None
        with trio.fail_after(20):
            async with local.connect() as client:
                resumed = await client.resume(stopped.run, max_calls=10)
    assert (resumed.status, resumed.answer) == ("complete", ANSWER)


def test_an_unknown_program_lists_the_known_ones():
    with pytest.raises(UsageError, match=r"Choose from: .*qa"):
        programs.source("__init__")


@pytest.mark.slow
async def test_the_embedded_model_answers_with_a_source(ask, local, tmp_path):
    result = await local.ask("Who repaired the lamp in May?", tmp_path / "notes")
    assert "Okafor" in result.answer
    assert cited(result) == {"harbour.txt": QUOTE}
