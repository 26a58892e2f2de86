"""PDF, page by page: the text that shows, in reading order, with a form's values in place."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby

import pypdfium2 as pdfium
from pypdfium2 import raw

from frlm_conductor.contexts.readers.outcomes import ENCRYPTED, Converted, Unreadable, listed_pages
from frlm_conductor.contexts.readers.pages import hyphens, notation, pdf_glyphs, symbols
from frlm_conductor.contexts.readers.pages.layout import Layout
from frlm_conductor.contexts.readers.pages.pdf_annotations import Annotations
from frlm_conductor.contexts.readers.pages.pdf_glyphs import Glyph, turned
from frlm_conductor.contexts.readers.pages.pdf_phrases import phrases_of, rules_of
from frlm_conductor.contexts.readers.pages.pdf_shapes import Box, Shapes
from frlm_conductor.contexts.readers.pages.phrases import Phrase
from frlm_protocol.contexts import Gap, Skip

_MAX_STAMP_CHARACTERS = (
    100  # that a scanner or a signing service adds, besides those in the margins
)
_MARGIN_SHARE = 0.12
_PICTURE_SHARE, _SCAN_SHARE = 0.05, 0.5  # of the page
_MIN_OUTLINE_SEGMENTS = 300  # about two words that are drawn as shapes
_UNKNOWN = re.compile(f"[{symbols.UNKNOWN}\ue000-\uf8ff]")
_UNKNOWN_SHARE = 0.1
_SCAN_DPI, _MAX_SCAN_PIXELS = 200, 16_000_000


def convert(data: bytes) -> Iterator[Converted]:
    texts, damaged, recognised = [], [], []
    drawn: dict[int | None, int] = {}
    layout = Layout()
    with closing(_opened(data)) as document:
        is_xfa = document.get_formtype() == raw.FORMTYPE_XFA_FULL
        for number in range(1, len(document) + 1):
            text = ""
            try:
                with closing(document[number - 1]) as page:
                    text, is_recognised, drawn[number] = _read(page, number, layout)
                    recognised += [number] * is_recognised
            except pdfium.PdfiumError:
                damaged.append(number)
            texts.append(text)
        attached = document.count_attachments()
    if any(texts):
        whole = notation.document([f"{text.rstrip()}\n\n" for text in hyphens.rejoined(texts)])
        ends = (*whole.pages, len(whole.data))
        yield whole._replace(
            ocr=tuple((ends[each - 1], ends[each]) for each in recognised),
            scans=tuple(scan._replace(glyphs=drawn[scan.page]) for scan in whole.scans),
        )
    elif not (damaged or is_xfa):
        raise Unreadable("blank, with no text in it")
    if is_xfa:
        yield Gap("", "an XFA form, which only Acrobat can show; print it to a PDF from there")
    if damaged:
        yield Gap("", f"{listed_pages(damaged)}: damaged; fetch or save it again")
    if attached:
        why = "files that are attached to a PDF are not read; save them beside it"
        is_portfolio = len(texts) == 1 and b"/Collection" in data
        yield Gap("", why) if is_portfolio else Skip("#attachments", why, may_hold_answer=True)


def scanned(data: bytes, key: str) -> bytes:
    """A picture of the page with this number."""
    with closing(_opened(data)) as document:
        page = document[int(key) - 1]
        scale = min(
            _SCAN_DPI / 72, math.sqrt(_MAX_SCAN_PIXELS / max(1, math.prod(page.get_size())))
        )
        picture = io.BytesIO()
        page.render(scale).to_pil().save(picture, "BMP")
        return picture.getvalue()


def _opened(data: bytes) -> pdfium.PdfDocument:
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable(ENCRYPTED) from None
        raise Unreadable("damaged, or not a PDF; fetch or save it again") from None
    document.init_forms()
    return document


def _read(page: pdfium.PdfPage, number: int, layout: Layout) -> tuple[str, bool, int]:
    """The page's text, whether a scanner's own OCR left that in it, and how many glyphs show."""
    shapes, annotations, edge = Shapes(page), Annotations(page), Box(*page.get_bbox())
    glyphs = pdf_glyphs.read(page, shapes)
    seen = [glyph for glyph in glyphs if not glyph.run.is_invisible]
    shares = [box.within(edge).area / max(1, edge.area) for box in shapes.pictures]
    if (covered := sum(shares)) > _PICTURE_SHARE:
        is_picture = _count_in_body(seen, edge) <= _MAX_STAMP_CHARACTERS * (covered > _SCAN_SHARE)
    else:
        is_picture = False
    is_picture |= not seen and (bool(shares) or shapes.outline_segments > _MIN_OUTLINE_SEGMENTS)
    has_layer = is_picture and len(glyphs) > len(seen)
    large = zip(shapes.pictures, shares, strict=True)
    pictures = [box for box, share in large if _PICTURE_SHARE < share < 0.9 and not is_picture]
    text = _laid_out(glyphs if has_layer else seen, shapes.lines, pictures, annotations, layout)
    unknown = len(_UNKNOWN.findall(text))
    if unknown > _UNKNOWN_SHARE * len(text) or re.search(
        f"{symbols.UNKNOWN}{{4}} {symbols.UNKNOWN}{{2}}", text
    ):
        # A font hides its words. The lines in other fonts stay, for want of OCR.
        lines = (symbols.UNKNOWN if _UNKNOWN.search(line) else line for line in text.split("\n"))
        text = "\n".join(line for line, _ in groupby(lines))
        text, has_layer = notation.scan(str(number), text), False
    elif is_picture and not has_layer:
        text = notation.scan(str(number), text)
    return f"{text}\n{''.join(annotations.comments)}".strip(), has_layer, len(seen)


def _count_in_body(glyphs: list[Glyph], edge: Box) -> int:
    """A stamp lies in a margin, which may be the one at the side."""
    counts: dict[int, int] = defaultdict(int)
    for glyph in glyphs:
        degrees = glyph.run.degrees
        low, high = sorted(turned(*corner, degrees)[1] for corner in (edge[:2], edge[2:]))
        margin = (high - low) * _MARGIN_SHARE
        counts[degrees] += low + margin < glyph.run.baseline < high - margin
    return max(counts.values(), default=0)


def _laid_out(
    glyphs: list[Glyph],
    lines: list[Box],
    pictures: list[Box],
    annotations: Annotations,
    layout: Layout,
) -> str:
    """Text in the page's main direction, and then any in others, such as a watermark."""
    by_direction: dict[int, list[Glyph]] = defaultdict(list)
    for glyph in glyphs:
        by_direction[glyph.run.degrees].append(glyph)
    texts: list[str] = []
    for degrees in sorted(by_direction, key=lambda each: -len(by_direction[each])) or [0]:
        across, down = rules_of([] if degrees % 90 else lines + annotations.strikes, degrees)
        phrases = phrases_of(by_direction[degrees], across, down) if glyphs else []
        if not texts:
            values = [(box, notation.one_line(text)) for box, text in annotations.values]
            phrases += [_placed(box, text, degrees, phrases) for box, text in values if text]
            marks = [_alone(box, degrees, phrases) for box in pictures]
            phrases += filter(None, marks)
        texts.append((Layout() if texts else layout).text(phrases, across, down))
    return "\n\n".join(texts + ["[picture]"] * marks.count(None))


def _alone(picture: Box, degrees: int, phrases: list[Phrase]) -> Phrase | None:
    """A picture's mark, unless text stands beside the picture, whose lines the mark would part."""
    xs, ys = zip(turned(*picture[:2], degrees), turned(*picture[2:], degrees), strict=True)
    if any(min(ys) < phrase.baseline < max(ys) for phrase in phrases):
        return None
    return Phrase(min(xs), max(xs), sum(ys) / 2, 10, "[picture]")


def _placed(box: Box, text: str, degrees: int, labels: list[Phrase]) -> Phrase:
    """A field's value, on the line of the nearest text that is level with the field."""
    xs, ys = zip(turned(*box[:2], degrees), turned(*box[2:], degrees), strict=True)
    left, right, top, bottom = min(xs), max(xs), min(ys), max(ys)
    size = max(1.0, min(bottom - top, 10.0))
    foot = min(bottom, top + 2.5 * size)  # a tall field's text starts at its top
    level = [each for each in labels if top < each.baseline - 0.3 * each.size < foot]
    nearest = min(level, key=lambda p: min(abs(p.right - left), abs(p.left - right)), default=None)
    baseline = nearest.baseline if nearest else (top + foot) / 2 + 0.3 * size
    return Phrase(
        left + 1, max(left + 2, min(right - 1, left + size * len(text))), baseline, size, text
    )
