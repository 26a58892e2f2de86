"""Pictures of text, such as scans, screenshots and photographs. A TIFF may have several pages."""

import io
from collections.abc import Iterator

from PIL import Image

from frlm_conductor.contexts.readers.outcomes import Converted, Unreadable
from frlm_conductor.contexts.readers.pages import notation, recognition


def convert(data: bytes) -> Iterator[Converted]:
    try:
        image = recognition.opened(data)
    except OSError:
        raise Unreadable("damaged, or not a picture; fetch or save it again") from None
    count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    pages = [notation.scan(str(index), "") + "\n" * (count > 1) for index in range(count)]
    yield notation.document(pages, has_pages=count > 1)


def scanned(data: bytes, key: str) -> bytes:
    if key == "0":
        return data
    image: Image.Image = recognition.opened(data)
    image.seek(int(key))
    page = io.BytesIO()
    image.save(page, "TIFF", compression="raw", dpi=image.info.get("dpi", (72, 72)))
    return page.getvalue()
