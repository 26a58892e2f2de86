"""Whether two answers say the same.

A false agreement is far worse than a false disagreement. A contradiction counts against a worker,
so it takes more than a different wording. Between the two lies a wide middle that is neither.
"""

import json
import unicodedata
from collections import Counter
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from frlm_protocol.calls import Request
from frlm_protocol.wording import NOT, Sort, Word, is_opposite, read_words

MAX_COMPARED_CHARS = 32_768  # longer free text agrees only if it is the same
MAX_EXTRA_SHARE = 0.15  # of the longer answer's words, those that the shorter may lack
BRIEF_WORDS = 12

_YES = "yes"
UNREADABLE = (ValueError, ArithmeticError, RecursionError)


class Comparison(NamedTuple):
    agree: bool
    contradict: bool
    divergence: float  # from 0, the same, to 1


_SAME = Comparison(True, False, 0.0)
_DIFFERENT = Comparison(False, True, 1.0)


def compare(request: Request, a: str, b: str) -> Comparison:
    """Symmetric, and linear in the answers' length."""
    if a == b:
        return _SAME
    if request.schema is not None:
        try:
            return _SAME if _value(a) == _value(b) else _DIFFERENT
        except UNREADABLE:
            return _DIFFERENT
    if request.labels:
        return _SAME if _normal(a) == _normal(b) else _DIFFERENT
    return _compare_texts(spaced(a), spaced(b))


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def spaced(text: str) -> str:
    return " ".join(_normal(text).split())


# Values.


def _value(text: str) -> object:
    return _comparable(json.loads(text, parse_int=Decimal, parse_float=Decimal))


def _comparable(value: object) -> object:
    match value:
        case dict():
            return frozenset(
                (unicodedata.normalize("NFC", key), _comparable(each))
                for key, each in value.items()
            )
        case list():
            return tuple(map(_comparable, value))
        case str():
            return _normal(value)
        case bool():
            return bool, value  # bare, it would equal 1 or 0
    return value


# Free text.


def _compare_texts(a: str, b: str) -> Comparison:
    if a == b:
        return _SAME
    left, right = read_words(a[:MAX_COMPARED_CHARS]), read_words(b[:MAX_COMPARED_CHARS])
    if not (left and right):
        return Comparison(False, False, 1.0)
    divergence = _divergence(left, right)
    if max(len(a), len(b)) > MAX_COMPARED_CHARS:
        return Comparison(False, False, divergence)
    if _say_the_same(*sorted((left, right), key=len)):
        return Comparison(True, False, divergence)
    return Comparison(False, _contradict(left, right), divergence)


def _divergence(left: list[Word], right: list[Word]) -> float:
    """The share of words, and of pairs of neighbours, that only one side has."""
    ours, theirs = (Counter([*texts, *pairwise(texts)]) for texts in (_texts(left), _texts(right)))
    return 1 - 2 * (ours & theirs).total() / (ours.total() + theirs.total())


def _say_the_same(shorter: list[Word], longer: list[Word]) -> bool:
    """The longer is the shorter with a few plain words added.

    No word may be replaced or moved: without a model, a synonym looks just like an opposite.
    """
    matched, extras = 0, []
    for word in longer:
        if matched < len(shorter) and word.text == shorter[matched].text:
            matched += 1
        else:
            extras.append(word)
    if matched < len(shorter) or len(extras) > MAX_EXTRA_SHARE * len(longer):
        return False
    said = set(_texts(shorter))
    return all(word.sort is Sort.PLAIN and not is_opposite(word.text, said) for word in extras)


def _contradict(left: list[Word], right: list[Word]) -> bool:
    if {left[0].text, right[0].text} == {_YES, NOT}:
        return True
    ours, theirs = _only_in(left, right), _only_in(right, left)
    brief = max(len(left), len(right)) <= BRIEF_WORDS
    if brief or all(word.sort is Sort.NUMBER for word in ours + theirs):
        figures, others = _figures(left), _figures(right)
        if figures - others and others - figures:
            return True
    shared = set(_texts(left)) & set(_texts(right))
    if not (shared or _figures(left) & _figures(right)):
        # A bare yes or no can be right beside a whole sentence.
        return {_YES, NOT}.isdisjoint(_texts(left + right))
    if _texts(ours + theirs) == [NOT]:
        return NOT not in shared  # "No, it is not" only repeats itself
    return len(ours) == len(theirs) == 1 and _exclude_each_other(ours[0], theirs[0])


def _exclude_each_other(one: Word, other: Word) -> bool:
    return (
        one.sort is other.sort is Sort.NAME
        or is_opposite(one.text, {other.text})
        or is_opposite(other.text, {one.text})
    )


def _only_in(words: list[Word], others: list[Word]) -> list[Word]:
    surplus = Counter(_texts(words)) - Counter(_texts(others))
    by_text = {word.text: word for word in words}
    return [by_text[text] for text in surplus.elements()]


def _figures(words: list[Word]) -> set[Decimal]:
    return {Decimal(word.text) for word in words if word.sort is Sort.NUMBER}


def _texts(words: list[Word]) -> list[str]:
    return [word.text for word in words]
