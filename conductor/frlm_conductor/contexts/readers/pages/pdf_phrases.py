"""Joins a PDF page's characters into phrases, and marks what is raised, lowered or struck."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from frlm_conductor.contexts.readers.pages import bidi, notation
from frlm_conductor.contexts.readers.pages.pdf_glyphs import Glyph, turned
from frlm_conductor.contexts.readers.pages.pdf_shapes import Box
from frlm_conductor.contexts.readers.pages.phrases import GAP_EM, Phrase, Rule, Rules

_SPACE_EM = 0.17
# TeX draws an accent, and then its letter at the same place.
_ACCENTS = dict(
    zip(
        "´`¨ˆ˜¯˘˙˚˝ˇ¸/",
        "\u0301\u0300\u0308\u0302\u0303\u0304\u0306\u0307\u030a\u030b\u030c\u0327\u0338",
        strict=True,
    )
)
_UNSPACED = re.compile("[\u3000-\u9fff\uac00-\ud7af]")


def rules_of(lines: Sequence[Box], degrees: int) -> tuple[Rules, Rules]:
    """Those that run across, and those that run down, for one who reads in that direction."""
    across, down = [], []
    for box in lines:
        xs, ys = zip(turned(*box[:2], degrees), turned(*box[2:], degrees), strict=True)
        if abs(xs[0] - xs[1]) >= abs(ys[0] - ys[1]):
            across.append(Rule(sum(ys) / 2, min(xs), max(xs)))
        else:
            down.append(Rule(sum(xs) / 2, min(ys), max(ys)))
    return Rules(across), Rules(down)


def phrases_of(glyphs: list[Glyph], across: Rules, down: Rules) -> list[Phrase]:
    """The glyphs have one direction, and are in the order of drawing."""
    text = "".join(glyph.text for glyph in glyphs)
    if _UNSPACED.search(text):
        glyphs = _as_lines_if_vertical(glyphs)
    is_sorted = bidi.has_right_to_left(text)
    groups = _grouped(_from_left_to_right(glyphs) if is_sorted else glyphs, down)
    found = (_phrase(group, -1 if is_sorted else at, across) for at, group in enumerate(groups))
    return [phrase for phrase in found if phrase.text]


def _grouped(glyphs: list[Glyph], down: Rules) -> Iterator[list[Glyph]]:
    group, reached = glyphs[:1], glyphs[0].right
    for last, glyph in pairwise(glyphs):
        run, gap = glyph.run, glyph.left - reached
        size = run.size
        is_same = True
        if run is not last.run:
            size = max(size, last.run.size)
            is_same = abs(run.baseline - last.run.baseline) < 0.7 * size
            is_same = is_same and size < 2.2 * min(run.size, last.run.size)
        if gap > 0.15 * size:
            is_same = is_same and gap < GAP_EM * size
            is_same = is_same and not (down and down.part(reached, glyph.left, run.baseline))
        if is_same and glyph.left > last.left - 1.5 * size:
            group.append(glyph)
            reached = max(reached, glyph.right)
        else:
            yield group
            group, reached = [glyph], glyph.right
    yield group


def _from_left_to_right(glyphs: list[Glyph]) -> list[Glyph]:
    """PDFium turns some right-to-left words round and not others, so only places can be trusted."""
    whole: list[Glyph] = []
    for glyph in glyphs:  # the letters of one ligature share its place
        if whole and whole[-1][1:4] == glyph[1:4] and not glyph.follows_space:
            whole[-1] = whole[-1]._replace(text=_ligature(whole[-1].text, glyph.text))
        else:
            whole.append(glyph._replace(follows_space=False))
    lines: list[list[Glyph]] = []
    level = whole[0].run  # the line's largest, from which raised and lowered text is measured
    for glyph in sorted(whole, key=lambda each: each.run.baseline):
        run = glyph.run
        if is_new := not lines or run.baseline - level.baseline > 0.6 * max(run.size, level.size):
            lines.append([])
        level = run if is_new or run.size > level.size else level
        lines[-1].append(glyph)
    return [glyph for line in lines for glyph in sorted(line, key=lambda g: g.left + g.right)]


def _ligature(first: str, second: str) -> str:
    """Lam comes before alef in theirs, whichever way PDFium gives them."""
    return second + first if first in "اأإآ" and second == "ل" else first + second


def _as_lines_if_vertical(glyphs: list[Glyph]) -> list[Glyph]:
    """Chinese and Japanese may be set in columns, which are read downwards, and from the right."""
    below = sum(abs(a.left - b.left) < 0.2 * a.run.size for a, b in pairwise(glyphs))
    if below * 2 <= len(glyphs):
        return glyphs
    result = []
    for run, group in groupby(glyphs, key=lambda glyph: glyph.run):
        for at, glyph in enumerate(group):
            start = run.baseline + at * run.size
            column = run._replace(baseline=-(glyph.left + glyph.right) / 2)
            result.append(Glyph(glyph.text, start, start + run.size, column, False))
    return result


def _phrase(glyphs: list[Glyph], order: int, across: Rules) -> Phrase:
    left, right = min(glyph.left for glyph in glyphs), max(glyph.right for glyph in glyphs)
    counts = Counter((glyph.run.size, glyph.run.baseline) for glyph in glyphs)
    largest = max(counts)[0]
    size, baseline = max(counts, key=lambda key: (key[0] > 0.9 * largest, counts[key]))
    strikes = _strikes(across, left, right, baseline, size) if across else []
    units: list[tuple[str, int, bool]] = []  # text, its shift, and whether it is struck
    last = glyphs[0]
    for glyph in glyphs:
        run, text, shift = glyph.run, glyph.text, 0
        if run.baseline != baseline and not run.is_invisible:
            rise, is_small = (baseline - run.baseline) / size, run.size < 0.9 * size
            shift = (rise > (0.15 if is_small else 0.27)) - (rise < (-0.08 if is_small else -0.27))
        middle = (glyph.left + glyph.right) / 2
        is_struck = bool(strikes) and any(
            rule.start < middle < rule.end and 0.1 < (run.baseline - rule.at) / run.size < 0.55
            for rule in strikes
        )
        if units and last.text in _ACCENTS and glyph.left < (last.left + last.right) / 2:
            units.pop()
            text = unicodedata.normalize("NFC", text.replace("ı", "i") + _ACCENTS[last.text])
        elif units and (
            glyph.follows_space
            or ((order < 0 or run is not last.run) and glyph.left - last.right > _SPACE_EM * size)
        ):
            units.append((" ", shift * (units[-1][1] == shift), is_struck and units[-1][2]))
        units.append((text, shift, is_struck))
        last = glyph
    is_turned = order < 0 and bidi.has_right_to_left("".join(unit[0] for unit in units))
    if is_turned:
        units = [units[at] for at in bidi.reading_order([unit[0] for unit in units])]
    text = "".join(
        _marked("".join(unit[0] for unit in same), *marks)
        for marks, same in groupby(units, key=lambda unit: unit[1:])
    )
    text = " ".join(notation.finished(re.sub("\xad$", "-", text)).split())
    return Phrase(left, right, baseline, size, bidi.plain(text) if is_turned else text, order)


def _strikes(across: Rules, left: float, right: float, baseline: float, size: float) -> list[Rule]:
    """A line through the letters, unless most of it lies beside them, as a chart's grid does."""
    return [
        rule
        for rule in across.between(baseline - 0.5 * size, baseline - 0.15 * size)
        if min(rule.end, right) - max(rule.start, left) > 0.6 * (rule.end - rule.start)
    ]


def _marked(text: str, shift: int, is_struck: bool) -> str:
    if is_struck:
        return f" [struck out: {text}] "
    return notation.shifted(text, shift)
