"""Whether a root's final value counts as an answer, or is a guess.

It counts if the root had seen real output from the text before it wrote the value, or if code that
read the text computed it. Either way, the root must first see what the same reply printed.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from frlm_protocol.sessions import CellDone

_NUMBER = re.compile(r"[0-9]+")
_WORD = re.compile(r"\w+")
_NAME = re.compile(r"(?<=\w )[A-Z]\w+")  # a capital that does not start a sentence


class Objection(NamedTuple):
    to_root: str
    to_user: str
    is_guess: bool = True


_UNREAD = Objection(
    "nothing that you have seen from the text supports it. Compute it from the text in code, "
    "or print the evidence and wait for the output.",
    "the root model gave it without reading the text",
)
_TOO_EARLY = Objection(
    "you wrote it before you saw the real output above; any other output is your own invention. "
    "Check it, then give it again in a block that prints nothing.",
    "the root model wrote it before it saw its code's output",
)
_UNSEEN = Objection(
    "you had not seen the output above. Variables are kept: if it is right, give FINAL again in "
    "a block that prints nothing.",
    "the root model never saw what its last code printed",
    is_guess=False,
)
_INSISTED = Objection(
    "it is your earlier guess, and no output has shown it. Compute it from the text in code.",
    "the root model kept to a figure that no output showed",
)


class Evidence:
    """What a root has been shown."""

    def __init__(self, earlier: str = "") -> None:
        """`earlier` is what a conversation has found out so far, which may be said again."""
        self._has_seen_text = False
        self._earlier_words = _words(earlier)
        self._last_output = ""
        self._numbers = set(_NUMBER.findall(earlier))
        self._guesses: set[frozenset[str]] = set()  # the numbers in each

    def shown(self, cells: Sequence[CellDone]) -> None:
        self._has_seen_text |= any(cell.shows_text for cell in cells)
        self._last_output = _output(cells)
        self._numbers.update(_NUMBER.findall(self._last_output))

    def objection(self, cells: Sequence[CellDone], code: str) -> Objection | None:
        """`cells` are those of one reply, and the last, which ran `code`, gave a final value."""
        last, output = cells[-1], _output(cells)
        if last.computes_final:
            return None if output in ("", self._last_output) else _UNSEEN
        numbers = frozenset(_NUMBER.findall(last.final or ""))
        is_spelt_out = {*_WORD.findall(last.final or "")} <= {*_WORD.findall(code)}
        if output or (len(cells) > 1 and is_spelt_out):
            self._guesses.add(numbers)
            return _TOO_EARLY
        if not (self._has_seen_text or self._restates(last.final or "", numbers)):
            self._guesses.add(numbers)
            return _UNREAD
        return _INSISTED if numbers in self._guesses and not numbers <= self._numbers else None

    def _restates(self, final: str, numbers: frozenset[str]) -> bool:
        """Whether it says again what the conversation has found, with no new figure or name."""
        known, text = self._earlier_words, final.replace("\\n", "\n")  # it is JSON
        names = _words(" ".join(_NAME.findall(text)))
        return bool(known & _words(text)) and numbers <= self._numbers and names <= known


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _output(cells: Sequence[CellDone]) -> str:
    return "".join(cell.output for cell in cells).strip()
