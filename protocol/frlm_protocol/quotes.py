"""Finds a quote in a text, though its letter case, spacing or quotation marks may differ."""

import re
import unicodedata
from bisect import bisect_left
from functools import cached_property, lru_cache
from itertools import accumulate

# Each character that counts. A space counts only between digits, since "1 5" is not "15".
_COUNTED = re.compile(r"\S|(?<=\d)\s+(?=\d)")
_PLAIN_MARKS = str.maketrans(dict.fromkeys('"\u2018\u2019\u201c\u201d', "'"))


class QuotedText:
    """A text in which to look for any number of quotes."""

    def __init__(self, text: str) -> None:
        self._text = text

    def find(self, quote: str) -> tuple[int, int] | None:
        """The start and end of the quote in the text, or None if it is not there."""
        wanted = "".join(map(_folded, _COUNTED.findall(quote)))
        folded, offsets, starts = self._index
        at = folded.find(wanted) if wanted else -1
        while at >= 0:
            first, after = bisect_left(offsets, at), bisect_left(offsets, at + len(wanted))
            # One character may fold to several, and a match takes all of them or none.
            if (offsets[first], offsets[after]) == (at, at + len(wanted)):
                return starts[first], starts[after - 1] + 1
            at = folded.find(wanted, at + 1)
        return None

    @cached_property
    def _index(self) -> tuple[str, list[int], list[int]]:
        """The folded text, and where each counted character starts in that and in the text."""
        pieces = list(map(_folded, _COUNTED.findall(self._text)))
        starts = [each.start() for each in _COUNTED.finditer(self._text)]
        return "".join(pieces), list(accumulate(map(len, pieces), initial=0)), starts


@lru_cache(4096)
def _folded(character: str) -> str:
    if character.isspace():
        return " "
    return unicodedata.normalize("NFD", character.casefold()).translate(_PLAIN_MARKS)
