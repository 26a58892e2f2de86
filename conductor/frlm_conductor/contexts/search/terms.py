"""What counts as a word in a search, including in scripts that put no spaces between words."""

from itertools import pairwise

import regex

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}]"
_RUN = regex.compile(rf"{_UNSPACED}+")
_SPLIT = regex.compile(r"(?m)\b\p{L}++-\p{Ll}++(?=\W?$)|\b(?:\p{L}++[₀-₉]++)++\p{L}*+")
_WHOLE = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789", "-")
_WORD = regex.compile(r"\w+")
_COMPOUND = regex.compile(r"\b\w++(?:[-./:@]\w++)+")
# What makes a sentence a question. Text seldom asks, so BM25 would take these for rare and telling.
_ASKING = regex.compile(
    r"(?i)an?|the|is|are|was|were|do|does|did|i|my|many|much|how|what|when|where|which|who|why"
)


def spaced(text: str) -> str:
    """The text as it is indexed: each character of an unspaced script is a word.

    A word that a line's end may have split, and one with a lowered figure, is there whole as well.
    """
    if "-" in text or not text.isascii():
        text = " ".join([text, *(word.translate(_WHOLE) for word in _SPLIT.findall(text))])
    return text if text.isascii() else _RUN.sub(lambda run: f" {' '.join(run[0])} ", text)


def terms_of(query: str) -> list[str]:
    """The words and phrases to look for, each once.

    A compound such as `10.0.0.7` counts both whole and in parts. An unspaced script is looked for
    by pairs of characters, since most of its words are about that long. An English question loses
    the words that only make it one.
    """
    rest = _RUN.sub(" ", query)
    terms = _WORD.findall(rest) + _COMPOUND.findall(rest)
    for run in _RUN.findall(query):
        terms += [" ".join(pair) for pair in pairwise(run)] or [run]
    if query.rstrip().endswith("?"):
        terms = [term for term in terms if _tells(term)] or terms
    return list({term.lower(): term for term in terms}.values())


def _tells(term: str) -> bool:
    """An acronym such as WHO always does."""
    return (len(term) > 1 and term.isupper()) or not _ASKING.fullmatch(term)
