"""Rows at the ends of a table that may not be data. That is a guess, so none is ever dropped."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

HEAD_ROWS = 6

_NUMBER = re.compile(r"\W{0,2}\d[\d.,:/ -]*%?")
_TOTAL = re.compile(r"(?i)(grand |sub-?)?(totals?|sum)\W*")

R = TypeVar("R", bound=Mapping[str, str])


def doubts(head: Sequence[R], last: R) -> Iterator[tuple[R, str]]:
    """Each doubtful row with what it may be, given a table's first rows and its last."""
    first, *below = head
    numeric = [name for name in first if all(_is_number(row.get(name, "")) for row in below)]
    has_words_over_numbers = any(first[name].strip() for name in numeric)
    if below[1:] and has_words_over_numbers and not any(map(_is_number, first.values())):
        yield first, "a row of units, or more of the header"
    filled = [cell.strip() for cell in last.values() if cell.strip()]
    if filled and _TOTAL.fullmatch(filled[0]) and any(map(_is_number, filled)):
        yield last, "a row of totals"


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))
