"""Turns one file into documents: unpacks it, decodes it and hands it to its format's reader."""

import codecs
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO, cast

from msgspec.structs import replace

from frlm_conductor.contexts import binaries, ocr
from frlm_conductor.contexts.buckets import is_url
from frlm_conductor.contexts.decoding import as_utf8, codec_named, has_cr_line_ends, with_lf
from frlm_conductor.contexts.folders import SECRET, is_log, skip
from frlm_conductor.contexts.in_place import fingerprint
from frlm_conductor.contexts.readers import (
    FORMATS,
    PLAIN,
    Format,
    format_by_content,
    format_of,
    is_gzipped,
    is_picture,
)
from frlm_conductor.contexts.readers.archives import Gunzipped
from frlm_conductor.contexts.readers.isolation import Converters
from frlm_conductor.contexts.readers.outcomes import (
    Attachment,
    Member,
    Text,
    Unreadable,
    not_a_table,
)
from frlm_conductor.contexts.secrets.blanking import Blanker, blanked
from frlm_conductor.contexts.secrets.columns import ColumnBlanker, credential_columns
from frlm_conductor.contexts.secrets.files import MAX_CREDENTIAL_BYTES, has_credential_content
from frlm_conductor.contexts.secrets.finding import find_secrets
from frlm_conductor.contexts.sources import File
from frlm_protocol.contexts import Document, Gap, Skip
from frlm_protocol.extras import missing_extra

MAX_CONVERTED_BYTES = 512 * 2**20
MAX_FIRST_LINE_BYTES = 256 * 2**20
_PIECE_BYTES = 2**20  # the first is also what a table's layout is found from
_SNIFFED_BYTES = 8192
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_MEANT_AS_TEXT = (".txt", ".md", ".gz")  # so one that looks binary is a gap
_LINE_END = re.compile(rb"[\r\n]")
# One array of objects, on one line or with each object over several.
_JSON_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\[(?:\{.*\]\s*\Z|\s*\{\r?\n)")
_JSON_LINES = re.compile(rb"(?:\xef\xbb\xbf)?\{.*\}\r?\n\{")

Found = Document | Gap | Skip | ocr.Waiting
# Takes a document and its text, and gives it back with its size and, if it was stored, its blob.
Keep = Callable[[Document, Iterable[bytes]], Document]


class Loader:
    """May be called from several threads."""

    def __init__(self, keep: Keep, encoding: str | None) -> None:
        self.encoding = codec_named(encoding or "utf-8")
        self.ocr: ocr.Ocr | None = None  # until it is set, a file with scans is only counted
        self._keep = keep
        self._converters = Converters()

    def close(self) -> None:
        self._converters.close()

    def load(self, file: File, *, in_place: bool) -> list[Found]:
        """`in_place` asks that the text not be copied, if the file holds it as it stands."""
        if not is_picture(file.name):
            return self._open(file, in_place)
        if self.ocr:
            found = self._open(file, in_place=False)
            return [
                ocr.as_loose(e) if isinstance(e, Gap) and not file.is_named else e for e in found
            ]
        if ocr.is_installed():
            return [ocr.Waiting(file.name, 1, is_loose=not file.is_named)]
        if file.is_named:
            return [Gap(file.name, missing_extra("files", "reading a picture"))]
        return [Skip(file.name, ocr.PICTURE, may_hold_answer=True)]

    def _open(self, file: File, in_place: bool) -> list[Found]:
        try:
            kind = format_of(file.name)
            with file.open() as stream:
                if not (is_gzipped(file.name) or _has_gzip_encoding(file, kind, stream)):
                    return self._load(file, kind, stream, in_place and self.encoding == "utf-8")
                packed = io.BufferedReader(stream, _PIECE_BYTES)  # type: ignore[type-var]
                return self._load(file, kind, io.BufferedReader(Gunzipped(packed)), False)
        except Unreadable as error:
            return [Gap(file.name, str(error))]
        except OSError as error:
            return [Gap(file.name, error.strerror or str(error))]

    def _load(self, file: File, kind: Format, stream: BinaryIO, in_place: bool) -> list[Found]:
        if kind.is_folder:
            # Seeking back in a packed stream would unpack it again each time.
            can_seek = stream.seekable() and not file.depth
            return self._inside(file, kind.members(stream if can_seek else _copy(file, stream)))
        if kind.module == "sqlite" and has_pending_writes(file):
            return self._convert(file, kind, _snapshot(file))
        if kind.module == "html":
            return self._html(file, kind, _whole(_pieces(stream), file.size_bytes))
        if kind.is_binary:
            return self._convert(file, kind, _pieces(stream))
        head = stream.read(MAX_CREDENTIAL_BYTES if kind is PLAIN else _PIECE_BYTES)
        if kind is PLAIN and (found := format_by_content(file.name, head)):
            return self._load(file, found, _rewound(file, head, stream), False)
        is_whole = len(head) < MAX_CREDENTIAL_BYTES
        if head.startswith(_UTF16_MARKS) or self.encoding.startswith(("utf-16", "utf-32")):
            in_place = False  # it is full of NULs, and is text all the same
            if b"\0\0\0" in head[:_SNIFFED_BYTES] and head.startswith(_UTF16_MARKS):
                raise Unreadable("it is UTF-32, or binary; save it as UTF-8")
        elif b"\0" in head[:_SNIFFED_BYTES] or binaries.is_binary(head[:16]):
            in_place = in_place and not head.startswith(b"\0")
            head = _past_hole(head, stream)
            is_meant = kind is not PLAIN or _is_meant_as_text(file.name)
            if binaries.is_binary(head[:_SNIFFED_BYTES]) or not (head or is_meant):
                return [binaries.left_out(file.name, head, is_meant_as_text=is_meant)]
        if kind is not PLAIN and not kind.is_converted and not _LINE_END.search(head):
            head += stream.readline(MAX_FIRST_LINE_BYTES)  # which names a table's columns
        if kind.module == "json_array" and _JSON_LINES.match(head):
            kind = FORMATS[".jsonl"]
        elif kind.module == "json_lines" and _JSON_ARRAY.match(head):
            kind = FORMATS[".json"]
        raw = chain([head], () if is_whole else _pieces(stream))
        if in_place and not has_cr_line_ends(head) and not _is_converted(kind, head):
            next(as_utf8([head], self.encoding), None)  # raises if the file is in another encoding
            document, gaps = _laid_out(file, PLAIN if kind.is_converted else kind, head)
            # A column can be blanked only from the table's start on, so such a table is copied.
            if file.is_named or not credential_columns(document.table):
                return [self._in_place(file, document, raw), *gaps]
        pieces = as_utf8(raw, self.encoding)
        first = b"".join(pieces) if is_whole else next(pieces)
        is_clean = False
        if is_whole and not file.is_named:
            secrets = find_secrets(first)
            if has_credential_content(first, secrets, is_records=_is_records(file, kind, first)):
                return [skip(file.name, SECRET)]
            is_clean = not secrets
        if has_cr_line_ends(first):
            pieces = with_lf(chain([first], pieces))
            first = next(pieces)
        pieces = chain([first], pieces)
        if _is_converted(kind, first):
            return self._convert(file, kind, pieces)
        document, gaps = _laid_out(file, PLAIN if kind.is_converted else kind, first)
        is_clean = is_clean and not credential_columns(document.table)
        kept = self._keep(document, pieces) if is_clean else self._store(file, document, pieces)
        return [kept, *gaps]

    def _in_place(self, file: File, document: Document, raw: Iterator[bytes]) -> Document:
        """Only the start is read, so that opening takes no longer for a larger file."""
        assert file.location is not None
        is_local = not is_url(file.location)
        document = replace(
            document,
            size_bytes=file.size_bytes,
            path=file.location,
            version=file.version,
            fingerprint=fingerprint(file.location, file.size_bytes) if is_local else None,
            blank_on_read=not file.is_named,
        )
        return self._keep(document, raw)

    def _html(self, file: File, kind: Format, data: bytes) -> list[Found]:
        """`--encoding` is for a page that does not read as it stands."""
        try:
            return self._convert(file, kind, [data])
        except Unreadable as error:
            if self.encoding == "utf-8" or "--encoding" not in str(error):
                raise
        return self._convert(file, kind, chain([codecs.BOM_UTF8], as_utf8([data], self.encoding)))

    def _convert(self, file: File, kind: Format, pieces: Iterable[bytes]) -> list[Found]:
        data = _whole(pieces, file.size_bytes)
        parts = self._converters.convert(kind, data) if kind.is_isolated else kind.convert(data)
        found: list[Found] = []
        if parts and isinstance(text := parts[0], Text) and text.scans:
            if ocr.is_installed() and not self.ocr:
                scans = len({scan.key for scan in text.scans})
                found.append(ocr.Waiting(file.name, scans, False, len(text.data), len(text.pages)))
            parts[:1] = [] if found else ocr.read_text(kind, data, text, self.ocr)
        attached: list[Member] = []
        for part in parts:
            if isinstance(part, Text):
                document = Document(file.name + part.part, 0, pages=part.pages, table=part.table)
                document = replace(document, first_line=part.first_line, ocr=part.ocr)
                found.append(self._store(file, _with_safe_columns(file, document), [part.data]))
            elif isinstance(part, Attachment):
                attached.append(Member(part.name, len(part.data), partial(io.BytesIO, part.data)))
            else:
                found.append(replace(part, what=file.name + part.what))
        return [*found, *self._inside(file, attached)] if attached else found

    def _inside(self, parent: File, members: Iterable[Member]) -> list[Found]:
        from frlm_conductor.contexts.containers import DAMAGE, damaged, files_in

        found: list[Found] = []
        for entry in list(files_in(parent, members)):
            try:
                found += self.load(entry, in_place=False) if isinstance(entry, File) else [entry]
            except DAMAGE as error:
                assert isinstance(entry, File)
                found.append(damaged(entry.name, error))
        return found

    def _store(self, file: File, document: Document, text: Iterable[bytes]) -> Document:
        if file.expansion:
            text = file.expansion.counted(text, already_bytes=file.size_bytes)
        if file.is_named:
            return self._keep(document, text)
        blanker, columns = Blanker(), ColumnBlanker(document.table)
        kept = self._keep(document, columns.blank(blanker.blank(text)))
        return replace(kept, blanked=blanker.count + columns.count)


def has_pending_writes(file: File) -> bool:
    """Whether it is a database with changes in a write-ahead log, which its version leaves out."""
    return bool(file.location) and os.path.isfile(f"{file.location}-wal")  # noqa: PTH113


def _has_gzip_encoding(file: File, kind: Format, stream: BinaryIO) -> bool:
    """A bucket keeps such an object packed, under the name of its content."""
    if not is_url(file.location or "") or kind.module == "tar":
        return False
    return cast(io.BufferedReader, stream).peek(3).startswith(b"\x1f\x8b\x08")


def _snapshot(file: File) -> Iterator[bytes]:
    """Lazy, so that a file past the limit is refused before it is read."""
    from frlm_conductor.contexts.readers.sqlite import snapshot

    yield b""
    yield snapshot(file.location or "")


def _rewound(file: File, head: bytes, stream: BinaryIO) -> BinaryIO:
    if not stream.seekable():
        return _copy(file, stream, head)
    stream.seek(0)
    return stream


def _copy(file: File, stream: BinaryIO, head: bytes = b"") -> BinaryIO:
    return io.BytesIO(_whole(chain([head], _pieces(stream)), file.size_bytes))


def _is_meant_as_text(name: str) -> bool:
    return name.lower().endswith(_MEANT_AS_TEXT) or is_log(name.rpartition("/")[2])


def _is_converted(kind: Format, start: bytes) -> bool:
    """Only a JSON array is converted, and any other JSON is text like any other."""
    if kind.module == "json_array":
        return start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")
    return kind.is_converted


def _is_records(file: File, kind: Format, text: bytes) -> bool:
    is_data = kind.module not in (None, "json_array") or _is_converted(kind, text)
    return is_data or is_log(file.name.rpartition("/")[2])


def _laid_out(file: File, kind: Format, start: bytes) -> tuple[Document, list[Gap]]:
    try:
        return _with_safe_columns(file, Document(file.name, 0, table=kind.layout(start))), []
    except Unreadable as cause:
        gap = not_a_table(file.name, cause)
        return Document(file.name, 0), [replace(gap, why=blanked(gap.why.encode()).decode())]


def _with_safe_columns(file: File, document: Document) -> Document:
    """The names of columns are shown to models, and may be a first record taken for a header."""
    if file.is_named or not document.table:
        return document
    names = blanked("\0".join(document.table.columns).encode()).decode().split("\0")
    if len(names) != len(document.table.columns) or len(set(names)) != len(names):
        names = [f"column_{number}" for number in range(1, len(document.table.columns) + 1)]
    return replace(document, table=replace(document.table, columns=tuple(names)))


def _past_hole(head: bytes, stream: BinaryIO) -> bytes:
    """A log that was emptied while its writer had it open starts with NULs, as long as it was."""
    if not head.startswith(bytes(4)):
        return head
    while head and head.count(0) == len(head):
        head = stream.read(_PIECE_BYTES)
    return head.lstrip(b"\0") + stream.read(_PIECE_BYTES)


def _pieces(stream: BinaryIO) -> Iterator[bytes]:
    return iter(partial(stream.read, _PIECE_BYTES), b"")


def _whole(pieces: Iterable[bytes], at_least_bytes: int) -> bytes:
    data = io.BytesIO()
    for piece in pieces:
        data.write(piece)
        if max(data.tell(), at_least_bytes) > MAX_CONVERTED_BYTES:
            raise Unreadable(
                f"over the limit of {MAX_CONVERTED_BYTES:,} bytes for its format; "
                "split it, or save it as text, CSV or JSON Lines"
            )
    return data.getvalue()
