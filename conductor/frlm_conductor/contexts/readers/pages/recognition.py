"""The text in a picture, by RapidOCR with the models that come in its package."""

import io
import math
import re
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageOps

from frlm_conductor.contexts.readers.outcomes import Unreadable
from frlm_conductor.contexts.readers.pages import hyphens, notation
from frlm_conductor.contexts.readers.pages.layout import Layout
from frlm_conductor.contexts.readers.pages.phrases import Phrase

SURE = 0.9  # a line's score, from 0 to 1
MAX_UNSURE_SHARE = 0.15  # of the length of a page's lines
MAX_PIXELS = 150_000_000
_READ_PIXELS = 3_000_000  # a larger picture is made this small
_MIN_SIDE_PIXELS, _SMALL_SIDE_PIXELS, _BORDER_PIXELS = 16, 700, 16
_MIN_INK = 24  # of 255
_SAMPLE_LINES = 3
_TEXT_SHARE = 0.8  # of its box's height
_EM_POINTS = 11  # a page is laid out at the scale at which its usual text has this size
_STRUCK = " [part of this line is struck out]"
_HAS_BARS = re.compile("[\u3000-\u9fff]")  # scripts whose own strokes look like a strike or a box
# Greek and Vietnamese. The model lacks many of their letters, and drops them with full confidence.
_HALF_KNOWN = re.compile("[α-ω]{3}|[ơư]")
# Pillow opens others by running programs.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "HEIF")


def opened(data: bytes) -> Image.Image:
    import pi_heif

    pi_heif.register_heif_opener()
    Image.MAX_IMAGE_PIXELS = None
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable(f"a picture over the limit of {MAX_PIXELS:,} pixels; make it smaller")
    return image


class Reading(NamedTuple):
    text: str = ""  # none of it, if too much is unsure
    unsure_lines: int = 0
    has_tick_boxes: bool = False  # which it does not read


def read(picture: bytes) -> Reading:
    from frlm_conductor.contexts.readers.pages import ink

    image = opened(picture)
    if min(image.size) < _MIN_SIDE_PIXELS:
        return Reading()
    pixels, boxes, crops = _upright_lines(_pixels(image))
    lines = [
        (box, text + _STRUCK * (not _HAS_BARS.search(text) and ink.is_struck(crop)), score)
        for box, crop, (text, score) in zip(boxes, crops, _recognised(crops), strict=True)
    ]
    # What is about as wide as it is high, and unsure, is a speck, a logo or a part of a photograph.
    lines = [line for line in lines if line[2] >= SURE or _width(line[0]) > 2 * _height(line[0])]
    unsure = [_width(box) for box, _, score in lines if score < SURE]
    if not lines or sum(unsure) > MAX_UNSURE_SHARE * sum(_width(box) for box, _, _ in lines):
        return Reading("", len(unsure))
    long = [box for box, _, _ in lines if _width(box) > 4 * _height(box)]
    tilt = median(math.atan2(*(box[1] - box[0])[::-1]) for box in long) if long else 0.0
    em_pixels = _TEXT_SHARE * median(_height(box) for box, _, _ in lines)
    scale = _EM_POINTS / em_pixels
    phrases = [
        _phrase(box * scale, text if score >= SURE else "[illegible]", tilt)
        for box, text, score in lines
    ]
    text = Layout().text(phrases, *ink.rules(pixels, tilt, em_pixels, scale))
    text = notation.finished(hyphens.rejoined([text])[0]).strip()
    has_boxes = not _HAS_BARS.search(text) and ink.has_tick_boxes(pixels, tilt, em_pixels)
    return Reading(text, len(unsure), has_boxes)


@cache
def _engine() -> Any:
    import cv2
    import rapidocr

    cv2.setNumThreads(1)  # each core has a process of its own
    models = Path(rapidocr.__file__).with_name("models")
    return rapidocr.RapidOCR(
        params={
            # Given its models' paths, it never downloads one.
            "Det.model_path": str(models / "PP-OCRv6_det_small.onnx"),
            "Rec.model_path": str(models / "PP-OCRv6_rec_small.onnx"),
            "Det.limit_side_len": 32,
            "Rec.rec_batch_num": 1,  # a batch is padded to its longest line
            "Global.use_vertical_padding": False,
            "Global.log_level": "critical",
            "EngineConfig.onnxruntime.intra_op_num_threads": 1,
        }
    )


def _pixels(image: Image.Image) -> Any:
    """On white, the right way up if the camera said so, and at a size that the models read well."""
    across, down = image.info.get("dpi") or (1, 1)
    stretch = float(across) / float(down) if across and down else 1.0  # a fax's dots are not square
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        values = np.asarray(image)
        image = Image.fromarray((values * (255 / max(1, values.max()))).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    # Empty margins cost as much time as text, and hide a few small words from the model.
    paper = Image.new("RGB", image.size, image.getpixel((0, 0)))
    ink = ImageChops.difference(image, paper).convert("L").point(lambda step: step > _MIN_INK)
    left, top, right, bottom = ink.getbbox() or (0, 0, 1, 1)
    margins = (
        max(0, left - 8),
        max(0, top - 8),
        min(image.width, right + 8),
        min(image.height, bottom + 8),
    )
    image = image.crop(margins)
    width, height = image.width, image.height * (stretch if 0.4 < stretch < 2.5 else 1)
    scale = min(
        2 if max(width, height) < _SMALL_SIDE_PIXELS else 1,
        math.sqrt(_READ_PIXELS / (width * height)),
    )
    image = image.resize((math.ceil(width * scale), math.ceil(height * scale)))
    border = (_BORDER_PIXELS, _BORDER_PIXELS)
    return np.pad(np.asarray(image)[..., ::-1], (border, border, (0, 0)), "edge")


def _upright_lines(pixels: Any) -> tuple[Any, list[Any], list[Any]]:
    """The page, turned if it was not upright, and each line's corners and picture."""
    boxes, crops = _detected(pixels)
    if sum(map(_height, boxes)) > sum(map(_width, boxes)):
        boxes, crops = _detected(pixels := np.rot90(pixels))
    sample = [
        crop[:, : 12 * len(crop)]
        for crop in sorted(crops, key=lambda c: -c.shape[1])[:_SAMPLE_LINES]
    ]
    scores = [score for _, score in _recognised(sample)]
    if scores and min(scores) < 0.97:
        turned = _recognised([np.ascontiguousarray(np.rot90(crop, 2)) for crop in sample])
        if sum(score for _, score in turned) > sum(scores):
            boxes, crops = _detected(pixels := np.rot90(pixels, 2))
    return pixels, boxes, crops


def _detected(pixels: Any) -> tuple[list[Any], list[Any]]:
    # The library's own pipeline drops the lines that it cannot read, and so hides them.
    from rapidocr.main import RapidOCRError

    try:
        crops, found = _engine().detect_and_crop(np.ascontiguousarray(pixels), {})
    except RapidOCRError:  # it found none
        return [], []
    return list(found.boxes), crops


def _recognised(crops: list[Any]) -> list[tuple[str, float]]:
    """Each line's text and score. One with too few characters for its length has lost the rest."""
    if not crops:
        return []
    found = _engine().recognize_txt(crops)
    lines = []
    for crop, text, score in zip(crops, map(str.strip, found.txts), found.scores, strict=True):
        is_whole = len(text) > max(0, 0.6 * crop.shape[1] / len(crop) - 0.5)
        lines.append((text, score if is_whole and not _HALF_KNOWN.search(text) else 0.0))
    return lines


def _width(box: Any) -> float:
    return math.dist(box[0], box[1])


def _height(box: Any) -> float:
    return math.dist(box[0], box[3])


def _phrase(box: Any, text: str, tilt: float) -> Phrase:
    """A box is a little larger than its text."""
    x, y = map(float, box.mean(axis=0))
    x, y = x * math.cos(tilt) + y * math.sin(tilt), y * math.cos(tilt) - x * math.sin(tilt)
    size = _TEXT_SHARE * min(_height(box), 2 * _width(box))
    half = max(_width(box) / 2 - 0.2 * size, 0.1 * size)
    return Phrase(x - half, x + half, y + 0.3 * size, size, text)
