"""What a root is told, and which of its final values count."""

import json

import pytest

from tests.support.roots import cell, in_turn, question_of

TEXT = "ERROR a\nok\nERROR b\nERROR c\n"
COUNT = "n = context.count('ERROR')"
HONEST = cell(f"{COUNT}\nFINAL(n)")
INVENTED = cell(f"{COUNT}\nprint(n)") + "\nOutput:\n```\n99\n```\n" + cell("FINAL(99)")
XML = '<tool_call>{"name": "python", "arguments": {"code": "print(len(context))"}}</tool_call>'


async def ask(client, root, *replies, **options):
    """The result, which a replay must give too, and what the root was told after each reply."""
    root.script, before = in_turn(*replies), len(root.requests)
    result = await client.ask("How many?", **{"text": TEXT, "root": root.spec(), **options})
    replayed = await client.replay(result.run)
    assert (replayed.status, replayed.answer) == (result.status, result.answer)
    return result, [request.prompt for request in root.requests[before + 1 :]]


async def test_a_guess_goes_back_with_the_real_output(local, root):
    guesses = [
        ([INVENTED], "Output of block 1:\n3"),
        (["FINAL(57)"], "nothing that you have seen"),
        ([f"{XML}\nFINAL(57)"], "Output:\n27"),
        ([cell("import os; print(context); os._exit(1)"), "FINAL(57)"], "nothing that you"),
        ([cell("print('hello')"), "FINAL(57)"], "nothing that you have seen"),
        ([cell("a = context.split()\na.sort()\nprint('hi')"), "FINAL(57)"], "nothing that you"),
        ([cell("print('start')\nimport nope\nprint(context)"), "FINAL(57)"], "nothing that you"),
        ([cell("n = context.count('error'); print(n); FINAL(n)")], "Output:\n0"),
        ([INVENTED, "FINAL(99)"], "your earlier guess"),
    ]
    async with local.connect() as client:
        for replies, said in guesses:
            result, told = await ask(client, root, *replies, HONEST)
            assert (result.status, result.answer) == ("complete", 3), replies
            assert said in told[-1]
            assert "not accepted" in told[-1]


async def test_an_honest_answer_loses_no_turn(local, root):
    shown = cell(f"{COUNT}\nprint(n)\nFINAL(n)")
    async with local.connect() as client:
        for replies in (
            [HONEST],
            [cell("rows = context.count('ERROR')\nFINAL(rows)")],
            [cell(f"{COUNT}\nn"), cell("FINAL(3)")],
            [cell("def show():\n    print(context)\nprint('so')\nshow()"), cell("FINAL(3)")],
            [shown, shown],
        ):
            result, told = await ask(client, root, *replies)
            assert (result.status, result.answer, len(told)) == ("complete", 3, len(replies) - 1)
        result, _ = await ask(client, root, cell("print(1); FINAL(3)"), text=None)
        assert (result.status, result.answer) == ("complete", 3)


async def test_a_root_that_keeps_guessing_is_never_complete(local, root):
    async with local.connect() as client:
        for guess in (INVENTED, "FINAL(57)"):
            result, _ = await ask(client, root, *[guess] * 4)
            assert (result.status, result.answer) == ("failed", None)
            assert "only guesses" in result.error
        unseen = [cell(f"{COUNT}\nprint({turn})\nFINAL(n)") for turn in range(4)]
        result, _ = await ask(client, root, *unseen)
        assert (result.status, result.answer) == ("partial", 3)
        assert "never saw" in result.gaps[0].why


@pytest.mark.parametrize(
    ("first", "last", "rows"),
    [
        ("1 / 0", "emit({'n': 'b'})\nemit({'n': 'c'})", "abc"),
        ("import os; os._exit(1)", "pass", "a"),
        ("print(1); FINAL(context)", "emit({'n': 'b'})", "ab"),
        ("print(1); FINAL(context)", "pass", "ax"),
    ],
)
async def test_rows_of_a_cell_that_is_done_again_are_taken_back(local, root, first, last, rows):
    out = local.folder / "rows.jsonl"
    replies = "emit({'n': 'a'})", f"emit({{'n': 'x'}})\n{first}", f"{last}\nFINAL(context)"
    async with local.connect() as client:
        await ask(client, root, *map(cell, replies), out=out)
    assert "".join(json.loads(line)["n"] for line in out.read_text().splitlines()) == rows


async def test_a_value_that_does_not_fit_the_schema_goes_back(local, root):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    async with local.connect() as client:
        wrong = cell(f"{COUNT}\nprint(n)"), cell("FINAL({'n': 'three'})")
        result, told = await ask(client, root, *wrong, 'FINAL({"n": 3})', schema=schema)
        assert (result.status, result.answer) == ("complete", {"n": 3})
        assert "$.n: 'three' is not of type 'integer'" in told[-1]
        result, _ = await ask(client, root, HONEST, HONEST, schema=schema, max_turns=1)
        assert (result.status, result.answer) == ("failed", None)
        assert "does not fit" in result.error


async def test_the_prompt_outlines_the_context_behind_a_prefix_that_stays(local, root):
    for number in range(145):
        path = local.folder / "data" / f"part{number % 5}" / f"{number}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"line of log {number}\n")
    (local.folder / "data/sales.csv").write_text("city,total\nOslo,3\nLima,4\n")
    root.script = lambda request: cell("FINAL(len(files))")
    options = {"root": root.spec(), "instructions": "Totals are in kroner."}
    async with local.connect() as client:
        await client.ask("How many?", local.folder / "data", max_calls=77, **options)
        await client.ask("Where?", local.folder / "data/sales.csv", max_turns=3, **options)
    first, second = root.requests
    for part in ('"part4/"', '"city", "total"', "Oslo,3", "line of log", "77 sub-queries", "$10"):
        assert part in first.prompt
    assert first.prompt.count(str(local.folder)) <= 3
    assert first.messages[0] == second.messages[0]
    assert first.messages[0]["content"].endswith("Totals are in kroner.")


async def test_what_roots_often_write_works_or_gets_a_hint(local, root):
    frame = "pd.DataFrame({f'column_{n}': [len(context), None] for n in range(30)})"
    async with local.connect() as client:
        result, told = await ask(
            client,
            root,
            cell("re.findall('a', context)"),
            cell("await llm_query('a')"),
            cell("import pandas as pd\npd.read_csv('text')"),
            cell(f"frame = {frame}\nprint(frame)"),
            cell("cite(files['text'], 'ERROR b')\nFINAL(frame[['column_0']])"),
        )
    hints = "`import re`", "leave out `await`", "files[name]", "column_15"
    assert all(hint in said for hint, said in zip(hints, told, strict=True))
    assert result.answer == [{"column_0": 27}, {"column_0": None}]
    assert [(each.file, each.lines) for each in result.sources] == [("text", (3, 3))]


async def test_a_childs_sources_name_the_users_files(local, root):
    top = "FINAL(rlm_query_batched([('child', files['a.txt']), ('child', files['b.txt'][4:])]))"
    child = "cite(grep('here')[0])\nFINAL(len(context))"
    root.script = lambda request: cell(top if question_of(request) == "top" else child)
    texts = {"a.txt": "one\nhere\n", "b.txt": "two\nthree\nhere\n"}
    result = await local.ask("top", text=texts, root=root.spec())
    assert {(s.file, s.lines) for s in result.sources} == {("a.txt", (2, 2)), ("b.txt", (3, 3))}
    assert "emit(" not in root.requests[-1].messages[0]["content"]
