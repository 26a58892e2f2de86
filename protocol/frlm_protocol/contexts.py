"""A context is an immutable manifest of documents. A fragment is a range of bytes in one."""

import codecs
import os
from bisect import bisect_right

from msgspec import Struct

from frlm_protocol.calls import Count

# A text that is any larger is never held whole, and never indexed.
MAX_WHOLE_BYTES = 256 * 2**20
# The most that a character can reach past either end of a range of UTF-8.
CHARACTER_MARGIN_BYTES = 3


class Table(Struct, frozen=True):
    """How to read a document as records. The reader has found this out, so nobody guesses twice."""

    columns: tuple[str, ...]  # distinct, and none empty
    delimiter: str | None  # for Python's `csv`, with its default quoting; None for JSON Lines
    start: Count = 0  # the byte at which the records begin, past any title and the header
    first_line: int = 1  # the line that starts there
    may_have_totals: bool = False  # if so, a row of totals is not a record
    is_checked: bool = False  # for stray quotes, repeated headers and loose JSON; 0.1.0's were not
    is_padded: bool = False  # spaces around a delimiter are no part of a cell


class Document(Struct, frozen=True, omit_defaults=True):
    """One file's text, as UTF-8."""

    name: str
    size_bytes: Count
    blob: str | None = None  # the text's hash in the store; None for a source read in place
    path: str | None = None  # where a source read in place lies
    version: str | None = None  # what that source must still be
    first_line: int = 1  # a child run's document may be a part of its parent's
    pages: tuple[Count, ...] = ()  # the byte at which each page starts, if it has pages
    table: Table | None = None
    page: int | None = None  # the parent's page, for a child run's document that is a part of one
    fingerprint: str | None = None  # of a file read in place; appending to it leaves this the same
    blanked: Count = 0  # secrets that were taken out of the stored text
    blank_on_read: bool = False  # a source read in place, whose secrets only the conductor may see
    ocr: tuple[tuple[Count, Count], ...] = ()  # the ranges of bytes that OCR read, in order

    def page_at(self, offset: int) -> int | None:
        """The page, counted from 1, that holds this byte."""
        return max(1, bisect_right(self.pages, offset)) if self.pages else self.page

    def has_ocr(self, start: int, end: int) -> bool:
        """Whether OCR read any of these bytes."""
        before = bisect_right(self.ocr, (end, -1))
        return before > 0 and self.ocr[before - 1][1] > start


def version_of(status: os.stat_result) -> str:
    """What pins a file that is read in place."""
    return f"{status.st_size}-{status.st_mtime_ns}"


def first_bad_byte(data: bytes, start: int, end: int) -> int | None:
    """Where `data[start:end]` stops being UTF-8, if it does.

    `data` has CHARACTER_MARGIN_BYTES more on each side, unless the text ends there.
    """
    if data.isascii():
        return None
    at = 0
    while at < end:
        try:
            codecs.utf_8_decode(memoryview(data)[at:], "strict", True)
        except UnicodeDecodeError as error:
            if at + error.end > start:
                bad = max(start, at + error.start)
                return bad if bad < end else None
            at += error.end  # in the margin, which may open in the middle of a character
        else:
            break
    return None


class Gap(Struct, frozen=True):
    """Something that an answer lacks, and why."""

    what: str
    why: str
    count: int = 1


class Skip(Struct, frozen=True):
    """A file or folder that is left out on purpose. Unlike a gap, it leaves a run `complete`."""

    what: str
    why: str
    may_hold_answer: bool = False  # a search that finds no answer names it
    count: int = 1  # over 1 where it stands for those that a long list leaves out


class Manifest(Struct, frozen=True, omit_defaults=True):
    documents: tuple[Document, ...] = ()
    gaps: tuple[Gap, ...] = ()  # files that should have been read and could not be
    skips: tuple[Skip, ...] = ()
    blanked: int = 0  # secrets that were taken out of the documents' text
    # The images and PDFs that a program may show to a model, as files that stay in place.
    pictures: tuple[Document, ...] = ()
    workspace: Document | None = None  # a repository, as a tar archive

    def stored(self) -> tuple[Document, ...]:
        """The documents, and then the workspace."""
        return (*self.documents, self.workspace) if self.workspace else self.documents

    def files(self) -> tuple[str, ...]:
        """What the user would call each input, whether or not it could be read."""
        names = [document.path or document.name for document in self.documents]
        names += [gap.what for gap in self.gaps]
        # A sheet is named `book.xlsx#Sheet`.
        return (*names, *{name.rpartition("#")[0] for name in names if "#" in name})


class Extent(Struct, frozen=True, array_like=True, gc=False):
    """Where a fragment lies. It starts and ends between characters."""

    document: Count  # an index into the manifest
    start: Count
    end: Count
    first_line: int
    last_line: int
    page: int | None = None

    @property
    def id(self) -> str:
        return f"{self.document}:{self.start}-{self.end}"


class Source(Struct, frozen=True):
    """A place in the user's files that an answer rests on."""

    file: str
    lines: tuple[int, int] | None = None
    page: int | None = None
    quote: str | None = None
    ocr: bool = False  # its text was read from a picture, and may differ from what is printed
