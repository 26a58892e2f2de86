"""Joins the halves of a word that a line's end has split."""

import re
from collections.abc import Sequence

# "and" and "or" follow a hyphen that is left hanging, as in "pre- and post-war".
_SPLIT = re.compile(r"\b(\w+)-\n(?!(?:and|or|und|oder)\s)(\w+)(\S*)[ \n]?")
_WORD = re.compile(r"\w+(?:-\w+)*")


def rejoined(pages: Sequence[str]) -> list[str]:
    """The hyphen stays, as in "third-party", unless the document also spells the word only whole.

    A search finds a hyphenated word either way.
    """
    words = set(_WORD.findall(" ".join(pages).lower()))

    def whole(found: re.Match[str]) -> str:
        start, end, rest = found.groups()
        is_one = (start + end).isalpha() and (start + end).lower() in words
        is_one = is_one and f"{start}-{end}".lower() not in words
        return f"{start}{'' if is_one else '-'}{end}{rest}\n"

    return [_SPLIT.sub(whole, page) if "-\n" in page else page for page in pages]
