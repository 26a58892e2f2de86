"""Conversations: each turn is a run, which keeps what the ones before it had."""

import json

import pytest

import frlm
from frlm_conductor.runs.follow_ups import whole_question
from tests.support.model_server import model_server
from tests.support.roots import cell, in_turn, question_of

FIRST = """
    import random, time
    said = llm_query_batched([(query, line) for line in context.split()] + ['refuse'])
    child, drawn = rlm_query('child', context=context[:4]), [random.random(), time.time()]
    emit({'turn': 1}); save('one.txt', 'one'); open('also.txt', 'w').write('one')
    cite(chunks()[0])
    FINAL([sum(map(bool, said)), child, drawn])
"""
CELLS = {
    "first": FIRST,
    "child": "FINAL(llm_query('inner', context)[:4])",
    "second": "more = llm_query('more', query)\nemit({'turn': 2})\n"
    "FINAL([len(said) - 1, child, drawn])",
    "third": "FINAL([len(said), 'second' in more, query])",
}


async def test_a_follow_up_keeps_variables_asks_nothing_twice_and_replays_alone(
    local, server, root
):
    root.script = lambda request: cell(CELLS[question_of(request)])
    models = {"root": root.spec("root"), "model": server.spec(), "no_cache": True}
    first = await local.ask("first", text="2022 2023", **models)
    asked, out = len(server.requests), local.folder / "rows.jsonl"

    second = await local.ask("second", follows=first.run, out=out)  # with a new conductor
    assert second.answer == first.answer
    assert (len(server.requests), len(root.requests), second.usage.calls) == (asked + 1, 3, 2)
    assert (second.files, second.sources, second.gaps) == ({}, (), first.gaps)
    assert [*map(json.loads, out.read_text().splitlines())] == [{"turn": 2}]
    assert all(part in root.requests[-1].prompt for part in ("Asked: first", "said = ", "Answered"))

    async with local.connect() as client:
        await client.delete(first.run)
        third = await client.ask("third", follows="last")
        assert (third.answer, len(server.requests)) == ([3, True, "third"], asked + 1)
        await client.delete(second.run)
        with pytest.raises(frlm.UsageError, match="has been deleted"):
            await client.resume(third.run)
        replayed = await client.replay(third.run)
        assert (replayed.status, replayed.answer) == (third.status, third.answer)


async def test_a_follow_up_neither_finishes_a_limited_batch_nor_takes_a_guess(local, server, root):
    root.script = in_turn(
        cell("said = llm_query_batched(list(context))\nFINAL(sum(map(bool, said)))"),
        "FINAL(57)",
        "FINAL(2 answered)",
        cell("FINAL(len(said))"),
    )
    async with local.connect() as client:
        first = await client.ask(
            "A?", text="abcd", root=root.spec("r"), model=server.spec(), max_calls=2
        )
        second = await client.ask("B?", follows=first.run, max_calls=100)
        assert (second.answer, second.stopped_by, len(server.requests)) == ("2 answered", None, 2)
        assert (await client.replay(second.run)).answer == "2 answered"
        assert (await client.resume(second.run)).answer == "2 answered"
        assert (len(server.requests), len(root.requests)) == (2, 3)
        with pytest.raises(frlm.UsageError, match="takes no more"):
            await client.ask("C?", text="more", follows=first.run)


async def test_a_follow_up_restates_only_what_was_found(local, root):
    honest = cell("FINAL(context.split()[0])")
    async with local.connect() as client:
        root.script = in_turn(honest, cell("print('hm')"), "FINAL(57)")
        given = {"text": "Ann pays Bob", "root": root.spec("r")}
        found = await client.ask("Who pays?", **given)
        guessed = await client.ask("How much?", max_turns=1, **given)
        assert (guessed.status, guessed.answer) == ("partial", "57")
        for earlier, said, answer in [
            (found, "It is Ann who pays.", "It is Ann who pays."),
            (found, "John Smith", "Ann"),
            (found, "Ann pays Carl", "Ann"),
            (guessed, "57", "Ann"),
        ]:
            root.script = in_turn(f"FINAL({said})", honest)
            assert (await client.ask("And?", follows=earlier.run)).answer == answer


async def test_a_follow_up_keeps_what_a_tool_gave_but_cannot_call_it(local, root):
    def price(item):
        return len(item)

    root.script = in_turn(
        cell("paid = price(context)\nFINAL(paid)"), cell("price('more')"), cell("FINAL(paid + 1)")
    )
    async with local.connect() as client:
        first = await client.ask("A?", text="tea", root=root.spec("r"), tools=[price])
        second = await client.ask("B?", follows=first.run)
        assert (second.answer, (await client.replay(second.run)).answer) == (4, 4)
    assert "the tool price was not given" in root.requests[-1].prompt


@pytest.mark.parametrize(
    ("earlier", "question", "whole"),
    [
        ("Sales in 2022 of the top 5?", "And 2023?", "Sales in 2023 of the top 5? And 2023?"),
        ("Sales in 2022?", "And of the top 5?", "Sales in 2022? And of the top 5?"),
        ("2022年的收入", "2023年呢", "2023年的收入 2023年呢"),
        ("2022年的收入", "租赁合同什么时候到期", "租赁合同什么时候到期"),
    ],
)
def test_a_year_replaces_a_year_and_words_need_no_spaces(earlier, question, whole):
    assert whole_question(earlier, question) == whole


@pytest.mark.parametrize(
    ("question", "whole"),
    [
        ("and in 2023?", "What was the revenue of Acme in 2023? and in 2023?"),
        ("What about Globex?", "What was the revenue of Globex in 2022? What about Globex?"),
        ("Why?", "What was the revenue of Acme in 2022? Why?"),
        ("When does the lease end?", "When does the lease end?"),
    ],
)
def test_a_question_that_cannot_stand_alone_joins_the_one_before(question, whole):
    assert whole_question("What was the revenue of Acme in 2022?", question) == whole


@pytest.mark.slow
def test_a_chat_without_a_root_searches_with_the_earlier_question(machine):
    for year in range(2000, 2024):
        machine.write(f"text/revenue{year}.txt", f"The revenue in {year} was {year % 100} crowns.")
    for number in range(30):
        machine.write(f"text/{number}.txt", f"In 2023 and in 2023, it rained {number} times.")

    def read(request):
        year = request.prompt.partition("Question: ")[2].split("?")[0][-4:]
        return next((line for line in request.prompt.split("\n") if f"{year} was" in line), "none")

    with model_server(read) as server:
        questions = "What was the revenue in 2022?\n\nand in 2023?\n"
        said = machine("chat", "text", "--model", server.spec(), input=questions)
        assert said.returncode == 0, said.stderr
        assert said.stdout.index("was 22 crowns") < said.stdout.index("was 23 crowns")
        assert "was 21" in machine.json("ask", "2021?", "--continue", "last")["answer"]
