"""What a scout asks when it knows only some of the answers. Here it runs in the test's process."""

import ast
import builtins
import contextlib
import io
import json
import random
import textwrap
from types import SimpleNamespace

import pytest

from frlm_worker.runtime.ahead.rewriting import Rewriter
from frlm_worker.runtime.ahead.tracker import NAME, Tracker
from frlm_worker.runtime.values import SubQueryError, checked_text
from tests.support import loops

DOUBT = "?"


def play(source, known=0, reply=loops.reply):
    """Its prompts, with DOUBT where a guess is made, and its final value. None: as it is."""
    asked, final, namespace = [], [], {"__name__": "__main__"}
    tracker = Tracker(namespace, lambda: asked.append(DOUBT))

    def llm_query(prompt, schema=None, **_):
        asked.append(checked_text("the prompt", prompt))
        if known is not None and len(asked) > known:
            return tracker.answer()
        if (text := reply(prompt)) is None:
            raise SubQueryError("refused", "no")
        return json.loads(text) if schema else text

    def end(value):
        final.append(json.dumps(value))
        raise SystemExit

    given = {
        "llm_query": llm_query,
        "rlm_query": llm_query,
        "llm_query_batched": lambda prompts: [*map(llm_query, prompts)],
        "submit": lambda prompt: SimpleNamespace(result=lambda: llm_query(prompt)),
        "open": lambda *_: io.StringIO(),
        "emit": json.dumps,
        "print": lambda *values: [*map(str, values)],
        "FINAL": end,
        "SubQueryError": SubQueryError,
    }
    namespace["__builtins__"] = {**vars(builtins), **given, NAME: tracker}
    tree = ast.parse(textwrap.dedent(source))
    if known is not None:
        tree.body = Rewriter(tracker).rewrite(tree.body)
    state = random.getstate()
    random.seed(0)
    with contextlib.suppress(SystemExit):
        exec(compile(tree, "program", "exec"), namespace)
    random.setstate(state)
    return asked, final


def in_loop(body, before="", after=""):
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    start = "import json, re\nfrom collections import *\nout, seen, total = [], {}, 0"
    return f"{start}\n{textwrap.dedent(before)}\nfor x in 'abc':\n{body}\n{textwrap.dedent(after)}"


@pytest.mark.parametrize(
    "body",
    [
        "total += int(llm_query(x))",
        "out.append(json.loads(llm_query(x))['n'])",
        "seen[llm_query(x).strip().lower()] = x",
        "first, second = llm_query(x).split(',')",
        "out.append(re.findall('a', llm_query(x))[0])",
        "print(f'{x}: {float(llm_query(x)):.1f}')",
        "out += [line for line in llm_query(x).splitlines() if line]",
        "for item in json.loads(llm_query(x)):\n    out.append(item)",
        "emit({'x': x, 'n': int(llm_query(x))})",
        "match llm_query(x):\n    case 'yes':\n        total += 1",
        "try:\n    total += int(llm_query(x))\nexcept:\n    continue",
        "with open('f') as file:\n    file.write(llm_query(x))",
        "assert len(llm_query(x)) < 9",
    ],
)
def test_a_loop_goes_on_whatever_it_does_with_an_answer(body):
    assert play(in_loop(body))[0] == ["a", "b", "c"]


@pytest.mark.parametrize(
    "source",
    [
        "[int(llm_query(x)) for x in 'abc']",
        "{llm_query(x): x for x in 'abc'}",
        "{llm_query(x) for x in 'abc'}",
        "[x for x in 'abc' if 'yes' in llm_query(x)]",
        "[y for x in 'abc' for y in llm_query(x).split()]",
        "[a for x in 'abc' if (a := llm_query(x).strip()) != 'NONE']",
        "sum(llm_query(x) == 'yes' for x in 'abc')",
        "import collections; collections.Counter(llm_query(x) for x in 'abc')",
        "set(map(llm_query, 'abc'))",
        "sorted('abc', key=lambda x: int(llm_query(x)))",
        "max('abc', key=lambda x: int(llm_query(x)))",
        "{'n': int(llm_query('a')), 'm': int(llm_query('b')) + int(llm_query('c'))}",
        "import pandas; pandas.Series([*'abc']).apply(lambda x: llm_query(x).strip())",
        "def f():\n    for x in 'abc':\n        if llm_query(x):\n            yield x\n[*f()]",
        """
        class Asker:
            def __init__(self):
                super().__init__()
                self.hits = 0

            def ask(self, x):
                if llm_query(x) == "yes":
                    self.hits += 1
                    return True
                return False

        asker = Asker()
        found = [asker.ask(x) for x in "abc"]
        llm_query(f"{asker.hits}")
        """,
    ],
)
def test_comprehensions_and_helpers(source):
    assert play(source)[0] == ["a", "b", "c"]


@pytest.mark.parametrize(
    "dependent",
    [
        "llm_query(f'{a}')",
        "llm_query('%s' % a)",
        "llm_query(str([a]))",
        "llm_query(f'{len(a)}')",
        "llm_query('long' if len(a) > 9 else 'short')",
        "if a != 'NONE':\n    llm_query('more')",
        "if a == 'NONE':\n    pass\nelse:\n    llm_query('more')",
        "if a == 'NONE':\n    continue\nllm_query('more')",
        "if re.search('x', a) is not None:\n    llm_query('more')",
        "if not isinstance(a, dict):\n    llm_query('more')",
        "a == 'NONE' or llm_query('more')",
        "[llm_query('more') for _ in 'x' if a]",
        "try:\n    int(a)\nexcept ValueError:\n    continue\nllm_query('more')",
        "n = 0\nif a:\n    n = 1\nllm_query(f'{n}')",
        "alias = out\nif a:\n    alias.append(x)\nllm_query(f'{len(out)}')",
        "seen[a] = 1\nllm_query(f'{len(seen)}')",
        "if a:\n    count()\nllm_query(f'{total}')",
        "if a:\n    keep(x)\nllm_query(f'{out}')",
        "if is_json(a):\n    llm_query('more')",
        "llm_query(f'{sum(1 for _ in range(3) if a)}')",
    ],
)
def test_a_request_that_depends_on_an_answer_is_not_made(dependent):
    helpers = """
        def count():
            global total
            total += 1

        def keep(x):
            out.append(x)

        def is_json(text):
            try:
                json.loads(text)
                return True
            except ValueError:
                return False
    """
    assert play(in_loop(f"a = llm_query(x)\n{dependent}", helpers))[0] == ["a", "b", "c"]


@pytest.mark.parametrize("leave", ["break", "FINAL(x)", "raise LookupError"])
def test_going_past_an_exit_is_a_guess_and_what_follows_from_it_is_unknown(leave):
    source = in_loop(f"if llm_query(x):\n    {leave}", after="else:\n    llm_query('none')")
    assert play(source)[0] == ["a", DOUBT, "b", "c"]


def test_a_search_by_any_is_a_guess():
    assert play("any('yes' in llm_query(x) for x in 'abc')")[0] == ["a", DOUBT, "b", "c"]


def test_a_retry_that_has_ended_early_once_is_not_guessed_again():
    body = "for n in range(3):\n    if llm_query(f'{x}{n}') == 'ok':\n        break"
    assert play(in_loop(body), known=1, reply=lambda _: "ok")[0] == ["a0", "b0", "c0"]


def test_a_loop_that_only_an_answer_ends_is_given_up():
    source = "a = llm_query('a')\nwhile a != 'done':\n    a = llm_query(a)\nllm_query('b')"
    assert play(source)[0] == ["a", DOUBT, "b"]


@pytest.mark.parametrize("seeds", [range(15), pytest.param(range(15, 400), marks=pytest.mark.slow)])
def test_what_is_asked_with_no_doubt_is_what_the_program_will_ask(seeds):
    foreseen = 0
    for seed in seeds:
        rng = random.Random(seed)
        source = loops.program(rng)
        real, final = play(source, known=None)
        assert play(source, known=len(real)) == (real, final), source
        asked = [*play(source, known=(known := rng.randrange(len(real))))[0], DOUBT]
        sure, rest = asked[: asked.index(DOUBT)], iter(real)
        assert all(prompt in rest for prompt in sure), (known, source)
        foreseen += len(sure) - known - 1
    assert foreseen > len(seeds)
