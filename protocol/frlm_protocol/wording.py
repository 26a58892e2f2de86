"""Reads free text as the words that carry its meaning, each in one spelling.

The word lists are English. In another language every word counts as content.
"""

import re
from collections.abc import Container, Iterator
from decimal import Decimal
from enum import Enum, auto
from typing import NamedTuple

NOT = "not"  # stands for each plain negation


class Sort(Enum):
    PLAIN = auto()
    NAME = auto()
    NUMBER = auto()
    PIVOT = auto()  # a negation, hedge, bound or symbol, which can turn a whole claim


class Word(NamedTuple):
    text: str
    sort: Sort


def _listed(words: str) -> list[str]:
    return words.split()


_FILLERS = frozenset(_listed("a an the is are do does it that answer indeed"))
_NEGATIONS = frozenset(_listed("no not non"))
_PIVOTS = frozenset(
    _listed(
        """never none nothing nobody nowhere neither nor without except unless hardly barely
        scarcely rarely seldom almost nearly only yes true false falsely wrong wrongly incorrect
        incorrectly untrue unlikely unable impossible fail fails failed lack lacks lacked deny
        denies denied refuse refuses refused anti if or but may might could would should maybe
        perhaps possibly probably allegedly supposedly all some few more less fewer most least over
        under above below before after minus negative half quarter twice double triple dozen dozens
        hundreds thousands millions billions percent once first second third fourth fifth sixth
        seventh eighth ninth tenth"""
    )
)
_OPPOSING = _listed("un in im il ir dis non")
_IRREGULAR = {"ca": "can", "wo": "will", "sha": "shall"}
_UNITS = _listed(
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
)
_TENS = _listed("twenty thirty forty fifty sixty seventy eighty ninety")
_SMALL = {word: n for n, word in enumerate(_UNITS)} | {w: 10 * n for n, w in enumerate(_TENS, 2)}
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

_ANY_TEN, _ANY_DIGIT, _ANY_UNIT = "|".join(_TENS), "|".join(_UNITS[1:10]), "|".join(_UNITS)
_BELOW_100 = rf"(?:(?:{_ANY_TEN})(?:[ -](?:{_ANY_DIGIT})\b)?|{_ANY_UNIT})\b"
_BELOW_1000 = rf"(?:(?:{_BELOW_100} )?hundred\b(?: (?:and )?{_BELOW_100})?|{_BELOW_100})"
_SCALE = rf"(?:{'|'.join(_SCALES)})\b"
_FORMS = {
    "spelt": rf"\b(?ai:(?:minus )?{_BELOW_1000}(?: {_SCALE}(?: {_BELOW_1000})?){{0,4}})(?!\w)",
    "scaled": rf"(?:(?<![\w)])-)?\d{{1,3}}(?:\.\d{{1,3}})? (?ai:{_SCALE})",
    "digits": r"(?:(?<![\w)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![\w.])(?=\.\d))(?:\.\d+)?",
    "word": r"[^\W\d_]+(?:'[tT]\b)?",
    # Punctuation and Markdown's emphasis say nothing, except where they may be operators.
    "symbol": r"""[^\w\s.,;:!'"`*\-\u201c\u201d\u2018]|!(?=[\w=(])|-(?=[^\w\s-])"""
    r"|(?<=[\w)] )[*-](?= )|(?<=[\w)])\*+(?=[\w(])",
}
_TOKEN = "|".join(f"(?P<{name}>{form})" for name, form in _FORMS.items())
_CONTRACTION = r"(\w+)n't|(can)not"


def read_words(text: str) -> list[Word]:
    """The text's whitespace must already be single spaces."""
    text = text.replace("\u2019", "'").replace("\u2212", "-")
    words: list[Word] = []
    for token in re.finditer(_TOKEN, text):
        match token.lastgroup:
            case "spelt":
                words.append(Word(str(_spelt_number(token[0].lower())), Sort.NUMBER))
            case "scaled":
                figure, scale = token[0].lower().split()
                words.append(Word(str(int(Decimal(figure) * _SCALES[scale])), Sort.NUMBER))
            case "digits":
                # Other trailing zeros stay: version 3.10 is not version 3.1.
                plain = re.sub(r"(?<=\d)\.0+$", "", token[0].replace(",", ""))
                words.append(Word(plain, Sort.NUMBER))
            case "symbol":
                words.append(Word(token[0], Sort.PIVOT))
            case _:
                words += _read_word(token[0], opens=token.start() == 0 and len(text) > 2)
    return words


def is_opposite(word: str, others: Container[str]) -> bool:
    """Whether it is one of the others behind un-, in- or their like."""
    return any(word.startswith(each) and word[len(each) :] in others for each in _OPPOSING)


def _read_word(spelling: str, opens: bool) -> Iterator[Word]:
    folded = spelling.casefold()
    if negated := re.fullmatch(_CONTRACTION, folded):
        stem = negated[1] or negated[2]
        if stem not in _FILLERS:
            yield Word(_IRREGULAR.get(stem, stem), Sort.PLAIN)
        yield Word(NOT, Sort.PIVOT)
    elif folded in _NEGATIONS:
        yield Word(NOT, Sort.PIVOT)
    elif folded in _PIVOTS or folded in _SCALES:
        yield Word(folded, Sort.PIVOT)
    elif folded not in _FILLERS or (spelling.isupper() and not opens):  # as in "plan A"
        # Case tells units and initials apart: mW and MW, US and us.
        text = spelling if len(spelling) == 2 and spelling[1].isupper() else folded
        yield Word(text, Sort.PLAIN if spelling.islower() else Sort.NAME)


def _spelt_number(phrase: str) -> int:
    total = group = 0
    for word in phrase.replace("-", " ").split():
        if word == "hundred":
            group = (group or 1) * 100
        elif word in _SCALES:
            total = total + group * _SCALES[word] if group else total * _SCALES[word]
            group = 0
        else:
            group += _SMALL.get(word, 0)
    return -(total + group) if phrase.startswith("minus") else total + group
