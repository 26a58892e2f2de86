"""The plain text that every match of a regular expression holds.

Looking for that is many times quicker than running the expression on every line.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import stringzilla

MAX_ALTERNATIVES = 64
_SAMPLE_BYTES = 2**13
_LOWER_CASE = bytes(range(256)).lower()
# When case is ignored, these match the ASCII letters i, k and s.
_FOLD_TO_ASCII = [letter.encode() for letter in "\u0130\u0131\u212a\u017f"]
_REPEATS = (_parser.MAX_REPEAT, _parser.MIN_REPEAT, _parser.POSSESSIVE_REPEAT)

Choice = list[bytes]  # a match holds at least one of these


class Needles:
    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._choices: list[Choice] = []
        self._folds = False
        if isinstance(pattern, re.Pattern):  # the `regex` package has a syntax of its own
            self._folds = bool(pattern.flags & re.IGNORECASE)
            found = self._required(_parser.parse(pattern.pattern, pattern.flags))
            self._choices = sorted(found, key=_shortest, reverse=True)

    def line_starts(self, data: bytes) -> list[int] | None:
        """Where the lines that may match start, in order. None if any line may."""
        if not self._choices:
            return None
        if self._folds:
            if not data.isascii() and any(letter in data for letter in _FOLD_TO_ASCII):
                return None
            data = stringzilla.translate(data, _LOWER_CASE)
        sample = data[:_SAMPLE_BYTES]
        rarest = min(self._choices, key=lambda choice: _occurrences(sample, choice))
        return sorted({start for needle in rarest for start in _lines_with(data, needle)})

    def _required(self, nodes: Iterable[tuple[Any, Any]]) -> Iterator[Choice]:
        for is_plain, run in groupby(nodes, self._is_plain):
            if is_plain:
                text = "".join(chr(code) for _, code in run)
                yield [(text.lower() if self._folds else text).encode()]
            else:
                yield from chain.from_iterable(self._within(*node) for node in run)

    def _within(self, kind: object, value: Any) -> Iterator[Choice]:
        if kind is _parser.SUBPATTERN and not value[1] & re.IGNORECASE:
            yield from self._required(value[3])
        elif kind in _REPEATS and value[0] > 0:
            yield from self._required(value[2])
        elif kind is _parser.ASSERT:
            yield from self._required(value[1])
        elif kind is _parser.BRANCH and len(value[1]) <= MAX_ALTERNATIVES:
            best = [max(self._required(each), key=_shortest, default=[]) for each in value[1]]
            if all(best):
                yield list(chain.from_iterable(best))

    def _is_plain(self, node: tuple[Any, Any]) -> bool:
        """Whether it matches one character, whose bytes are known."""
        kind, code = node
        if kind is not _parser.LITERAL:
            return False
        letter = chr(code)
        has_case = letter.lower() != letter.upper()
        is_stand_in = letter == "\ufffd" or 0xD800 <= code <= 0xDFFF
        return letter.isascii() or not (is_stand_in or (self._folds and has_case))


def _shortest(choice: Choice) -> int:
    return min(map(len, choice))


def _occurrences(data: bytes, choice: Choice) -> int:
    return sum(stringzilla.count(data, needle) for needle in choice)


def _lines_with(data: bytes, needle: bytes) -> Iterator[int]:
    at = 0
    while (at := stringzilla.find(data, needle, at)) >= 0:
        yield data.rfind(b"\n", 0, at) + 1
        at = data.index(b"\n", at) + 1
