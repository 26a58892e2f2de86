"""Makes the JPEG that a model is shown of an image or a page. Runs in a reader's process."""

import io
import math
from contextlib import closing
from typing import NamedTuple

from frlm_conductor.contexts.readers import FORMATS, suffix_of
from frlm_conductor.contexts.readers.outcomes import Text, Unreadable
from frlm_protocol.calls import MAX_PICTURE_BYTES

# Hosted models scale a larger picture down to about this, at which a page's print is legible.
MAX_PIXELS = 1_150_000
MAX_SIDE_PIXELS = 1568
_QUALITIES = (90, 75, 50, 25, 10)


class Rendering(NamedTuple):
    """Stands in for a format. With no `page`, it gives how many there are: 0 for a plain image."""

    name: str
    page: int | None = None
    needs_extra: bool = True

    @property
    def module(self) -> str | None:
        return FORMATS[suffix_of(self.name)].module

    def convert(self, data: bytes) -> list[Text]:
        if self.page is None:
            return [Text(str(self._pages(data)).encode())]
        if not 1 <= self.page <= (self._pages(data) or 1):
            raise Unreadable(f"it has no page {self.page}")
        key = str(self.page if self.module == "pdf" else self.page - 1)
        return [Text(_as_jpeg(FORMATS[suffix_of(self.name)].scanned(data, key)))]

    def _pages(self, data: bytes) -> int:
        if self.module == "pdf":
            import pypdfium2

            with closing(pypdfium2.PdfDocument(data)) as document:
                return len(document)
        (text,) = FORMATS[suffix_of(self.name)].convert(data)
        return len(text.pages) if isinstance(text, Text) else 0


def _as_jpeg(data: bytes) -> bytes:
    """Upright and on white. Nothing but the pixels is kept, so not where a photograph was taken."""
    from PIL import Image, ImageOps

    from frlm_conductor.contexts.readers.pages.recognition import opened

    image = ImageOps.exif_transpose(opened(data))
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip to white
        image = image.convert("I").point(lambda value: value / 256).convert("L")
    scale = min(1, MAX_SIDE_PIXELS / max(image.size), math.sqrt(MAX_PIXELS / math.prod(image.size)))
    size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
    small = image.convert("RGBA").resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
    flat = Image.new("RGB", size, "white")
    flat.paste(small, mask=small)
    for quality in _QUALITIES:
        flat.save(jpeg := io.BytesIO(), "JPEG", quality=quality)
        if jpeg.tell() <= MAX_PICTURE_BYTES:
            return jpeg.getvalue()
    raise Unreadable(f"it does not fit the limit of {MAX_PICTURE_BYTES:,} bytes as a JPEG")
