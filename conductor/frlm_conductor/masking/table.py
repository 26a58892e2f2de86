"""A run's values and their placeholders. It does no I/O, and one thread uses it at a time.

A value that was found once is known from then on, wherever it stands and however it is spaced.
Each word of a name is a value, so "Ann Lee" and "Ms Lee" share a placeholder. Each spelling has a
letter of its own, as in `NAME_1` and `NAME_1b`, so that a quote comes back exactly.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from frlm_conductor.masking.details import Detail, find_details
from frlm_conductor.masking.spelling import Plain
from frlm_protocol.masks import PLACEHOLDER
from frlm_protocol.names import NameWord

_UNSPACED = (
    "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, Japanese, Chinese, Korean
)
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+|\d+")
_NAME_WORD = re.compile(r"[^\W\d_]+")
# What could end a string in JSON or code is left between two placeholders.
_PART = re.compile(r"""(?:\\u[0-9a-fA-F]{4}|[^"'\\\x00-\x1f])+""")
_ESCAPE_OR_PART = re.compile(rf"(?P<escape>\\[^u])|{_PART.pattern}")
_NUMBERED = re.compile(r"([A-Z]+)_(\d+)")
_MAX_GAP_CHARS = 8  # between two words of a known value
_MIN_KNOWN_CHARS = 3
_MAX_KNOWN_WORDS = 64  # a longer value is found only by its form
_PLURALS = {
    "NAME": "words of names",
    "EMAIL": "e-mail addresses",
    "PHONE": "phone numbers",
    "CARD": "card numbers",
    "BANK": "bank accounts",
    "ID": "identity numbers",
    "IP": "IP addresses",
    "KEY": "keys",
    "TERM": "terms",
}


class Table:
    def __init__(self, terms: Iterable[str] = ()) -> None:
        self._placeholders: dict[str, str] = {}  # by value
        self._spellings: dict[str, list[str]] = {}  # placeholders, by what their values share
        self._last: Counter[str] = Counter()  # by kind
        self._used: set[tuple[str, str]] = set()  # kinds and numbers
        # What is known: kinds by their values' words, and by first word how many those may be.
        self._kinds: dict[str, str] = {}
        self._lengths: defaultdict[str, set[int]] = defaultdict(set)
        self._exact: set[str] = set()  # names that in lower case are everyday words
        for term in terms:
            self._know(plain := Plain(term).text, "TERM")
            self._know("".join(_WORD.findall(plain)), "TERM")

    def carry_over(self, values: Mapping[str, str], *, counted: bool) -> None:
        """Goes on from the placeholders that a journal holds."""
        for placeholder, value in values.items():
            match = _NUMBERED.match(placeholder)
            assert match
            kind, plain = match[1], Plain(value).text
            if value not in self._placeholders:
                self._placeholders[value] = placeholder
                self._spellings.setdefault(_identity(kind, plain), []).append(placeholder)
                self._last[kind] = max(self._last[kind], int(match[2]))
                self._learn(plain, kind, everyday=plain.istitle())
            if counted:
                self._used.add((kind, match[2]))

    def counts(self) -> dict[str, int]:
        """How many different values of each kind have been replaced."""
        counts = Counter(kind for kind, _ in self._used.copy())
        return {plural: counts[kind] for kind, plural in _PLURALS.items() if counts[kind]}

    def study(self, plain: Plain, names: Sequence[NameWord]) -> list[Detail]:
        """Finds a text's details, and knows them from now on."""
        details, text = find_details(plain.text), plain.text
        found = [each for each in details if each.kind != "NAME"]
        covered = bytearray(len(text))
        for start, end, kind in _apart(found):
            self._learn(text[start:end], kind)
            covered[start:end] = b"\1" * (end - start)
        fields = [NameWord(start, end, True) for start, end, kind in details if kind == "NAME"]
        for name in (*fields, *names):
            for word in _NAME_WORD.finditer(text, name.start, name.end):
                if not covered[word.start()]:
                    self._learn(word[0], "NAME", everyday=name.everyday)
                    found.append(Detail(*word.span(), "NAME"))
        return found

    def names_ever_masked(self, text: str) -> Iterator[Detail]:
        """Each word that has a placeholder, even one too short or common for `mask` to find."""
        for word in _NAME_WORD.finditer(text):
            if len(word[0]) > 1 and word[0] in self._placeholders:
                yield Detail(*word.span(), "NAME")

    def mask(self, plain: Plain, details: Sequence[Detail], values: dict[str, str]) -> str:
        """Replaces those details and all that is known, and adds what it replaced to `values`."""
        text = plain.original
        found = [
            Detail(*plain.span(start, end), kind)
            for start, end, kind in (*self._known_in(plain.text), *details)
        ]
        # What only looks like a placeholder gets one of its own, and so comes back as it was.
        lookalikes = [Detail(*match.span(), "TEXT") for match in PLACEHOLDER.finditer(text)]

        def hide(value: str, kind: str) -> str:
            values[placeholder := self._placeholder(value, kind)] = value
            return f"[{placeholder}]"

        def between(start: int, end: int) -> str:
            """`NAME_1Ann` looks like one only once `Ann` has gone."""
            return PLACEHOLDER.sub(lambda match: hide(match[0], "TEXT"), text[start:end])

        pieces: list[str] = []
        at = 0
        for start, end, kind in _apart([*lookalikes, *found]):
            for part in _ESCAPE_OR_PART.finditer(text, start, end):
                if not part["escape"] and any(map(str.isalnum, part[0])):
                    pieces += between(at, part.start()), hide(part[0], kind)
                    at = part.end()
        return "".join([*pieces, between(at, len(text))])

    def _placeholder(self, value: str, kind: str) -> str:
        if not (placeholder := self._placeholders.get(value)):
            others = self._spellings.setdefault(_identity(kind, Plain(value).text), [])
            if others:
                first = others[0].rstrip("abcdefghijklmnopqrstuvwxyz")
                placeholder = first + _letters(len(others))
                while placeholder in others:  # a crash lost an earlier one
                    placeholder += "a"
            else:
                self._last[kind] += 1
                placeholder = f"{kind}_{self._last[kind]}"
            others.append(placeholder)
            self._placeholders[value] = placeholder
        match = _NUMBERED.match(placeholder)
        assert match
        self._used.add((match[1], match[2]))
        return placeholder

    def _learn(self, value: str, kind: str, *, everyday: bool = False) -> None:
        if kind == "TEXT" or len(value) < _MIN_KNOWN_CHARS - (kind == "NAME" and value.istitle()):
            return
        if kind != "NAME" or not (everyday or len(value) < _MIN_KNOWN_CHARS):
            self._know(value, kind)
            if kind in ("PHONE", "CARD", "BANK", "ID"):
                self._know("".join(_WORD.findall(value)), kind)
        elif not value.islower():
            self._exact.add(value)

    def _know(self, value: str, kind: str) -> None:
        words = [word.casefold() for word in _WORD.findall(value)]
        if words and (kind == "TERM" or len(words) <= _MAX_KNOWN_WORDS):
            self._kinds.setdefault("".join(words), kind)
            self._lengths[words[0]].add(len(words))

    def _known_in(self, text: str) -> Iterator[Detail]:
        matches = list(_WORD.finditer(text))
        words = [match[0].casefold() for match in matches]
        for at, match in enumerate(matches):
            if match[0] in self._exact:
                yield Detail(*match.span(), "NAME")
            for length in self._lengths.get(words[at], ()):
                if kind := self._kinds.get("".join(words[at : at + length])):
                    some = matches[at : at + length]
                    gaps = (b.start() - a.end() for a, b in pairwise(some))
                    if kind == "TERM" or all(gap <= _MAX_GAP_CHARS for gap in gaps):
                        yield Detail(match.start(), some[-1].end(), kind)


def _apart(details: Iterable[Detail]) -> list[Detail]:
    """In order. Those that overlap become one, of the first one's kind unless one is a key."""
    merged: list[Detail] = []
    for each in sorted(details, key=lambda each: (each.start, -each.end)):
        if merged and each.start < merged[-1].end:
            start, end, kind = merged[-1]
            merged[-1] = Detail(start, max(end, each.end), "KEY" if each.kind == "KEY" else kind)
        else:
            merged.append(each)
    return merged


def _identity(kind: str, value: str) -> str:
    """What the spellings of one value share."""
    if kind in ("KEY", "TEXT"):
        return f"{kind} {value}"
    return value.casefold() if kind in ("EMAIL", "IP") else re.sub(r"[\W_]", "", value.casefold())


def _letters(number: int) -> str:
    """1 is "b", and 26 is "ba"."""
    return (_letters(number // 26) if number >= 26 else "") + chr(ord("a") + number % 26)
