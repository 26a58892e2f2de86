"""What a reader gives back."""

from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from frlm_protocol.contexts import Gap, Skip, Table
from frlm_protocol.plurals import first_few

NEEDS_EXTRA = "needs the files extra"  # in the gap of a file that can be read once that is there
ENCRYPTED = "encrypted; save a copy with no password"
_MAX_LISTED_PAGES = 20


class Unreadable(Exception):
    """A file, or its layout, cannot be read. The message gives the cause and the next step."""


class Scan(NamedTuple):
    """A picture that OCR is to read. Its text then takes the place of `start` to `end`."""

    key: str  # for its reader's `scanned`
    start: int
    end: int
    page: int | None
    glyphs: int = 0  # that a PDF's page draws, so that OCR is known to have passed over some


class Text(NamedTuple):
    data: bytes  # UTF-8
    part: str = ""
    pages: tuple[int, ...] = ()
    table: Table | None = None
    first_line: int = 1
    scans: tuple[Scan, ...] = ()
    ocr: tuple[tuple[int, int], ...] = ()  # as in `Document`


class Attachment(NamedTuple):
    """A file within the file, which is read in its turn."""

    name: str
    data: bytes


class Member(NamedTuple):
    """A file in an archive. `open` is None for a link or a device."""

    name: str
    size_bytes: int
    open: Callable[[], BinaryIO] | None


# A reader does not know the file's name. `Text.part`, `Gap.what` and `Skip.what` hold what follows
# it: "#Sheet2" for a part of the file, and "" for all of it.
Converted = Text | Attachment | Gap | Skip


def listed_pages(pages: list[int]) -> str:
    return f"page{'s' * (len(pages) > 1)} {first_few([*map(str, pages)], _MAX_LISTED_PAGES)}"


def not_a_table(name: str, cause: Unreadable) -> Gap:
    return Gap(name, f"read as text but not as a table, because {cause}")
