import json
from itertools import pairwise

import pytest

from frlm_conductor.root import prompts
from frlm_conductor.root.loop import MAX_REASKS, MAX_TIGHTENINGS, Ending, PromptInputs, run_root
from frlm_protocol.calls import Failure, Kind
from frlm_protocol.sessions import CellDone


class FakeStage:
    """Gives its replies in order, the last for ever, and runs cells in a plain namespace."""

    def __init__(self, *replies, limit=None, max_bytes=10**9):
        self.replies, self.limit, self.max_bytes = list(replies), limit, max_bytes
        self.requests, self.finals, self.printed = [], [], []
        self.names = {
            "FINAL": lambda value: self.finals.append(json.dumps(value)),
            "FINAL_VAR": lambda name: self.finals.append(json.dumps(self.names[name])),
            "print": self.printed.append,
            "files": {},
        }

    async def decode(self, request, urgent):
        self.requests.append(request)
        if request.size_bytes() > self.max_bytes:
            return Failure(Kind.TOO_LONG, "too long")
        return self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]

    async def execute(self, code, max_output_chars):
        self.printed.clear()
        try:
            exec(code, self.names)
        except Exception as error:
            return CellDone(error=repr(error))
        output = "".join(self.printed)[:max_output_chars]
        return CellDone(output, final=self.finals[0] if self.finals else None)

    def limit_reached(self):
        return self.limit

    async def refusal(self, final):
        return None

    def budget_left(self):
        return ""


def brief(query="Why?", files=1, window_tokens=4096, max_turns=30):
    outline = "é.txt\n" * files
    return PromptInputs(query, outline, (), window_tokens, 2000, max_turns, has_text=False)


def cell(code):
    return f"```repl\n{code}\n```\n"


@pytest.mark.parametrize(
    ("replies", "answer"),
    [
        ([cell("a = 40") + cell("FINAL(a + 2)")], 42),
        ([cell("FINAL(None)")], None),
        (["FINAL(Oslo)"], "Oslo"),
        (["FINAL(files)"], "files"),
        (['FINAL(it\'s \\ "x")'], 'it\'s \\ "x"'),
        ([cell("a = 1"), "FINAL('a')"], "a"),
        ([cell("a, b = 1, 2"), "FINAL(b)"], 2),
        ([cell("a, b = 1, 2") + "FINAL(b)"], 2),
        ([cell("a = 1") + "FINAL_VAR(a)"], 1),
        ([cell("a = 1\n1 / 0") + "FINAL_VAR(a)", "FINAL(seen)"], "seen"),
        ([cell("total = 1 / 0"), "FINAL(total)", "FINAL(seen)"], "seen"),
        (["FINAL_VAR(nothing)", "Let me think.", "FINAL(seen)"], "seen"),
        ([Failure(Kind.BROKEN, "empty"), "<think>Hm", "", "FINAL(back)"], "back"),
    ],
)
async def test_endings(replies, answer):
    assert await run_root(FakeStage(*replies), brief()) == Ending(json.dumps(answer))


async def test_cells_after_an_error_are_skipped():
    stage = FakeStage(cell("1 / 0") + cell("FINAL(1)"), "FINAL(2)")
    assert (await run_root(stage, brief())).final == '"2"'
    assert "ZeroDivisionError" in stage.requests[1].prompt
    assert "1 later block(s) did not run" in stage.requests[1].prompt


@pytest.mark.parametrize(
    ("kind", "requests"),
    [(Kind.CUT_SHORT, 1 + MAX_REASKS), (Kind.TOO_LONG, 1 + MAX_TIGHTENINGS), (Kind.ACCOUNT, 1)],
)
async def test_failures_are_bounded(kind, requests):
    stage = FakeStage(Failure(kind, "the cause"))
    ending = await run_root(stage, brief())
    assert (ending.final, len(stage.requests)) == (None, requests)
    assert "the cause" in ending.error


@pytest.mark.parametrize(
    ("last", "final"), [("Oslo.", '"Oslo."'), (cell("FINAL(a)"), "1"), (cell("a") + "Hm.", None)]
)
async def test_the_last_turn(last, final):
    stage = FakeStage(cell("a = 1"), last)
    ending = await run_root(stage, brief(max_turns=1))
    assert (ending.final, ending.forced, ending.error is None) == (final, True, final is not None)
    assert prompts.LAST_TURN in stage.requests[-1].prompt


async def test_a_limit_leaves_a_couple_of_turns():
    stage = FakeStage(cell("pass"), limit="--max-calls")
    assert "--max-calls" in (await run_root(stage, brief())).error
    assert ["--max-calls" in r.prompt for r in stage.requests] == [False, True, True, True]


@pytest.mark.parametrize("padding", [0, 50_000])
async def test_history_stays_in_the_window(padding):
    stage = FakeStage(cell("print('語' * 9999)") + "x" * padding)
    await run_root(stage, brief(query="why " * 50_000, files=5000))
    for request in stage.requests:
        assert request.size_bytes() <= 3072 * 3
        roles = [turn.role for turn in request.chat()]
        assert roles == ["system", *["user", "assistant"] * (len(roles) // 2 - 1), "user"]
    assert "`query`" in stage.requests[-1].history[1].content
    assert "left out" in stage.requests[-1].history[1].content


async def test_the_prefix_seldom_changes():
    stage = FakeStage(cell("print('x' * 500)"))
    await run_root(stage, brief(window_tokens=8192, max_turns=60))
    chats = [request.chat() for request in stage.requests[:-1]]
    changes = sum(new[: len(old)] != old for old, new in pairwise(chats))
    assert 0 < changes <= 5


async def test_a_window_smaller_than_claimed_is_learned():
    stage = FakeStage(*[cell("print('x' * 9999)")] * 20, "FINAL(ok)", max_bytes=6000)
    assert await run_root(stage, brief(window_tokens=16_384)) == Ending('"ok"')
