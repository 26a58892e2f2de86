"""What a task is, how an answer is scored from 0 to 1, and the statistics over scores."""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

COMPARISONS = ("more common", "less common", "same frequency")
_PAIR = re.compile(r"""[(\[]\s*['"]?(\d{1,18})['"]?\s*,\s*['"]?(\d{1,18})['"]?\s*[)\]]""")
_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Task:
    family: str
    name: str
    question: str
    files: dict[str, str]
    program: str  # a function in programs.py
    plan: dict[str, Any]  # its arguments, which restate the question and hold no answer
    score: Callable[[str], float]
    labels: list[str] = field(default_factory=list)  # of its rows; no run sees them


def as_text(answer: object) -> str:
    """A root may end with any JSON value."""
    return answer if isinstance(answer, str) else json.dumps(answer)


def _last_part(answer: str) -> str:
    return re.sub(r"[*\[\]]", "", answer.rpartition(":")[2]).strip()


def oolong_score(right: Sequence[str | int], answer: str) -> float:
    given, gold = _last_part(answer), right[0]
    if isinstance(gold, int):
        return 0.75 ** abs(int(given) - gold) if re.fullmatch(r"-?\d{1,18}", given) else 0.0
    if gold.startswith(COMPARISONS):
        said = [phrase for phrase in COMPARISONS if phrase in given]
        return float(len(said) == 1 and gold.startswith(said[0]))
    return float(given in right)


def pairs_score(right: set[tuple[int, int]], answer: str) -> float:
    given = {tuple(sorted(map(int, pair))) for pair in _PAIR.findall(answer)}
    return 2 * len(given & right) / (len(given) + len(right))


def choice_score(right: str, answer: str) -> float:
    return float(_last_part(answer).strip("`") == right)


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(values)[max(math.ceil(share * len(values)), 1) - 1]


def interval(scores: Sequence[float]) -> tuple[float, float, float]:
    """The mean, and Wilson's 95% bounds.

    Partial credit varies less than right-or-wrong with the same mean, so for it they are wide.
    A bootstrap would give no width at all to a few tasks that all scored 0.
    """
    n, mean = len(scores), math.fsum(scores) / len(scores)
    centre = mean + _Z**2 / (2 * n)
    half = _Z * math.sqrt(mean * (1 - mean) / n + _Z**2 / (4 * n * n))
    low, high = ((centre + side) / (1 + _Z**2 / n) for side in (-half, half))
    return mean, max(low, 0.0), min(high, 1.0)


def differing(ours: dict[str, str], reference: dict[str, str]) -> tuple[int, int]:
    """Of the requests that both answered: how many answers differ, and how many there are."""
    shared = ours.keys() & reference.keys()
    return sum(ours[key] != reference[key] for key in shared), len(shared)
