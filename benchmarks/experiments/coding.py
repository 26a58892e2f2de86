"""Small functions to write, which are checked by running them in frlm's sandbox.

The problems and their cases are model-written. A model is shown only the first case.
"""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.experiments.scoring import Task

# Runs a reply's function on each input. The right outputs never enter the sandbox.
Runner = Callable[[str, str, list], object]

PROBLEMS = {
    "running_max(numbers)": (
        "a list of the largest number seen so far at each position",
        [([[1, 3, 2]], [1, 3, 3]), ([[]], []), ([[-4, -6, -1, -2]], [-4, -4, -1, -1])],
    ),
    "initials(name)": (
        "the first letter of each word, in upper case, joined into one string",
        [(["ada king"], "AK"), ([""], ""), (["  jean  le rond "], "JLR")],
    ),
    "run_lengths(text)": (
        "a string with each run of one character replaced by that character and the run's length",
        [(["aab"], "a2b1"), ([""], ""), (["xyyx"], "x1y2x1"), (["z" * 12], "z12")],
    ),
    "second_largest(numbers)": (
        "the second largest distinct number, or None if there is none",
        [([[4, 9, 7]], 7), ([[5, 5]], None), ([[]], None), ([[-1, -3, -1, -2]], -2)],
    ),
    "is_balanced(text)": (
        "whether the round and square brackets in the text are properly nested and closed",
        [(["([a])"], True), (["([)]"], False), ([")("], False), (["(("], False), ([""], True)],
    ),
    "to_seconds(clock)": (
        "the seconds in a duration written as S, M:S or H:M:S",
        [(["2:05"], 125), (["7"], 7), (["1:00:09"], 3609)],
    ),
    "rotate_left(items, steps)": (
        "a new list, rotated left by that many steps, which may exceed its length",
        [([[1, 2, 3], 1], [2, 3, 1]), ([[], 2], []), ([[1, 2, 3], 5], [3, 1, 2])],
    ),
    "merge_ranges(ranges)": (
        "the [start, end] lists in order, with those that overlap or touch merged",
        [
            ([[[1, 3], [2, 5]]], [[1, 5]]),
            ([[]], []),
            ([[[8, 9], [1, 6], [2, 3], [6, 7]]], [[1, 7], [8, 9]]),
        ],
    ),
}


def _score(run: Runner, name: str, cases: list, answer: str) -> float:
    inputs, right = map(list, zip(*cases, strict=True))
    return float(run(answer, name, inputs) == right)


def coding_tasks(run: Runner) -> Iterator[Task]:
    for signature, (result, cases) in PROBLEMS.items():
        name, (arguments, output) = signature.partition("(")[0], cases[0]
        example = f"{name}({', '.join(map(repr, arguments))}) == {output!r}"
        yield Task(
            "Code",
            f"code-{name}",
            "Write the Python function that the text specifies. The answer is its source code.",
            {"spec.txt": f"{signature} returns {result}. For example, {example}.\n"},
            "coding",
            {"name": name, "example": cases[0]},
            partial(_score, run, name, cases),
        )
