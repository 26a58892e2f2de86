"""Turns bytes into UTF-8, and names the line at which they do not decode."""

import codecs
import re
from collections.abc import Iterable, Iterator

import webencodings

from frlm_conductor.contexts.readers.outcomes import Unreadable
from frlm_protocol.errors import UsageError

_LONE_CR = re.compile(rb"\r(?!\n)")


def codec_named(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise UsageError(
            f"--encoding {encoding[:40]!r} is not a text encoding. Try cp1252, latin-1 or utf-16."
        ) from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def as_utf8(pieces: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """A byte-order mark is dropped, and counts for more than `encoding`."""
    line = 1
    try:
        named = webencodings.Encoding(encoding, codecs.lookup(encoding))
        texts, _ = webencodings.iter_decode(pieces, named, errors="strict")
        for text in texts:
            line += text.count("\n")
            yield text.encode()
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(error.encoding, "replace").count("\n")
        raise Unreadable(undecodable(line, error.encoding.replace("charmap", encoding))) from None
    except UnicodeError:
        raise Unreadable(undecodable(line, encoding)) from None


def has_cr_line_ends(head: bytes) -> bool:
    """As older Mac programs save text. In any other file, a lone CR redraws a progress bar."""
    after = head.find(b"\r") + 1
    return 0 < after < len(head) and head.find(b"\n", 0, after + 1) < 0


def with_lf(pieces: Iterable[bytes]) -> Iterator[bytes]:
    held = b""  # a CR, until the next piece shows whether an LF follows
    for piece in pieces:
        text = held + piece
        held = b"\r" * text.endswith(b"\r")
        yield _LONE_CR.sub(b"\n", text.removesuffix(held))
    yield b"\n" * len(held)


def undecodable(line: int, encoding: str = "utf-8") -> str:
    return f"not {encoding.upper()} text at line {line}; name its encoding, as in --encoding cp1252"
