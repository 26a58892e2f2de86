"""The built-in summarize program, with a scripted model that keeps every tag that it sees."""

import re

import pytest

from tests.support.model_server import Answer, error, model_server

TAGS = [f"#{n}" for n in range(70)]


def tags(text):
    return re.findall(r"#\d+", text)


@pytest.fixture
def summarize(local, tmp_path):
    (tmp_path / "notes").mkdir()
    for n, tag in enumerate(TAGS):
        (tmp_path / "notes" / f"{n:02}.txt").write_text(f"Minutes {tag}\n")

    async def summarize(mishap):
        with model_server(lambda r: mishap(r.prompt) or " ".join(tags(r.prompt))) as server:
            notes = tmp_path / "notes"
            return await local.ask(
                "What happened?", notes, program="summarize", model=server.spec()
            )

    return summarize


async def test_merges_keep_order_and_halve_what_is_too_much(summarize):
    cut = Answer("#", finish_reason="length")
    result = await summarize(lambda prompt: prompt.count("\n\n") > 5 and cut)
    assert (result.status, result.answer.split()) == ("complete", TAGS)


async def test_a_part_that_fails_is_named_and_the_rest_is_summarised(summarize):
    result = await summarize(lambda prompt: "Minutes #13" in prompt and error(400))
    assert result.status == "partial"
    assert tags(result.answer) == [tag for tag in TAGS if tag != "#13"]
    assert re.search(r"Leaves out 1 of 70 parts: \S*13.txt, lines 1-1", result.answer)


async def test_merges_that_fail_lose_nothing(summarize):
    result = await summarize(lambda prompt: "Merge" in prompt and error(400))
    assert (result.status, tags(result.answer)) == ("partial", TAGS)
    assert "could not be merged" in result.answer
