"""What a PDF page draws besides text: ruled lines, filled boxes and pictures."""

import ctypes
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

_THIN_POINTS = 2.5
_MAX_SEGMENTS = 2000  # a path with more is no table's grid
_MAX_DEPTH = 15
_MIN_OUTLINE_SEGMENTS = 8


class Box(NamedTuple):
    """In the page's own space, where y grows upwards."""

    left: float
    bottom: float
    right: float
    top: float

    @property
    def area(self) -> float:
        return max(0.0, self.right - self.left) * max(0.0, self.top - self.bottom)

    def within(self, other: "Box") -> "Box":
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))


class Fill(NamedTuple):
    box: Box
    order: int  # its place in the order of drawing
    shade: float  # from 0 for black to 255


class Shapes:
    def __init__(self, page: pdfium.PdfPage) -> None:
        self.lines: list[Box] = []
        self.pictures: list[Box] = []
        self.fills: list[Fill] = []
        self.text_order: dict[int, int] = {}  # by a text object's address, its place in the order
        self.outline_segments = 0  # in filled curves, as letters are when they are drawn as shapes
        self._count = 0
        self._walk(page.raw, raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject, None, 0)

    def _walk(self, parent: Any, count: Any, get: Any, matrix: Any, depth: int) -> None:
        for index in range(count(parent)):
            item = get(parent, index)
            kind = raw.FPDFPageObj_GetType(item)
            self._count += 1
            if kind == raw.FPDF_PAGEOBJ_TEXT:
                self.text_order[ctypes.addressof(item.contents)] = self._count
            elif kind == raw.FPDF_PAGEOBJ_PATH:
                self._path(item, matrix)
            elif kind == raw.FPDF_PAGEOBJ_IMAGE:
                self.pictures.append(_bounds(item, matrix))
            elif kind == raw.FPDF_PAGEOBJ_FORM and depth < _MAX_DEPTH:
                inner = raw.FPDFFormObj_CountObjects, raw.FPDFFormObj_GetObject
                self._walk(item, *inner, _matrix(item, matrix), depth + 1)

    def _path(self, item: Any, matrix: Any) -> None:
        fill, stroke = ctypes.c_int(), ctypes.c_int()
        raw.FPDFPath_GetDrawMode(item, fill, stroke)
        count = raw.FPDFPath_CountSegments(item)
        if stroke.value and count <= _MAX_SEGMENTS:
            self.lines += _straight_segments(item, _matrix(item, matrix), count)
        if fill.value and count >= _MIN_OUTLINE_SEGMENTS:
            self.outline_segments += count
        elif fill.value:
            box = _bounds(item, matrix)
            if min(box.right - box.left, box.top - box.bottom) <= _THIN_POINTS:
                self.lines.append(box)
            else:
                colour = [ctypes.c_uint() for _ in range(4)]
                raw.FPDFPageObj_GetFillColor(item, *colour)
                self.fills.append(Fill(box, self._count, sum(c.value for c in colour[:3]) / 3))


def _matrix(item: Any, outer: Any) -> Any:
    found = raw.FS_MATRIX()
    raw.FPDFPageObj_GetMatrix(item, found)
    own = pdfium.PdfMatrix.from_raw(found)
    return own if outer is None else own.multiply(outer)


def _bounds(item: Any, matrix: Any) -> Box:
    edges = [ctypes.c_float() for _ in range(4)]
    raw.FPDFPageObj_GetBounds(item, *edges)
    box = [edge.value for edge in edges]
    return Box(*(box if matrix is None else matrix.on_rect(*box)))


def _straight_segments(item: Any, matrix: Any, count: int) -> Iterator[Box]:
    x, y = ctypes.c_float(), ctypes.c_float()
    points = []
    for index in range(count):
        segment = raw.FPDFPath_GetPathSegment(item, index)
        if (kind := raw.FPDFPathSegment_GetType(segment)) == raw.FPDF_SEGMENT_BEZIERTO:
            return
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        points.append((*matrix.on_point(x.value, y.value), kind))
    for (x0, y0, _), (x1, y1, kind) in pairwise(points):
        if kind == raw.FPDF_SEGMENT_LINETO and min(abs(x1 - x0), abs(y1 - y0)) < 0.5:
            yield Box(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1))
