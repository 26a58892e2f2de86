"""What counts as a word in a search, including in scripts that put no spaces between words."""

from itertools import pairwise

import regex

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}]"
_RUN = regex.compile(rf"{_UNSPACED}+")
_WORD = regex.compile(r"\w+")
_COMPOUND = regex.compile(r"\b\w++(?:[-./:@]\w++)+")


def spaced(text: str) -> str:
    """The text as it is indexed: each character of an unspaced script is a word."""
    return text if text.isascii() else _RUN.sub(lambda run: f" {' '.join(run[0])} ", text)


def terms_of(query: str) -> list[str]:
    """The words and phrases to look for, each once.

    A compound such as `10.0.0.7` counts both whole and in parts. An unspaced script is looked for
    by pairs of characters, since most of its words are about that long.
    """
    rest = _RUN.sub(" ", query)
    terms = _WORD.findall(rest) + _COMPOUND.findall(rest)
    for run in _RUN.findall(query):
        terms += [" ".join(pair) for pair in pairwise(run)] or [run]
    return list({term.lower(): term for term in terms}.values())
