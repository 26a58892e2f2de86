"""Puts Arabic and Hebrew, which a PDF draws from left to right, in the order of reading."""

import re
import unicodedata
from collections.abc import Sequence

_LETTERS = "\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdcf\ufdf0-\ufdff\ufe70-\ufefc"
_RIGHT_TO_LEFT = re.compile(f"[{_LETTERS}]")
_OTHER_LETTER = re.compile(f"[^\\W\\d_{_LETTERS}]")
_SHAPED = re.compile("[\ufb1d-\ufdcf\ufdf0-\ufdff\ufe70-\ufefc]+")
# Over one letter for each glyph: R is right to left, L left to right, 1 a digit, `,` what may
# stand within a number, and % what may stand beside one.
_FORWARD_RUN = re.compile(r"L(?:[^R]*[L1])?|%?1+(?:,1+)*%?")
_BACKWARD_RUN = re.compile(r"R(?:[^L]*R)?")
_MIRRORED = str.maketrans("()[]{}«»", ")(][}{»«")


def has_right_to_left(text: str) -> bool:
    return bool(_RIGHT_TO_LEFT.search(text))


def is_right_to_left(text: str) -> bool:
    count = 0 if text.isascii() else len(_RIGHT_TO_LEFT.findall(text))
    return count > 0 and count >= len(_OTHER_LETTER.findall(text))


def reading_order(glyphs: Sequence[str]) -> list[int]:
    """The indexes of a line's glyphs, which are given from left to right."""
    kinds = "".join(map(_kind, glyphs))
    order = list(range(len(glyphs)))
    is_whole = is_right_to_left("".join(glyphs))
    for start, end in (
        [(0, len(kinds))] if is_whole else [m.span() for m in _BACKWARD_RUN.finditer(kinds)]
    ):
        for run in _FORWARD_RUN.finditer(kinds, start, end):
            order[run.start() : run.end()] = order[run.start() : run.end()][::-1]
        order[start:end] = order[start:end][::-1]
    return order


def plain(text: str) -> str:
    """Letters in place of their shaped forms, and brackets that open before they close."""
    text = _SHAPED.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    brackets = re.findall(r"[()\[\]{}]", text)
    return text.translate(_MIRRORED) if len(brackets) > 1 and brackets[0] in ")]}" else text


def _kind(glyph: str) -> str:
    kind = unicodedata.bidirectional(glyph[0])
    return {
        "R": "R",
        "AL": "R",
        "L": "L",
        "EN": "1",
        "AN": "1",
        "CS": ",",
        "ES": ",",
        "ET": "%",
    }.get(kind, " ")
