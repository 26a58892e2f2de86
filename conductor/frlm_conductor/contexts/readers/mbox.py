"""A mailbox as a folder of messages, `1.eml` and on."""

import io
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from frlm_conductor.contexts.readers.outcomes import Member, Unreadable

MAX_MESSAGE_BYTES = 512 * 2**20
_MAX_LINE_BYTES = 2**20  # a longer one is taken in parts
# With a time in it, since not every program escapes a line of the body that starts with "From".
_SEPARATOR = re.compile(rb"From (?:\S+ .{0,60}\d\d:\d\d.{0,60}|-? *)\r?\n")
_ESCAPE = re.compile(rb"(?m)^>(?=>*From )")


def members(stream: BinaryIO) -> Iterator[Member]:
    count = start = at = 0
    for line in iter(partial(stream.readline, _MAX_LINE_BYTES), b""):
        if _SEPARATOR.fullmatch(line):
            if count:
                yield _member(stream, count, start, at)
            count, start = count + 1, at + len(line)
        elif not count and line.strip():
            raise Unreadable("it does not start with a 'From ' line; end its name in .eml or .txt")
        at += len(line)
    if count:
        yield _member(stream, count, start, at)


def _member(stream: BinaryIO, number: int, start: int, end: int) -> Member:
    def open_message() -> BinaryIO:
        if end - start > MAX_MESSAGE_BYTES:
            raise Unreadable(f"over the limit of {MAX_MESSAGE_BYTES:,} bytes for a message")
        stream.seek(start)
        return io.BytesIO(_ESCAPE.sub(b"", stream.read(end - start)))

    return Member(f"{number}.eml", end - start, open_message)
