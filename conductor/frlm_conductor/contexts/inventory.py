"""Reads paths as a run would, but measures their text instead of storing it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from frlm_conductor.contexts.folders import Filters
from frlm_conductor.contexts.gather import survey
from frlm_conductor.contexts.loading import Loader
from frlm_conductor.contexts.ocr import Waiting
from frlm_conductor.contexts.secrets.blanking import blanked
from frlm_protocol.calls import BYTES_PER_TOKEN
from frlm_protocol.contexts import Document, Gap, Skip, Table
from frlm_protocol.records import delimited, is_json_record, is_record, lines_of


class Measured(Struct):
    name: str
    size_bytes: int
    tokens: int
    pages: int | None
    columns: tuple[str, ...] | None
    rows: int | None
    blanked: int | None  # None if it is read in place, where secrets are found as it is read
    scans: int = 0  # pages or pictures that a run reads by OCR, whose text is not counted here
    text: str | None = None  # its start, if that was asked for


class Inventory(Struct):
    files: list[Measured]
    tokens: int
    skipped: list[Skip]
    gaps: list[Gap]
    masked: dict[str, int] | None = None


def take_inventory(
    paths: Sequence[str],
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    encoding: str | None = None,
    text_bytes: int = 0,
) -> Inventory:
    """Each file comes with up to `text_bytes` of its text, in whole lines."""
    rows: dict[str, int] = {}
    starts: dict[str, str] = {}

    def measure(document: Document, text: Iterable[bytes]) -> Document:
        if text_bytes:
            start, text = _start_of(iter(text), text_bytes)
            starts[document.name] = blanked(start).decode(errors="replace")
        if document.table:
            size_bytes, rows[document.name] = count_rows(text, document.table)
        else:
            size_bytes = document.size_bytes if document.path else sum(map(len, text))
        return replace(document, size_bytes=size_bytes)

    by_root = survey(paths, Filters(include, exclude), Loader(measure, encoding))
    found = [each for _, some in by_root for each in some]
    files = [
        _unread(each)
        if isinstance(each, Waiting)
        else Measured(
            each.name,
            each.size_bytes,
            -(-each.size_bytes // BYTES_PER_TOKEN),
            len(each.pages) or None,
            each.table.columns if each.table else None,
            rows.get(each.name),
            None if each.blank_on_read else each.blanked,
            text=starts.get(each.name),
        )
        for each in found
        if isinstance(each, Document | Waiting)
    ]
    return Inventory(
        files,
        sum(file.tokens for file in files),
        [each for each in found if isinstance(each, Skip)],
        [each for each in found if isinstance(each, Gap)],
    )


def _start_of(text: Iterator[bytes], most_bytes: int) -> tuple[bytes, Iterator[bytes]]:
    """And the whole text again."""
    read = b""
    while len(read) <= most_bytes and (piece := next(text, None)) is not None:
        read += piece
    end = len(read) if len(read) <= most_bytes else read.rfind(b"\n", 0, most_bytes) + 1
    return read[: end or most_bytes], chain([read], text)


def _unread(file: Waiting) -> Measured:
    tokens = -(-file.size_bytes // BYTES_PER_TOKEN)
    return Measured(
        file.name, file.size_bytes, tokens, file.pages or None, None, None, None, file.scans
    )


def count_rows(text: Iterable[bytes], table: Table) -> tuple[int, int]:
    """The text's size, and how many of its records are not empty."""
    size_bytes = 0

    def blocks() -> Iterator[bytes]:
        nonlocal size_bytes
        for piece in text:
            yield piece[max(0, table.start - size_bytes) :]
            size_bytes += len(piece)

    if table.delimiter is None:
        count = sum(map(is_json_record, lines_of(blocks())))
    else:
        count = sum(is_record(each.cells) for each in delimited(lines_of(blocks()), table))
    return size_bytes, count
