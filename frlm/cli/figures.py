"""An answer that is all counts and shares, laid out for a terminal."""

from typing import Any

from frlm.cli.terminal import table
from frlm.printable import one_line

_MAX_DEPTH = 3


def as_figures(answer: object) -> str | None:
    """None for an answer of any other shape."""
    if not (isinstance(answer, dict) and _depth(answer)):
        return None
    blocks = [_block(name, value) for name, value in answer.items() if isinstance(value, dict)]
    singles = [
        f"{one_line(name, 80)}: {_figure(value)}"
        for name, value in answer.items()
        if not isinstance(value, dict)
    ]
    return "\n\n".join(filter(None, [*blocks, "\n".join(singles)]))


def _depth(value: object, room: int = _MAX_DEPTH) -> int | None:
    """How deep the dicts nest. None unless there are only numbers in them."""
    if not isinstance(value, dict):
        return 0 if value is None or type(value) in (int, float) else None
    depths = {_depth(each, room - 1) for each in value.values()} if room else {None}
    if not depths or None in depths or (len(depths) > 1 and room < _MAX_DEPTH):
        return None
    return 1 + max(depth or 0 for depth in depths)


def _block(name: str, figures: dict[str, Any]) -> str:
    rows = {key: row if isinstance(row, dict) else {"": row} for key, row in figures.items()}
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[key, *(_figure(row.get(column)) for column in columns)] for key, row in rows.items()]
    return table([one_line(title, 80) for title in (name, *columns)], lines)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,}"
