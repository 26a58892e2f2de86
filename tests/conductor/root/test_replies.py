import pytest

from frlm_conductor.root.endings import assigned_names
from frlm_conductor.root.replies import ProseEnding, parse_reply

DRAFT = "```repl\ndraft\n```"
REAL = "```repl\nx\n```"


@pytest.mark.parametrize(
    "reply",
    [
        *(f"```{tag}\nx\n```" for tag in ["py", "python3", "Python", "repl", " python"]),
        "~~~python\nx\n~~~",
        "````repl\nx\n````",
        "1. Look:\n   ```repl\n   x\n   ```",
        "- ```repl\n  x\n  ```",
        "```repl\r\nx\r\n```\r\n",
        "```repl\nx",
        "```repl\nx```",
        "```repl x```",
        *(f"```{tag}\nFINAL(1)\n```\n{REAL}" for tag in ["json", "text", "bash"]),
        f"````markdown\n{DRAFT}\n````\n{REAL}",
        f"<think>{DRAFT}</think>{REAL}",
        f"<thinking>\n{DRAFT}\nFINAL(1)\n</thinking>```py\nx\n```",
        f"{DRAFT}\nFINAL(1)\nNo.</think>\n{REAL}",
        f"{DRAFT}</think>\n{REAL}",
        f"```repl\ndraft\n</think>\n{REAL}",
        f"{REAL}\n<think>\n{DRAFT}",
        f"I will count <think> tags, then call FINAL(n).\n{REAL}",
        f"{REAL}\nThat counts `</think>` tags.",
        f"```\n| a | b |\n|---|---|\n| 1 | 2 |\n```\n{REAL}\nOutput:\n```\n99\n```",
        '<tool_call>\n{"name": "python", "arguments": {"code": "x"}}\n</tool_call>',
        '<tool_call>{"name": "python", "arguments": "{\\"code\\": \\"x\\"}"}',
        "<tool_call>\n<function=repl>\n<parameter=code>\nx\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>python\n<arg_key>code</arg_key>\n<arg_value>x</arg_value>\n</tool_call>",
        '<function_calls><invoke name="run"><parameter name="code">x</parameter></invoke>',
        f"<repl>\n{REAL}\n</repl>",
        f"I will not use `<tool_call>` tags.\n{REAL}",
    ],
)
def test_only_the_real_cell_is_found(reply):
    parsed = parse_reply(reply)
    assert (parsed.cells, parsed.ending) == (("x",), None)


@pytest.mark.parametrize(
    "code",
    [
        "s = '''\n```\n```repl\n'''",
        's = """\n</think>\nFINAL(1)\n```\n"""',
        "s = '<think>' + \"</think>\" + '```'",
        "x = 1  # it's ''' here",
        "if x:\n    y = ~~~x",
    ],
)
def test_marks_inside_code_are_code(code):
    assert parse_reply(f"On <think> tags:\n```repl\n{code}\n```\nDone.").cells == (code,)


def test_an_untagged_fence_runs_if_it_is_code():
    assert parse_reply("```\nprint(x)\n```").cells == ("print(x)",)


def test_a_function_that_is_called_as_a_tool_runs():
    reply = '<tool_call>{"name": "grep", "arguments": {"pattern": "a<b"}}</tool_call>'
    assert parse_reply(reply).cells == ("grep(**{'pattern': 'a<b'})",)


def test_a_new_fence_closes_a_forgotten_one():
    assert parse_reply("```repl\na\n```repl\nb\n```").cells == ("a", "b")


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("FINAL(f(g(2), 3) = 9)", "f(g(2), 3) = 9"),
        ("**FINAL(42)**", "42"),
        ("So:\n`FINAL(42)`.", "42"),
        ("<think>Hm.</think>FINAL(42)", "42"),
        ('FINAL("a) \\"b\\"")', 'a) "b"'),
        ("FINAL('''a\nb''')", "a\nb"),
        ('FINAL("a\nb")', "a\nb"),
        ('FINAL("a" or "b")', '"a" or "b"'),
        ("FINAL(1) a (b)\n2) c)", "1) a (b)\n2) c"),
        ("FINAL(fine :) thanks)", "fine :) thanks"),
        ("FINAL(fine :)\nthanks)", "fine :)\nthanks"),
        ("FINAL(sad :()", "sad :("),
        ("FINAL(a (b)", "a (b"),
        ("FINAL(42)\nGlad to help :)", "42"),
        ("FINAL(42) is it (I think)", "42"),
        ("FINAL(Run:\n```python\nf()\n```\n)", "Run:\n```python\nf()\n```"),
        ("FINAL(1)\nFINAL(2)", "2"),
    ],
)
def test_prose_endings(reply, text):
    parsed = parse_reply(reply)
    assert (parsed.cells, parsed.ending.text) == ((), text)


def test_final_var_with_or_without_quotes():
    assert parse_reply("FINAL_VAR(best)").ending == ProseEnding("best", False, True)
    assert parse_reply("FINAL_VAR('best')").ending == ProseEnding("best", True, True)


@pytest.mark.parametrize(
    "unit",
    [
        "`",
        " ",
        "~",
        "(",
        ")",
        "'",
        "\\'''",
        "a<think>",
        "FINAL(\n",
        "FINAL('''\n",
        "```py ",
        "a",
        "<repl>",
        "<invoke <parameter=a>",
    ],
)
@pytest.mark.parametrize("start", ["", "```repl\n", "FINAL("])
def test_long_repetitive_replies_are_read(start, unit):
    # Quadratic work on any of these would take minutes.
    reply = start + unit * (100_000 // len(unit))
    assert parse_reply(reply).text == reply.strip()
    assert assigned_names(reply) == set()
