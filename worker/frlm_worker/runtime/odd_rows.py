"""Rows of a table that are not records, or may not be: totals, units, headers and notes."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from frlm_protocol.contexts import Table

HEAD_ROWS = 6
MAX_NOTES = 10
_MIN_SWALLOWED_ROWS = 2
_MAX_NAME_WORDS = 2

_NUMBER = re.compile(r"\W{0,2}\d[\d.,:/ \xa0\u202f'-]*\W{0,2}")
_TOTAL = re.compile(r"(?i)\s*((grand|sub)[ -]?)?(totals?|sum)\W*")

Cells = Mapping[str, str]


def has_total_label(row: Cells) -> bool:
    """Whether its first filled cell is a word such as "Total", and the others are numbers."""
    return _total_label(row) is not None


def is_subtotal(row: Cells) -> bool:
    """Whether it says "Subtotal" or "Grand total", which unlike "Total" name nothing else."""
    label = _total_label(row)
    return bool(label and label[1] and any(map(_is_number, row.values())))


def is_total(row: Cells, above: Iterable[Cells]) -> bool:
    """Whether a row with such a label is laid out like none of the records, or adds them up."""
    own, is_like_a_record = _layout(row), False
    sums: dict[str, float] = defaultdict(float)
    for record in above:
        is_like_a_record = is_like_a_record or _layout(record) == own
        for name, cell in record.items():
            sums[name] += _amount(cell) or 0
    amounts = [(amount, sums[name]) for name, cell in row.items() if (amount := _amount(cell))]
    return not is_like_a_record or any(math.isclose(*pair, rel_tol=1e-4) for pair in amounts)


def may_be_units(head: Sequence[Cells]) -> bool:
    """Whether the first of a table's first rows has words where the others have numbers."""
    first, *below = head
    numeric = [name for name in first if all(_is_number(row.get(name, "")) for row in below)]
    has_words_over_numbers = any(first[name].strip() for name in numeric)
    return bool(below[1:]) and has_words_over_numbers and not any(map(_is_number, first.values()))


def is_header(cells: Sequence[str], columns: Sequence[str]) -> bool:
    """Whether it names the columns again, as where files were joined end to end."""
    if len(columns) < 2 or len(cells) < len(columns) or any(cells[len(columns) :]):
        return False
    return all(
        " ".join(cell.lstrip("\ufeff").split()).casefold() == name.casefold()
        for cell, name in zip(cells, columns, strict=False)
    )


def may_be_header(cells: Sequence[str], above: Sequence[str]) -> bool:
    """Whether it has several words and no number, and a word where the record above has one."""
    filled = [cell for cell in cells if cell.strip()]
    if len(filled) < 2 or any(map(_is_number, filled)) or _TOTAL.fullmatch(filled[0]):
        return False
    return any(cell.strip() and _is_number(over) for cell, over in zip(cells, above, strict=False))


def may_be_note(cells: Sequence[str], above: Sequence[str]) -> bool:
    """Whether it is one line of prose in the first column, where the record above has no prose."""
    is_alone = not "".join(cells[1:]).strip() and bool("".join(above[1:]).strip())
    return is_alone and len(cells[0].split()) - 1 > len(above[0].split()) <= _MAX_NAME_WORDS


def holds_rows(cells: Sequence[str], table: Table) -> bool:
    """Whether each inner line of a cell has as many delimiters as a row, and is not prose."""
    assert table.delimiter
    for cell in cells:
        inner = cell.splitlines()[1:-1]
        if len(inner) >= _MIN_SWALLOWED_ROWS and all(
            line.count(table.delimiter) == len(table.columns) - 1 > 0
            and not line.endswith(table.delimiter)
            and (table.is_padded or f"{table.delimiter} " not in line)
            for line in inner
        ):
            return True
    return False


def _total_label(row: Cells) -> re.Match[str] | None:
    filled = filter(str.strip, row.values())
    label = _TOTAL.fullmatch(next(filled, ""))
    return label if label and all(map(_is_number, filled)) else None


def _layout(row: Cells) -> list[tuple[bool, bool]]:
    return [(bool(cell.strip()), _is_number(cell)) for cell in row.values()]


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _amount(cell: str) -> float | None:
    """A last point or comma is the decimal mark, unless three digits follow it."""
    if not _is_number(cell):
        return None
    figure = re.sub(r"[^\d.,]", "", cell)
    whole, *fraction = re.split(r"[.,](?=(?:\d{1,2}|\d{4,})$)", figure)
    size = float(".".join([re.sub(r"\D", "", whole), *fraction]))
    return -size if re.match(r"\D*[-(\u2212]", cell) else size
