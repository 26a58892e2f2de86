"""The root loop against a real sandbox."""

import json

from frlm_conductor.root import loop
from frlm_conductor.runs.connection import SandboxConnection
from frlm_worker.sandbox import process
from tests.support.roots import cell, in_turn, question_of

LOOK = cell("print(context)")
CASES = [
    (["```py\nFINAL(sorted({3, 1}))\n```"], [1, 3]),
    (["Looking.\r\n```repl\r\nFINAL('crlf')\r\n```\r\n"], "crlf"),
    (["1. Count:\n   ```python\n   n = 4\n   FINAL(n)\n   ```"], 4),
    ([cell("city = 'Lima'"), "FINAL_VAR('city')"], "Lima"),
    (["FINAL(about (roughly) half)"], "about (roughly) half"),
    ([cell("n = 2") + "\nFINAL(999)", cell("FINAL(n)")], 2),
    ([cell("1 +"), cell("FINAL('mended')")], "mended"),
    ([cell("1 / 0") + "\n" + cell("FINAL('skipped')"), cell("FINAL('next')")], "next"),
    ([cell("FINAL(object())"), cell("FINAL('plain')")], "plain"),
    ([cell("raise KeyboardInterrupt"), cell("FINAL('here')")], "here"),
    ([cell("del FINAL, context"), cell("FINAL(context)")], "some text"),
    ([None, "<think>only this</think>", cell("FINAL(0)")], 0),
    ([cell("print('\\ud800')"), cell("FINAL(None)")], None),
]


async def check(local, root, cases):
    async with local.connect() as client:
        for replies, answer in cases:
            root.script = in_turn(LOOK, *replies)
            result = await client.ask("What?", text="some text", root=root.spec())
            assert (result.status, result.answer) == ("complete", answer), replies
            assert (await client.replay(result.run)).answer == answer, replies


async def test_replies_of_many_shapes(local, root):
    await check(local, root, CASES)


async def test_the_published_replies(local, root, test_data):
    cases = json.loads((test_data / "cases" / "root-replies.json").read_text())
    await check(local, root, [(case["replies"], case["answer"]) for case in cases])


async def test_recursion_to_depth_ten(local, root):
    def descend(request):
        depth = int(question_of(request))
        return cell(
            f"FINAL([{depth}] + rlm_query('{depth + 1}'))"
            if depth < 10
            else "FINAL([6 + len(context)])"
        )

    root.script = descend
    result = await local.ask("0", text="text", root=root.spec(), max_depth=10, slots=1)
    assert (result.status, result.answer) == ("complete", list(range(11)))
    assert result.usage.calls == 11


async def test_more_children_than_seats_each_get_their_own_context(local, root):
    top = "FINAL(rlm_query_batched(['child'] * 40, contexts=[str(n) for n in range(40)]))"
    root.script = lambda request: cell(top if question_of(request) == "top" else "FINAL(context)")
    result = await local.ask("top", text="text", root=root.spec())
    assert result.answer == [str(n) for n in range(40)]


async def test_a_child_that_has_ended_is_no_call_to_come(local, root, monkeypatch):
    to_come, end_batch = [], SandboxConnection._end_batch

    def noting(connection, batch):
        to_come.append(connection._run.state.asked - connection._run.state.admitted)
        end_batch(connection, batch)

    monkeypatch.setattr(SandboxConnection, "_end_batch", noting)
    top = "FINAL(rlm_query_batched(['child'] * 3))"
    root.script = lambda request: cell(top if question_of(request) == "top" else "FINAL(context)")
    await local.ask("top", text="text", root=root.spec())
    assert to_come == [0]


async def test_a_root_that_never_finishes_gets_one_last_turn(local, root):
    root.script = lambda request: "about 3" if "last turn" in request.prompt else cell("1")
    result = await local.ask("How many?", text="text", root=root.spec(), max_turns=2)
    assert (result.status, result.answer, result.stopped_by) == ("partial", "about 3", "max-turns")
    assert "without reading" in result.gaps[0].why
    assert len(root.requests) == 3


async def test_of_100_mb_the_root_sees_the_start_the_end_and_the_cut(local, root):
    root.script = in_turn(cell("print('START' + 'x' * 10**8 + 'END')"), cell("FINAL(context)"))
    assert (await local.ask("What?", text="text", root=root.spec())).status == "complete"
    seen = root.requests[-1].prompt
    assert len(seen) < 20_000
    assert all(part in seen for part in ("STARTxx", "xxEND", "99,9", "cut"))


async def test_a_loop_a_hog_or_a_crash_ends_only_its_cell(local, root):
    root.script = in_turn(
        cell("kept = 1\nwhile True: pass"),
        cell("hog = bytearray(2**36)"),
        cell("print('kept', kept, context)"),
        cell("import os; os._exit(7)"),
        cell("FINAL('kept' in globals())"),
    )
    result = await local.ask("What?", text="text", root=root.spec(), cell_timeout=1)
    assert (result.status, result.answer) == ("complete", False)
    _, loop, hog, kept, crash = (request.prompt for request in root.requests)
    assert "cell-timeout" in loop
    assert "MemoryError" in hog
    assert "kept 1" in kept
    assert "every variable and import is gone" in crash


async def test_without_a_sandbox_the_root_is_never_asked(local, root, monkeypatch):
    monkeypatch.setattr(process, "_BOOTSTRAP", "import a_missing_module")
    result = await local.ask("What?", text="text", root=root.spec())
    assert (result.status, result.answer) == ("failed", None)
    assert "a_missing_module" in result.error
    assert not root.requests


async def test_a_replay_runs_the_recorded_cells_however_replies_are_read(local, root, monkeypatch):
    root.script = in_turn(
        cell("import os; os._exit(1)"),
        cell("add_gap = len(context); print(add_gap)"),
        cell("FINAL(add_gap)"),
    )
    result = await local.ask("How long?", text="text", root=root.spec())
    monkeypatch.setattr(loop, "parse_reply", None)
    replayed = await local.replay(result.run)
    assert (replayed.status, replayed.answer) == (result.status, result.answer) == ("complete", 4)
