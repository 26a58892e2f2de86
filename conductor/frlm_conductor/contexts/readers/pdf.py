"""PDF: the text layer, page by page."""

from collections.abc import Iterator
from contextlib import closing
from itertools import accumulate

import pypdfium2 as pdfium
from pypdfium2.raw import FPDF_ERR_PASSWORD, FPDF_ERR_SECURITY, FPDF_PAGEOBJ_IMAGE

from frlm_conductor.contexts.readers.outcomes import Converted, Text, Unreadable
from frlm_protocol.contexts import Gap

_MAX_STAMP_CHARACTERS = 100  # a scanner or a signing service adds about a line of real text
_MAX_LISTED_PAGES = 20
# PDFium's marks for a hyphen that splits a word across lines, and the ligatures of typeset text.
_PLAIN = str.maketrans(
    {"\x02": "", "\ufffe": "", "\r": "", "\0": ""}
    | dict(zip("\ufb00\ufb01\ufb02\ufb03\ufb04", ["ff", "fi", "fl", "ffi", "ffl"], strict=True))
)


def convert(data: bytes) -> Iterator[Converted]:
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (FPDF_ERR_PASSWORD, FPDF_ERR_SECURITY):
            raise Unreadable("encrypted; save a copy with no password") from None
        raise Unreadable("damaged, or not a PDF; fetch or save it again") from None
    texts, scanned, damaged = [], [], []
    with closing(document):
        for number in range(1, len(document) + 1):
            text = ""
            try:
                with closing(document[number - 1]) as page:
                    text = page.get_textpage().get_text_range().translate(_PLAIN).strip()
                    if _is_scanned(page, text):
                        scanned.append(number)
            except pdfium.PdfiumError:
                damaged.append(number)
            texts.append(text)
    if any(texts):
        pages = [f"{text}\n\n".encode(errors="replace") for text in texts]
        yield Text(b"".join(pages), pages=(0, *accumulate(map(len, pages[:-1]))))
    elif not damaged:
        raise Unreadable("scanned or blank, with no text in it; run OCR on it first")
    if scanned:
        yield Gap("", f"{_listed(scanned)}: scanned, with no text to read; run OCR on it first")
    if damaged:
        yield Gap("", f"{_listed(damaged)}: damaged; fetch or save it again")


def _is_scanned(page: pdfium.PdfPage, text: str) -> bool:
    if len(text) > _MAX_STAMP_CHARACTERS:
        return False
    boxes = [image.get_bounds() for image in page.get_objects([FPDF_PAGEOBJ_IMAGE])]
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(covered > (page.get_width() * page.get_height() / 2 if text else 0))


def _listed(pages: list[int]) -> str:
    more = len(pages) - _MAX_LISTED_PAGES
    numbers = ", ".join(map(str, pages[:_MAX_LISTED_PAGES]))
    return f"page{'s' * (len(pages) > 1)} {numbers}" + f" and {more:,} more" * (more > 0)
