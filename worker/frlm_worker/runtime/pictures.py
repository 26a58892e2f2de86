"""The context's image files and the pages of its PDFs, which a sub-query can show to a model."""

import reprlib
from dataclasses import dataclass, field

from frlm_protocol.codec import Decoder
from frlm_protocol.sessions import ListPictures, Render
from frlm_worker.runtime.channel import Channel

_LISTED = Decoder(list[tuple[str, int]])


@dataclass(frozen=True)
class Picture:
    """An image file, or a page of a PDF or a TIFF. Give it to a sub-query as its fragment."""

    file: str
    page: int | None
    """Counted from 1. None if the file has no pages."""
    _channel: Channel = field(repr=False, compare=False)

    def _jpeg(self) -> bytes:
        return self._channel.look_up(Render(self.file, self.page or 1)).data[0]


def pictures_of(channel: Channel, file: object) -> list[Picture]:
    if not (file is None or isinstance(file, str)):
        raise TypeError(f"pictures takes a file's name, not {reprlib.repr(file)}")
    listed = _LISTED.decode(channel.look_up(ListPictures(file and str(file))).data[0])
    return [
        Picture(name, page, channel)
        for name, pages in listed
        for page in (range(1, pages + 1) if pages else [None])
    ]
