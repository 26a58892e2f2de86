"""A slide as a page of text, whichever program made it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from frlm_conductor.contexts.readers.pages import notation

_SMALL_SHARE, _SCAN_SHARE = 0.05, 0.7  # of the slide
_MAX_CUTS = 20


class Shape(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    text: str
    is_title: bool = False


def page(text: str, notes: str, *, is_hidden: bool) -> str:
    notes = f"[notes]\n{notes.strip()}\n" if notes.strip() else ""
    return "[hidden slide]\n" * is_hidden + text + notes + "\n"


def picture(description: str, key: str, share: float) -> str:
    is_small, is_scan = share < _SMALL_SHARE, share > _SCAN_SHARE
    mark = notation.picture(description, is_small=is_small, key=key, is_scan=is_scan)
    return mark + "\n" * bool(description or not is_small)


def in_order(shapes: Sequence[Shape]) -> str:
    """The title, then each column from the top, so that a heading stays with what is below it."""
    rest = [shape for shape in shapes if shape.text.strip() and not shape.is_title]
    return "".join(each.text for each in (*(s for s in shapes if s.is_title), *_cut(rest, 0)))


def _cut(shapes: list[Shape], depth: int) -> Iterator[Shape]:
    if len(shapes) > 1 and depth < _MAX_CUTS:
        if len(columns := _apart(shapes, 0)) > 1:
            for column in columns:
                yield from _cut(column, depth + 1)
            return
        if len(bands := _apart(shapes, 1)) > 1:
            parts = [bands[0]]
            for band in bands[1:]:  # bands that share their columns are read together
                if len(_apart(parts[-1][-_MAX_CUTS:] + band, 0)) == len(_apart(band, 0)) > 1:
                    parts[-1] += band
                else:
                    parts.append(band)
            for part in parts:
                yield from _cut(part, depth + 1)
            return
    yield from sorted(shapes, key=lambda shape: (shape.top, shape.left))


def _apart(shapes: list[Shape], axis: int) -> list[list[Shape]]:
    """Groups that do not overlap from left to right (0) or from top to bottom (1)."""
    spans = [((s.top, s.bottom) if axis else (s.left, s.right), s) for s in shapes]
    groups: list[list[Shape]] = []
    reached = float("-inf")
    for (start, end), shape in sorted(spans):
        margin = (end - start) * 0.05  # boxes are often drawn a little too large
        if start + margin >= reached:
            groups.append([])
        groups[-1].append(shape)
        reached = max(reached, end - margin)
    return groups
