import ast

import pytest

from frlm_worker.runtime.grounding import Grounding


def follow(*cells):
    grounding = Grounding(["context", "grep"], ["print", "FINAL", "len"])
    return [grounding.follow(ast.parse(cell)) for cell in cells][-1]


@pytest.mark.parametrize(
    "cells",
    [
        ["FINAL(len(context))"],
        ["n = len(grep('a'))", "FINAL_VAR('n')"],
        ["n = 0\nfor line in context.split():\n    n += 1\nFINAL(n)"],
        ["seen = {}\nfor w in context:\n    seen.setdefault(w, []).append(1)\nFINAL(seen)"],
        ["def count(): return len(context)", "FINAL(count())"],
        ["def fill(xs): xs += context\nfound = []\nfill(found)\nFINAL(found)"],
        ["if 'a' in context:\n    FINAL('yes')\nFINAL('no')"],
        ["def main():\n    FINAL(len(context))", "main()"],
        ["answer['content'] = len(context)\nanswer['ready'] = True"],
    ],
)
def test_a_value_from_the_text_is_computed(cells):
    assert follow(*cells).computes_final


@pytest.mark.parametrize(
    "cells",
    [
        ["FINAL(99)"],
        ["n = len(context)\nFINAL(99)"],
        ["n = len(context)", "n = 99\nFINAL(n)"],
        ["n = 99\nprint(n, context)\nFINAL(n)"],
        ["FINAL(llm_query('How many?'))"],
        ["FINAL(99)\nFINAL(len(context))"],
        ["len(context)\nanswer['content'] = 99\nanswer['ready'] = True"],
    ],
)
def test_a_value_that_the_root_wrote_is_not(cells):
    assert not follow(*cells).computes_final


def test_only_printing_something_from_the_text_shows_it():
    assert follow("n = len(context)", "n").showing_lines == {1}
    assert 2 not in follow("n = len(context)\nprint('done')").showing_lines
