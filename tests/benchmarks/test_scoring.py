import ast
import json
from random import Random

import pytest

from benchmarks.experiments import coding, programs, traces
from benchmarks.experiments.oolong import QUERIES, Oolong, blind_scores, pairs_question
from benchmarks.experiments.repository import BASE, RAISES, facts
from benchmarks.experiments.scoring import (
    as_text,
    choice_score,
    differing,
    interval,
    oolong_score,
    pairs_score,
    percentile,
)


@pytest.mark.parametrize(
    ("right", "answer", "score"),
    [
        ([398], "I counted: twice. Answer: **[398]**", 1),
        ([398], "Answer: 400", 0.5625),
        ([398], 397, 0.75),
        ([398], "Answer: about 398", 0),
        ([398], "9" * 5000, 0),
        (["entity"], "Label: *entity*", 1),
        (["entity"], "Label: not entity", 0),
        (["entity", "location"], "Label: location", 1),
        (["less common than"], "Answer: entity is less common than location", 1),
        (["less common than"], "Answer: entity is more common than location", 0),
        (["less common than"], "Answer: more common than, or less common than", 0),
    ],
)
def test_oolong_score(right, answer, score):
    assert oolong_score(right, as_text(answer)) == score


@pytest.mark.parametrize(
    ("answer", "score"),
    [
        ("(1, 2)\n(1, 3)\n(2, 3)", 1),
        ([[2, 1], ["1", "3"], [2, 3], [2, 3]], 1),
        ("(1, 2)\n(7, 8)", 0.4),
        ("none", 0),
    ],
)
def test_pairs_score_is_f1(answer, score):
    assert pairs_score({(1, 2), (1, 3), (2, 3)}, as_text(answer)) == score


def test_naming_several_choices_is_wrong():
    assert choice_score("KeyError", "Answer: `KeyError`") == 1
    assert choice_score("KeyError", "KeyError or ValueError") == 0


def test_wilson_interval():
    # Solving (0.5 - p)^2 = 1.96^2 p (1 - p) / 10, and the same about 0.
    assert interval([1] * 5 + [0] * 5) == pytest.approx((0.5, 0.2366, 0.7634), abs=1e-4)
    assert interval([0] * 10) == pytest.approx((0, 0, 0.2775), abs=1e-4)


def test_percentiles_are_measured_values():
    assert [percentile(range(20, 0, -1), share) for share in (0.5, 0.95, 1)] == [10, 19, 20]
    assert percentile([3, 1, 2], 0.95) == 3


def test_only_requests_that_both_answered_can_differ():
    assert differing({"a": "x", "b": "y", "c": "z"}, {"a": "x", "b": "n", "d": "z"}) == (1, 2)


def test_overlapping_attempts_share_their_time():
    spent = traces.split_time(
        [
            (0, 10, traces.PROGRAM),
            (1, 9, traces.WAITING),
            (2, 6, traces.ANSWERS),
            (4, 8, traces.CHECKS),
        ]
    )
    assert spent == {traces.PROGRAM: 2, traces.WAITING: 2, traces.ANSWERS: 3, traces.CHECKS: 3}


def test_each_kind_of_pair_query():
    rows = [
        ("Jan 06, 2023", "10", "", "human being"),
        ("Jan 07, 2023", "9", "", "human being"),
        ("Jan 01, 2020", "9", "", "entity"),
        ("Jan 01, 2020", "9", "", "abbreviation"),
        ("Jan 01, 2020", "11", "", "location"),
        ("Jan 01, 2020", "11", "", "entity"),
        ("Jan 01, 2020", "11", "", "entity"),
        ("Jan 01, 2020", "12", "", "entity"),
    ]
    assert programs.pair_up(rows, *QUERIES[5]) == {(9, 11)}
    assert programs.pair_up(rows, *QUERIES[3]) == {(9, 11)}  # user 10 is a day early
    assert programs.pair_up(rows, *QUERIES[10]) == {(9, 12)}  # user 11 has two entities
    assert "'human being' are all dated after 2023-01-06" in pairs_question(*QUERIES[3])
    assert "the other has exactly 1 labelled 'entity'" in pairs_question(*QUERIES[10])


def test_only_what_has_one_answer_is_asked_of_a_repository():
    source = """
class One(Base): ...
class Two(Base, Mixin): ...
def strict(): raise KeyError("k")
def mixed(x):
    if x: raise KeyError
    raise ValueError
def again(error): raise error
def twice(): raise OSError
"""
    found = facts([source, "def twice(): ...", "not python ("])
    assert found == [(BASE, "One", "Base"), (RAISES, "strict", "KeyError")]


def test_code_must_pass_more_than_its_example():
    for task, (_, cases) in zip(
        coding.coding_tasks(lambda answer, _name, _inputs: json.loads(answer)),
        coding.PROBLEMS.values(),
        strict=True,
    ):
        assert task.score(json.dumps([output for _, output in cases])) == 1
        assert task.score(json.dumps([cases[0][1]] * len(cases))) == 0


def test_whole_oolong_is_the_published_text_with_the_published_answers(test_data):
    folder = test_data / "data" / "oolong"
    published = [json.loads(line) for line in (folder / "tasks.jsonl").read_text().splitlines()]
    for task, each in zip(Oolong(folder).counting(None, Random(0)), published, strict=True):
        assert task.files == {"context.txt": (folder / "context.txt").read_text(encoding="utf-8")}
        assert task.score.args == (ast.literal_eval(each["answer"]),)


def test_one_label_for_every_row_solves_three_of_the_five_published_tasks(test_data):
    tasks = list(Oolong(test_data / "data" / "oolong").counting(None, Random(0)))
    assert blind_scores(tasks) == {"OOLONG": pytest.approx(0.6)}
