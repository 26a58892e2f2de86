"""Reads the file of `--mask-terms`: a word or phrase on each line."""

import codecs
import os
from pathlib import Path

from frlm_protocol.errors import UsageError

MAX_BYTES = 2**20


def read_terms(path: str | os.PathLike[str], origin: str) -> list[str]:
    """A file that gave no terms, or wrong ones, would let through what its user meant to hide."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        why = getattr(error, "strerror", None) or error
        raise UsageError(f"{origin} names a file, and {os.fspath(path)!r:.200}: {why}") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"the file of {origin} is over the limit of {MAX_BYTES:,} bytes")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text or text.startswith("{\\rtf"):
        raise UsageError(f"the file of {origin} is not plain text in UTF-8; save it as that")
    cells = (cell for line in text.splitlines() for cell in _cells(line))
    if not (terms := [cell.strip() for cell in cells if any(map(str.isalnum, cell))]):
        raise UsageError(f"the file of {origin} has no terms; write one on each line")
    return list(dict.fromkeys(terms))


def _cells(line: str) -> list[str]:
    """Each part between commas is a term too, whether the line is a list or one name."""
    parts = line.replace("\t", ",").replace(";", ",").split(",")
    return [line, *parts] if len(parts) > 1 else parts
