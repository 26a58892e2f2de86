"""Text and ruled lines at their places on a page, where y grows downwards."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from frlm_conductor.contexts.readers.pages import bidi

GAP_EM = 0.75  # a space that is any wider parts two phrases
_WIDE_GAP_EM = 2.5
FIGURE = re.compile(r"[^\w]*\d[\W\d]*")


class Phrase(NamedTuple):
    """Words on one line, with no more than a space between them."""

    left: float
    right: float
    baseline: float
    size: float  # an em
    text: str
    order: int = -1  # its place in the order of drawing, if that is known

    # Only the body of the letters counts, so that lines which are set tight do not touch.
    @property
    def top(self) -> float:
        return self.baseline - 0.6 * self.size

    @property
    def bottom(self) -> float:
        return self.baseline


class Rule(NamedTuple):
    """A line across the page, or down it."""

    at: float
    start: float
    end: float


class Rules:
    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self._rules = sorted(set(rules))
        self._places = [rule.at for rule in self._rules]

    def __bool__(self) -> bool:
        return bool(self._rules)

    def between(self, low: float, high: float) -> list[Rule]:
        return self._rules[bisect_left(self._places, low) : bisect_right(self._places, high)]

    def part(self, low: float, high: float, through: float) -> bool:
        """Whether one lies between `low` and `high`, and passes `through` the other way."""
        return any(rule.start <= through <= rule.end for rule in self.between(low, high))


def lines_of(phrases: Iterable[Phrase]) -> list[list[Phrase]]:
    """From the top, each from the left."""
    lines: list[list[Phrase]] = []
    bottom = float("-inf")
    for phrase in sorted(phrases, key=lambda each: each.baseline):
        # The smaller of the two decides, so that one large letter does not join several lines.
        if not lines or phrase.baseline - bottom > 0.55 * min(phrase.size, lines[-1][0].size * 1.5):
            lines.append([])
            bottom = phrase.baseline
        lines[-1].append(phrase)
    return [sorted(line) for line in lines]


def joined(line: Sequence[Phrase]) -> str:
    """One line's text, with a bar where its parts stand far apart."""
    if any("\n" in phrase.text for phrase in line):  # a table
        return "\n".join(phrase.text for phrase in line)
    parts = [line[0].text]
    for before, phrase in pairwise(line):
        gap = (phrase.left - before.right) / max(before.size, phrase.size)
        are_figures = before.text[-1].isdigit() and phrase.text[0].isdigit()
        is_apart = gap > (GAP_EM if are_figures else _WIDE_GAP_EM)
        parts += " | " if is_apart and not is_marker(before.text) else " ", phrase.text
    return "".join(reversed(parts) if bidi.is_right_to_left("".join(parts)) else parts)


_MARKER = re.compile(
    r"[•●○◦▪■◆➢*–·☐☑☒✓-]|\(?(?:\d{1,3}|[a-zA-Z]|[ivxIVX]{2,5})[.)]|\[\d{1,3}\]|\.\d\d?"
)


def is_marker(text: str) -> bool:
    """Whether it is a list item's bullet or number."""
    return bool(_MARKER.fullmatch(text))
