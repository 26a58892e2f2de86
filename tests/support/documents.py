"""Small PDF, Word and picture files, made for a test."""

import io
import zipfile

from PIL import Image, ImageDraw, ImageFont
from reportlab.lib.pagesizes import A4
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from frlm_conductor.contexts.readers import FORMATS
from frlm_conductor.contexts.readers.outcomes import Text

_OFFICE = "http://schemas.openxmlformats.org"
_NAMESPACES = (
    f'xmlns:w="{_OFFICE}/wordprocessingml/2006/main" xmlns:a="{_OFFICE}/drawingml/2006/main" '
    f'xmlns:m="{_OFFICE}/officeDocument/2006/math" xmlns:d="{_OFFICE}/drawingml/2006/diagram" '
    f'xmlns:r="{_OFFICE}/officeDocument/2006/relationships" '
    f'xmlns:mc="{_OFFICE}/markup-compatibility/2006"'
)


def text_of(suffix, data):
    """What the reader gives, in this process."""
    data = data.encode() if isinstance(data, str) else data
    texts = [each.data for each in FORMATS[suffix].convert(data) if isinstance(each, Text)]
    return b"".join(texts).decode().strip()


def zipped(parts):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as package:
        for name, content in parts.items():
            package.writestr(name, content)
    return data.getvalue()


def word(body, **parts):
    """Each keyword is a related part, such as `numbering`, which has that name as its id too."""

    def relations(targets):
        each = '<Relationship Id="{0}" Type="x/{0}" Target="{1}"/>'
        return f"<R>{''.join(each.format(*pair) for pair in targets.items())}</R>"

    return zipped(
        {
            "_rels/.rels": relations({"officeDocument": "word/document.xml"}),
            "word/_rels/document.xml.rels": relations({name: f"{name}.xml" for name in parts}),
            "word/document.xml": f"<w:document {_NAMESPACES}><w:body>{body}</w:body></w:document>",
            **{f"word/{k}.xml": f"<w:{k} {_NAMESPACES}>{v}</w:{k}>" for k, v in parts.items()},
        }
    )


def drawn(*pages, **options):
    """A PDF. A page is a line of text, a picture that fills it, or a function of the canvas."""
    canvas = Canvas(io.BytesIO(), **options)
    for page in pages:
        canvas.setPageSize(A4)
        if isinstance(page, Image.Image):
            canvas.setPageSize(page.size)
            canvas.drawImage(ImageReader(page), 0, 0, *page.size)
        elif isinstance(page, str):
            canvas.drawString(72, 720, page)
        else:
            page(canvas)
        canvas.showPage()
    return canvas.getpdfdata()


def printed(*lines):
    image = Image.new("L", (360, 20 + 30 * len(lines)), 255)
    for number, line in enumerate(lines):
        place = 10, 10 + 30 * number
        ImageDraw.Draw(image).text(place, line, 0, ImageFont.load_default(20))
    return image


def saved(image, kind="PNG", **options):
    data = io.BytesIO()
    image.save(data, kind, **options)
    return data.getvalue()
