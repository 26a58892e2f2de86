"""The straight lines in a scan, which OCR does not report: a table's borders, and strike-outs."""

import math
from typing import Any

import cv2
import numpy as np

from frlm_conductor.contexts.readers.pages.phrases import Rule, Rules

_MIN_RULE_EM, _MAX_THICKNESS_EM = 2.0, 0.4
# As shares of the height of a line's picture.
_STRIKE_BAND, _MIN_STRIKE, _MAX_STRIKE_THICKNESS = (0.44, 0.66), 0.7, 0.16
_MIN_CROSSED_SHARE = 0.3  # of a strike's length that has ink above it, and that has ink below
_MIN_EVENNESS, _MAX_BLUR = 0.5, 0.15  # as shares of its darkness


def rules(pixels: Any, tilt: float, em_pixels: float, scale: float) -> tuple[Rules, Rules]:
    """Those across and those down, on the page as it is with no `tilt` and at this `scale`."""
    cosine, sine = math.cos(tilt), math.sin(tilt)
    height, width = pixels.shape[:2]
    margin = math.ceil(abs(sine) * max(height, width))
    turn = np.array([[cosine, sine, margin], [-sine, cosine, margin]])
    ink = cv2.warpAffine(_ink(pixels), turn, (width + 2 * margin, height + 2 * margin))
    ink = (ink > 64).astype(np.uint8)
    across, down = (
        Rules(
            Rule(*((at - margin) * scale for at in (y + thickness / 2, x, x + length)))
            for x, y, length, thickness in _runs(each, _MIN_RULE_EM * em_pixels)
            if thickness < _MAX_THICKNESS_EM * em_pixels
        )
        for each in (ink, np.ascontiguousarray(ink.T))
    )
    return across, down


def is_struck(line: Any) -> bool:
    """Whether a thin stroke runs through some of the letters in the picture of one line."""
    ink, height = _ink(line), len(line)
    for x, y, length, thickness in _runs(ink, _MIN_STRIKE * height):
        is_level = _STRIKE_BAND[0] < (y + thickness / 2) / height < _STRIKE_BAND[1]
        if is_level and thickness <= _MAX_STRIKE_THICKNESS * height:
            near, crossed = height // 5, ink[:, x : x + length]
            sides = crossed[y - near : y - 1], crossed[y + thickness + 1 :][:near]
            is_crossed = all(side.any(axis=0).mean() > _MIN_CROSSED_SHARE for side in sides)
            if is_crossed and _is_drawn(line, ink, slice(x, x + length), y, thickness):
                return True
    return False


def _is_drawn(line: Any, ink: Any, columns: slice, top: int, thickness: int) -> bool:
    """Blur joins letters too. A drawn stroke is evenly dark, and has clean paper beside it."""
    grey = line.mean(axis=2)
    dark = abs(grey - np.median(grey[ink == 0]))[:, columns]
    stroke = dark[top : top + thickness].max(axis=0)
    beside = np.maximum(dark[top - 2], dark[min(len(dark) - 1, top + thickness + 1)])
    inner = slice(len(stroke) // 6, len(stroke) - len(stroke) // 6)
    is_even = stroke[inner].min() > _MIN_EVENNESS * stroke.max()
    return bool(is_even and (beside < _MAX_BLUR * stroke)[inner].any())


def _ink(pixels: Any) -> Any:
    """255 where there is ink, which is whichever of dark and light there is less of."""
    grey = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_BGR2GRAY)
    _, dark = cv2.threshold(grey, 0, 255, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)
    return dark if dark.mean() < 128 else 255 - dark


def _runs(ink: Any, least_pixels: float) -> list[list[int]]:
    """The left, top, length and thickness of each level stroke that is at least this long."""
    bar = np.ones((1, round(least_pixels) | 1), np.uint8)
    strokes = cv2.morphologyEx(ink, cv2.MORPH_OPEN, bar, borderValue=0)
    boxes: list[list[int]] = cv2.connectedComponentsWithStats(strokes)[2][1:, :4].tolist()
    return boxes
