"""Turns one file into documents: unpacks it, decodes it and hands it to its format's reader."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO

from msgspec.structs import replace

from frlm_conductor.contexts.buckets import is_url
from frlm_conductor.contexts.folders import Skip
from frlm_conductor.contexts.in_place import fingerprint
from frlm_conductor.contexts.readers import PLAIN, Format, format_of, is_gzipped
from frlm_conductor.contexts.readers.archives import Gunzipped
from frlm_conductor.contexts.readers.isolation import Converters
from frlm_conductor.contexts.readers.outcomes import Text, Unreadable, not_a_table
from frlm_conductor.contexts.sources import File
from frlm_protocol.contexts import Document, Gap
from frlm_protocol.errors import UsageError

MAX_CONVERTED_BYTES = 512 * 2**20
_PIECE_BYTES = 2**20  # the first is also what a table's layout is found from
_HEAD_BYTES = 8192
_MEANT_AS_TEXT = (".txt", ".log", ".md", ".gz")  # so one that looks binary is a gap

Found = Document | Gap | Skip
# Takes a document and its text, and gives it back with its size and, if it was stored, its blob.
Keep = Callable[[Document, Iterable[bytes]], Document]


class Loader:
    """May be called from several threads."""

    def __init__(self, keep: Keep, encoding: str | None) -> None:
        self.encoding = _codec(encoding or "utf-8")
        self._keep = keep
        self._converters = Converters()

    def close(self) -> None:
        self._converters.close()

    def load(self, file: File, *, in_place: bool) -> list[Found]:
        """`in_place` asks that the text not be copied, if the file holds it as it stands."""
        try:
            kind = format_of(file.name)
            with file.open() as stream:
                if not is_gzipped(file.name):
                    return self._load(file, kind, stream, in_place and self.encoding == "utf-8")
                packed = io.BufferedReader(stream, _PIECE_BYTES)  # type: ignore[type-var]
                return self._load(file, kind, io.BufferedReader(Gunzipped(packed)), False)
        except Unreadable as error:
            return [Gap(file.name, str(error))]
        except OSError as error:
            return [Gap(file.name, error.strerror or str(error))]
        except UnicodeError:
            why = f"not {self.encoding.upper()} text; name its encoding, as in --encoding cp1252"
            return [Gap(file.name, f"{why} or --encoding utf-16")]

    def _load(self, file: File, kind: Format, stream: BinaryIO, in_place: bool) -> list[Found]:
        if kind.is_binary:
            return self._convert(file, kind, _pieces(stream))
        head = stream.read(_HEAD_BYTES if kind is PLAIN else _PIECE_BYTES)
        if self._is_binary(head[:_HEAD_BYTES]):
            if kind is PLAIN and not file.name.lower().endswith(_MEANT_AS_TEXT):
                return [Skip(file.name, "binary")]
            raise Unreadable("it has NUL bytes; remove them, or try --encoding utf-16")
        raw = chain([head], _pieces(stream))
        # Only an array is converted, and any other JSON is text like any other.
        if kind.module == "json_array" and self._start_of(head).lstrip()[:1] != b"[":
            kind = PLAIN
        if kind.is_converted:
            return self._convert(file, kind, self._as_utf8(raw))
        document = Document(file.name, 0)
        if in_place:
            # Only the start is checked, so that opening takes no longer for a larger file.
            self._start_of(head)
            document = Document(file.name, file.size_bytes, None, file.location, file.version)
            if file.location and not is_url(file.location):
                document = replace(
                    document, fingerprint=fingerprint(file.location, file.size_bytes)
                )
            pieces: Iterator[bytes] = raw
        else:
            pieces = self._as_utf8(raw)
        first = next(pieces)
        gaps = []
        try:
            document = replace(document, table=kind.layout(first))
        except Unreadable as cause:
            gaps.append(not_a_table(file.name, cause))
        return [self._keep(document, chain([first], pieces)), *gaps]

    def _convert(self, file: File, kind: Format, pieces: Iterable[bytes]) -> list[Found]:
        data = _whole(pieces, file.size_bytes)
        parts = self._converters.convert(kind, data) if kind.is_isolated else kind.convert(data)
        found: list[Found] = []
        for part in parts:
            match part:
                case Text():
                    document = Document(
                        file.name + part.part, 0, pages=part.pages, table=part.table
                    )
                    found.append(self._keep(document, [part.data]))
                case Skip():
                    found.append(Skip(file.name + part.name, part.why))
                case Gap():
                    found.append(Gap(file.name + part.what, part.why))
        return found

    def _is_binary(self, head: bytes) -> bool:
        # UTF-16 is full of NULs, but is text that its owner would miss.
        is_wide = self.encoding.startswith(("utf-16", "utf-32"))
        has_mark = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return b"\0" in head and not (is_wide or has_mark)

    def _start_of(self, head: bytes) -> bytes:
        """Lets pass a character that the head cuts in two."""
        return next(self._as_utf8([head]))

    def _as_utf8(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        texts = codecs.iterdecode(pieces, self.encoding)
        yield next(texts, "").removeprefix("\ufeff").encode()
        yield from map(str.encode, texts)


def _codec(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise UsageError(
            f"--encoding {encoding[:40]!r} is not a text encoding. Try cp1252, latin-1 or utf-16."
        ) from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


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
