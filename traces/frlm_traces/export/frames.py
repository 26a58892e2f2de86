"""The run file's format: a line with its version, framed records, and a SHA-256 of all that.

Nothing in it is compressed, so a file never takes much more room than its own size.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import IO

from msgspec import Struct

from frlm_protocol.codec import Decoder, encode
from frlm_protocol.errors import ProtocolError, StorageError
from frlm_protocol.runs import RunId
from frlm_traces.origins import ImportOrigin
from frlm_traces.spans import SpanId

VERSION = 1
MAX_FRAME_BYTES = 256 * 2**20
_FIRST_LINE = re.compile(rb"frlm run file ([0-9]{1,9})\n")


class Head(Struct, tag="Head"):
    """The first record. What the seal covers stays as the bytes that were sealed."""

    run: RunId
    program: str
    started: float
    ended: float | None
    spec: bytes
    result: bytes | None
    seal: tuple[bytes, bytes] | None
    origins: list[ImportOrigin]


class SpanRows(Struct, tag="SpanRows"):
    # The columns of the store's table, with the span's id for its key.
    rows: list[
        tuple[SpanId, int | None, int | None, str, int, int | None, str | None, bytes, bytes, bytes]
    ]


class Digests(Struct, tag="Digests"):
    rows: list[tuple[SpanId, bytes]]


class Texts(Struct, tag="Texts"):
    """Whole blobs."""

    values: list[bytes]


class BlobPiece(Struct, tag="Piece"):
    """Part of a large blob. An empty piece is the last."""

    data: bytes


Record = Head | SpanRows | Digests | Texts | BlobPiece
_RECORD: Decoder[Record] = Decoder(Record)


def write_frames(file: IO[bytes], records: Iterator[Record]) -> None:
    sha = hashlib.sha256()

    def write(data: bytes) -> None:
        sha.update(data)
        file.write(data)

    write(b"frlm run file %d\n" % VERSION)
    for frame in map(encode, records):
        if len(frame) > MAX_FRAME_BYTES:
            raise StorageError(f"the run has a record over the limit of {MAX_FRAME_BYTES:,} bytes")
        write(len(frame).to_bytes(4))
        write(frame)
    write(bytes(4))
    file.write(sha.digest())


def read_frames(file: IO[bytes]) -> Iterator[Record]:
    """Raises ProtocolError, which may be as late as after the last record."""
    line = file.readline(32)
    if not (match := _FIRST_LINE.fullmatch(line)):
        raise ProtocolError("it is not a run file; `frlm trace export` writes those")
    if (version := int(match[1])) != VERSION:
        raise ProtocolError(f"it has format {version}, and this frlm reads {VERSION}; upgrade frlm")
    sha = hashlib.sha256(line)

    def read(size_bytes: int) -> bytes:
        if len(data := file.read(size_bytes)) < size_bytes:
            raise ProtocolError("it is cut off or damaged; copy or export it again")
        sha.update(data)
        return data

    while size_bytes := int.from_bytes(read(4)):
        if size_bytes > MAX_FRAME_BYTES:
            raise ProtocolError(
                f"it is damaged: a record has {size_bytes:,} bytes, the limit {MAX_FRAME_BYTES:,}"
            )
        frame = read(size_bytes)
        try:
            record = _RECORD.decode(frame)
        except ProtocolError as error:
            raise ProtocolError(f"it is damaged: {error}") from None
        yield record
    if sha.digest() != read(sha.digest_size) or file.read(1):
        raise ProtocolError("it is damaged: its checksum is wrong; copy or export it again")
