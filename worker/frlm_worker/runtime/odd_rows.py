"""Rows that may not be data, or may be misread. That is a guess, so none is ever dropped."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

HEAD_ROWS = 6

_NUMBER = re.compile(r"\W{0,2}\d[\d.,:/ -]*%?")
_TOTAL = re.compile(r"(?i)(grand |sub-?)?(totals?|sum)\W*")
_KEPT = "and is read as a record; remove it if it is not one"
_OVERLONG = (
    "has more cells than the header, so some may be in the wrong column; "
    "quote any cell that holds the delimiter, with no space before the quote"
)

R = TypeVar("R", bound=Mapping[str, str])


def doubts(head: Sequence[R], last: R, overlong: R | None) -> Iterator[tuple[R, str]]:
    """Each doubtful row with what to say of it, given a table's first rows and its last."""
    first, *below = head
    numeric = [name for name in first if all(_is_number(row.get(name, "")) for row in below)]
    has_words_over_numbers = any(first[name].strip() for name in numeric)
    if below[1:] and has_words_over_numbers and not any(map(_is_number, first.values())):
        yield first, f"may be a row of units, {_KEPT}"
    filled = [cell.strip() for cell in last.values() if cell.strip()]
    if filled and _TOTAL.fullmatch(filled[0]) and any(map(_is_number, filled)):
        yield last, f"may be a row of totals, {_KEPT}"
    if overlong is not None:
        yield overlong, _OVERLONG


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))
