"""The characters that show on a PDF page, each with its place along its direction of writing."""

import ctypes
import math
import re
from contextlib import closing
from itertools import groupby
from typing import Any, NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from frlm_conductor.contexts.readers.pages import symbols
from frlm_conductor.contexts.readers.pages.pdf_shapes import Box, Shapes

_LINE_END_HYPHENS = (0x02, 0xFFFE)  # PDFium's marks for one
_BULLETS = (0xF0B7, 0xF0A7, 0xF02D)  # Word's, which keep their codes in whichever font draws them
_STAND_INS = re.compile("OpenSymbol|StandardSym")  # drawn where a machine lacks Symbol
_BLACK, _WHITE = 64, 245  # of 255, in each colour
_MIN_CONTRAST = 12
_MAX_PIXELS = 4_000_000
_MAX_FILLS = 200  # that are looked at for covering text: the last drawn
_BLACKED_OUT = "█"


def _unwrapped(function: Any, result: Any, *more: Any) -> Any:
    """The same function on plain addresses, which is several times faster to call."""
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    return ctypes.CFUNCTYPE(result, ctypes.c_void_p, ctypes.c_int, *more)(address)


_code_at = _unwrapped(raw.FPDFText_GetUnicode, ctypes.c_uint)
_object_at = _unwrapped(raw.FPDFText_GetTextObject, ctypes.c_void_p)
_is_unmapped = _unwrapped(raw.FPDFText_HasUnicodeMapError, ctypes.c_int)
_box_at = _unwrapped(raw.FPDFText_GetLooseCharBox, ctypes.c_int, ctypes.c_void_p)


class Run(NamedTuple):
    """What the characters that are drawn by one command have in common."""

    degrees: int
    baseline: float
    size: float
    font: str  # if it is one of symbols
    order: int
    colour: tuple[int, ...]
    is_invisible: bool


class Glyph(NamedTuple):
    text: str
    left: float
    right: float
    run: Run
    follows_space: bool
    is_unmapped: bool = False  # its font does not say which character it is


def turned(x: float, y: float, degrees: int) -> tuple[float, float]:
    """A point of the page, as one sees it who reads in that direction. Then y grows downwards."""
    if not degrees:
        return x, -y
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return x * cosine + y * sine, x * sine - y * cosine


def read(page: pdfium.PdfPage, shapes: Shapes) -> list[Glyph]:
    """In the order of drawing, with those that are invisible but none that lie off the page."""
    glyphs: list[Glyph] = []
    edge = Box(*page.get_bbox())
    rect = (ctypes.c_float * 4)()  # left, top, right, bottom
    rect_address = ctypes.addressof(rect)
    with closing(page.get_textpage()) as text_page:
        handle = ctypes.addressof(text_page.raw.contents)
        current, follows_space, fonts = None, False, _Fonts()
        for index in range(text_page.count_chars()):
            code = _code_at(handle, index)
            is_unmapped = _is_unmapped(handle, index) == 1
            if code in (32, 160, 9) or (code in (10, 13) and not is_unmapped):
                follows_space |= code not in (10, 13)
                continue
            if not (address := _object_at(handle, index)):
                continue
            if address != current:
                current, run = address, _run(text_page.raw, index, address, shapes, fonts)
            _box_at(handle, index, rect_address)
            left, top, right, bottom = rect[:]
            if right < edge.left or left > edge.right or top < edge.bottom or bottom > edge.top:
                continue
            if run.degrees:
                ends = [turned(x, y, run.degrees)[0] for x in (left, right) for y in (top, bottom)]
                left, right = min(ends), max(ends)
            if code in _LINE_END_HYPHENS and not is_unmapped:
                text = "-"
            elif (
                run.font
                and symbols.is_symbolic(run.font)
                and (is_unmapped or 0xF020 <= code <= 0xF0FF or "ding" in run.font.lower())
            ):
                text, is_unmapped = symbols.typed_in(run.font, chr(code)), False
            elif run.font and code < 128 and chr(code).isalpha():  # these fonts have no Latin
                text, is_unmapped = symbols.typed_in("Symbol", chr(code)), False
            elif code in _BULLETS:
                text = "•"
            else:
                text = chr(code) if 32 < code < 0x110000 else symbols.UNKNOWN
            if "\udc00" <= text <= "\udfff" and glyphs:  # the second half of a character
                pair = (glyphs[-1].text + text).encode("utf-16", "surrogatepass")
                glyphs[-1] = glyphs[-1]._replace(text=pair.decode("utf-16", "replace"))
                continue
            glyphs.append(Glyph(text, left, right, run, follows_space, is_unmapped))
            follows_space = False
    return _without_hidden(page, _with_unknown_marked(glyphs), shapes)


class _Fonts(dict[int, str]):
    def name(self, item: Any) -> str:
        """The name of a text object's font if it is one of symbols, and else ""."""
        if not (font := raw.FPDFTextObj_GetFont(item)):
            return ""
        if (address := ctypes.addressof(font.contents)) not in self:
            buffer = ctypes.create_string_buffer(256)
            raw.FPDFFont_GetBaseFontName(font, buffer, len(buffer))
            name = buffer.value.decode("latin-1")
            self[address] = name if symbols.is_symbolic(name) or _STAND_INS.search(name) else ""
        return self[address]


def _run(text_page: Any, index: int, address: int, shapes: Shapes, fonts: _Fonts) -> Run:
    matrix, box, x, y = raw.FS_MATRIX(), raw.FS_RECTF(), ctypes.c_double(), ctypes.c_double()
    colour = [ctypes.c_uint(255 * (at == 3)) for at in range(4)]
    raw.FPDFText_GetMatrix(text_page, index, matrix)
    raw.FPDFText_GetCharOrigin(text_page, index, x, y)
    raw.FPDFText_GetLooseCharBox(text_page, index, box)
    raw.FPDFText_GetFillColor(text_page, index, *colour)
    item = ctypes.cast(address, raw.FPDF_PAGEOBJECT)
    mode = raw.FPDFTextObj_GetTextRenderMode(item)
    size = raw.FPDFText_GetFontSize(text_page, index)
    exact = math.degrees(math.atan2(matrix.b, matrix.a)) + 180 * (size < 0)
    square = round(exact / 90) * 90
    degrees = (square if abs(exact - square) < 6 else round(exact)) % 360
    size = abs(size) * math.hypot(matrix.c, matrix.d)
    height = box.right - box.left if degrees % 180 == 90 else box.top - box.bottom
    if not height / 5 < size < height * 8:  # a Type 3 font has units of its own
        size = height or size
    is_filled = mode == raw.FPDF_TEXTRENDERMODE_FILL
    return Run(
        degrees,
        turned(x.value, y.value, degrees)[1],
        max(size, 0.1),
        fonts.name(item),
        shapes.text_order.get(address, 0),
        tuple(each.value for each in colour[:3]) if is_filled else (),
        mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE or (is_filled and not colour[3].value),
    )


def _with_unknown_marked(glyphs: list[Glyph]) -> list[Glyph]:
    """Where a font names no characters, PDFium gives its codes. Some old fonts use ASCII's."""
    codes = "".join(each.text for each in glyphs if each.is_unmapped)
    if not codes or len(re.findall("[etaoinsr]", codes)) > 0.4 * max(len(codes), 20):
        return glyphs
    return [each._replace(text=symbols.UNKNOWN) if each.is_unmapped else each for each in glyphs]


def _without_hidden(page: pdfium.PdfPage, glyphs: list[Glyph], shapes: Shapes) -> list[Glyph]:
    """Leaves out text that has the colour of what is behind it, or has been painted over.

    Only text that might be so is looked for in a picture of the page.
    """
    shown: list[Glyph] = []
    picture = None
    fills = shapes.fills[-_MAX_FILLS:]
    for run, group in groupby(glyphs, key=lambda glyph: glyph.run):
        y = -run.baseline
        level = [fill for fill in fills if fill.box.bottom < y + 0.3 * run.size < fill.box.top]
        over = [fill.box for fill in level if fill.order > run.order]
        shade = sum(run.colour) / 3 if run.colour else math.inf
        may_blend = shade >= _WHITE or any(abs(f.shade - shade) < _MIN_CONTRAST for f in level)
        if run.degrees or run.is_invisible or not (over or (run.colour and may_blend)):
            shown += group
            continue
        for glyph in group:
            is_under = any(box.left < (glyph.left + glyph.right) / 2 < box.right for box in over)
            seen = None
            if is_under or may_blend:
                picture = picture or _Picture(page)
                box = Box(glyph.left, y - 0.15 * run.size, glyph.right, y + 0.7 * run.size)
                seen = picture.even_shade(box)
            if seen is None or not (is_under or abs(seen - shade) < _MIN_CONTRAST):
                shown.append(glyph)
            elif seen < _BLACK:
                shown.append(glyph._replace(text=_BLACKED_OUT))
    return shown


class _Picture:
    def __init__(self, page: pdfium.PdfPage) -> None:
        self._edge = Box(*page.get_bbox())
        self._scale = min(1.0, math.sqrt(_MAX_PIXELS / max(1, self._edge.area)))
        upright = -page.get_rotation() % 360
        bitmap = page.render(
            self._scale, upright, grayscale=True, draw_annots=False, may_draw_forms=False
        )
        self._pixels, self._stride = bytes(bitmap.buffer), bitmap.stride

    def even_shade(self, box: Box) -> int | None:
        """The grey that fills the box, or None if anything shows in it."""
        box, edge = box.within(self._edge), self._edge
        left, right = (round((x - edge.left) * self._scale) for x in (box.left, box.right))
        top, bottom = (round((edge.top - y) * self._scale) for y in (box.top, box.bottom))
        seen = b"".join(
            self._pixels[y * self._stride + left : y * self._stride + right]
            for y in range(top, bottom)
        )
        return seen[0] if seen and max(seen) - min(seen) < _MIN_CONTRAST else None
