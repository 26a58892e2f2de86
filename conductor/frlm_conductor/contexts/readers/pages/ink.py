"""The straight lines in a scan, which OCR does not report: borders, strike-outs and boxes."""

import math
from typing import Any

import cv2
import numpy as np

from frlm_conductor.contexts.readers.pages.phrases import Rule, Rules

_MIN_RULE_EM, _MAX_THICKNESS_EM = 2.0, 0.4
_BOX_SIDE_EM, _MAX_BOX_ASPECT = (0.5, 2.0), 1.25
_MIN_SQUARENESS, _MIN_HOLLOWNESS = 0.93, 0.5  # as shares of the rectangle around a box
_MAX_TOUCHING = 0.1  # of each side of a box, with ink beside it, as a thick letter's loop has
# As shares of the height of a line's picture.
_STRIKE_BAND, _MIN_STRIKE, _MAX_STRIKE_THICKNESS = (0.44, 0.66), 0.7, 0.16
_MIN_CROSSED_SHARE = 0.3  # of a strike's length that has ink above it, and that has ink below
_MIN_EVENNESS, _MAX_BLUR = 0.5, 0.15  # as shares of its darkness


def rules(pixels: Any, tilt: float, em_pixels: float, scale: float) -> tuple[Rules, Rules]:
    """Those across and those down, on the page as it is with no `tilt` and at this `scale`."""
    ink, margin = _levelled(pixels, tilt)
    across, down = (
        Rules(
            Rule(*((at - margin) * scale for at in (y + thickness / 2, x, x + length)))
            for x, y, length, thickness in _runs(each, _MIN_RULE_EM * em_pixels)
            if thickness < _MAX_THICKNESS_EM * em_pixels
        )
        for each in (ink, np.ascontiguousarray(ink.T))
    )
    return across, down


def has_tick_boxes(pixels: Any, tilt: float, em_pixels: float) -> bool:
    """Whether the page has a lone, hollow square of about a letter's size."""
    ink, (least, most) = _levelled(pixels, tilt)[0], (em * em_pixels for em in _BOX_SIDE_EM)
    sides = _strokes(ink, least) | _strokes(np.ascontiguousarray(ink.T), least).T  # and no tick
    outlines, links = cv2.findContours(sides, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for number, hole in enumerate(outlines):
        if (outer := links[0][number][3]) >= 0:
            x, y, *sizes = cv2.boundingRect(outlines[outer])
            around = ink[max(0, y - 2) : y + sizes[1] + 2, max(0, x - 2) : x + sizes[0] + 2]
            if (
                least < min(sizes) <= max(sizes) <= min(most, _MAX_BOX_ASPECT * min(sizes))
                and cv2.contourArea(hole) >= _MIN_HOLLOWNESS * math.prod(sizes)
                and max(e.mean() for e in (*around[[0, -1]], *around.T[[0, -1]])) < _MAX_TOUCHING
                and _has_corners(outlines[outer])
            ):
                return True
    return False


def _has_corners(outline: Any) -> bool:
    """A letter's rounded ones fill less of the rectangle around it."""
    return bool(
        cv2.contourArea(outline) >= _MIN_SQUARENESS * math.prod(cv2.minAreaRect(outline)[1])
    )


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


def _levelled(pixels: Any, tilt: float) -> tuple[Any, int]:
    """1 where there is ink, once the `tilt` is gone, and the margin that this has added."""
    cosine, sine = math.cos(tilt), math.sin(tilt)
    height, width = pixels.shape[:2]
    margin = math.ceil(abs(sine) * max(height, width))
    turn = np.array([[cosine, sine, margin], [-sine, cosine, margin]])
    ink = cv2.warpAffine(_ink(pixels), turn, (width + 2 * margin, height + 2 * margin))
    return (ink > 64).astype(np.uint8), margin


def _strokes(ink: Any, least_pixels: float) -> Any:
    """Only the ink of level strokes that are at least this long."""
    bar = np.ones((1, round(least_pixels) | 1), np.uint8)
    return cv2.morphologyEx(ink, cv2.MORPH_OPEN, bar, borderValue=0)


def _runs(ink: Any, least_pixels: float) -> list[list[int]]:
    """The left, top, length and thickness of each level stroke that is at least this long."""
    strokes = _strokes(ink, least_pixels)
    boxes: list[list[int]] = cv2.connectedComponentsWithStats(strokes)[2][1:, :4].tolist()
    return boxes
