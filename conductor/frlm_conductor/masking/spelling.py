"""A text as a reader would see it, with its escapes and odd characters made plain.

Printed strings, JSON and URLs spell a line break or a letter in several characters, behind which no
recogniser would see a detail.
"""

import re
import unicodedata
from bisect import bisect_right

_ODD = re.compile(
    r"\\u[0-9a-fA-F]{4}|\\x[0-9a-f]{2}|\\[nrt](?![a-z]+\\)|\\\"|%(?:40|20|2[Bb])|&#0?64;|&nbsp;"
    r"|[\0\xa0\xad\u2000-\u2015\u202a-\u202f\u2060\u2212\ufeff\uff01-\uff5e]"
    r"|[^\W\d_][\u0300-\u036f]+|(?![0-9])\d"
)
_PLAIN = {
    "\\n": "\n",
    "\\r": " ",
    "\\t": "\t",
    "%40": "@",
    "%20": " ",
    "%2B": "+",
    "%2b": "+",
    "&#64;": "@",
    "&#064;": "@",
    "&nbsp;": " ",
    "\0": "\n",
    '\\"': '"',
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
}


class Plain:
    def __init__(self, original: str) -> None:
        self.original = original
        self._ends, self._shifts = [0], [0]  # from each place on, how much longer the original is
        self.text = _ODD.sub(self._replace, original)

    def span(self, start: int, end: int) -> tuple[int, int]:
        """Where a stretch of `text` is in the original."""
        before, after = (self._shifts[bisect_right(self._ends, at) - 1] for at in (start, end))
        return start + before, end + after

    def _replace(self, match: re.Match[str]) -> str:
        plain = _plain(match[0])
        if lost := len(match[0]) - len(plain):
            self._shifts.append(self._shifts[-1] + lost)
            self._ends.append(match.end() - self._shifts[-1])
        return plain


def _plain(odd: str) -> str:
    """One character, or none."""
    if odd.startswith(("\\u", "\\x")):
        odd = chr(int(odd[2:], 16))
    if odd in _PLAIN:
        return _PLAIN[odd]
    if odd.isdecimal():
        return str(int(odd))
    if (category := unicodedata.category(odd[0])) in ("Cf", "Cs"):  # unseen, or half a character
        return "" if category == "Cf" else " "
    return unicodedata.normalize("NFKC", odd)[:1]
