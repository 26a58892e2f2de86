"""What lies on a PDF page: a form's values, typed notes, stamps, comments, strike-outs."""

import ctypes
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from frlm_conductor.contexts.readers.pages import notation
from frlm_conductor.contexts.readers.pages.pdf_shapes import Box

_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_PASSWORD = 1 << 13  # a text field's flag


class Annotations:
    def __init__(self, page: pdfium.PdfPage) -> None:
        self.values: list[tuple[Box, str]] = []  # text that shows at a place on the page
        self.strikes: list[Box] = []
        self.comments: list[str] = []
        for index in range(raw.FPDFPage_GetAnnotCount(page)):
            if item := raw.FPDFPage_GetAnnot(page, index):
                if not raw.FPDFAnnot_GetFlags(item) & _UNSEEN:
                    self._add(item, page.formenv)
                raw.FPDFPage_CloseAnnot(item)

    def _add(self, item: Any, form: Any) -> None:
        kind = raw.FPDFAnnot_GetSubtype(item)
        if kind in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
            return
        rect = raw.FS_RECTF()
        raw.FPDFAnnot_GetRect(item, rect)
        box = _box([rect.left, rect.right], [rect.bottom, rect.top])
        if kind == raw.FPDF_ANNOT_WIDGET:
            self.values.append((box, _value(item, form)))
        elif kind == raw.FPDF_ANNOT_FREETEXT:
            self.values.append((box, _entry(item, b"Contents")))
        elif kind == raw.FPDF_ANNOT_STAMP:
            name = re.sub(r"^SB|^#.*|(?<=[a-z])(?=[A-Z])", " ", _entry(item, b"Name"))
            words = notation.one_line(f"{name} {_entry(item, b'Contents')}")
            self.comments.append(f"[stamp: {words}]\n" if words else "[stamp]\n")
        else:
            self.comments.append(notation.comment(_entry(item, b"Contents"), _entry(item, b"T")))
        if kind == raw.FPDF_ANNOT_STRIKEOUT:
            quad = raw.FS_QUADPOINTSF()
            for index in range(raw.FPDFAnnot_CountAttachmentPoints(item)):
                raw.FPDFAnnot_GetAttachmentPoints(item, index, quad)
                xs, ys = [quad.x1, quad.x2, quad.x3, quad.x4], [quad.y1, quad.y2, quad.y3, quad.y4]
                middle = (min(ys) + max(ys)) / 2
                self.strikes.append(Box(min(xs), middle, max(xs), middle))


def _box(xs: list[float], ys: list[float]) -> Box:
    return Box(min(xs), min(ys), max(xs), max(ys))


def _value(item: Any, form: Any) -> str:
    if form is None:  # the file lists no form, though its pages have fields
        state = _entry(item, b"AS")
        return notation.tick(state != "Off") if state else _entry(item, b"V")
    kind = raw.FPDFAnnot_GetFormFieldType(form, item)
    if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        return notation.tick(raw.FPDFAnnot_IsChecked(form, item))
    if kind == raw.FPDF_FORMFIELD_SIGNATURE:
        return "[signed]" if raw.FPDFAnnot_HasKey(item, b"V") else ""
    if kind in (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX):
        labels = [
            _string(partial(raw.FPDFAnnot_GetOptionLabel, form, item, index))
            for index in range(raw.FPDFAnnot_GetOptionCount(form, item))
            if raw.FPDFAnnot_IsOptionSelected(form, item, index)
        ]
        if labels:
            return ", ".join(labels)
    elif (
        kind != raw.FPDF_FORMFIELD_TEXTFIELD
        or raw.FPDFAnnot_GetFormFieldFlags(form, item) & _PASSWORD
    ):
        return ""
    return _string(partial(raw.FPDFAnnot_GetFormFieldValue, form, item))


def _entry(item: Any, key: bytes) -> str:
    return _string(partial(raw.FPDFAnnot_GetStringValue, item, key))


def _string(get: Callable[[Any, int], int]) -> str:
    size_bytes = get(None, 0)
    buffer = (ctypes.c_ushort * (size_bytes // 2))()
    get(buffer, size_bytes)
    return bytes(buffer)[:-2].decode("utf-16-le", "replace")
