"""The files that a run has saved: what they may be called, and how many and large they may be."""

import re
import unicodedata
from collections.abc import Iterable

from frlm_protocol.errors import UsageError
from frlm_protocol.runs import SavedFile
from frlm_protocol.sessions import MAX_FILE_BYTES

MAX_FILES = 100
MAX_TOTAL_BYTES = 64 * 2**20
MAX_NAME_BYTES = 200

_PART = re.compile(r"[^.\\:][^\\:]*")


def check_file(name: str, size_bytes: int, others: Iterable[SavedFile]) -> None:
    """Raises UsageError unless it can lie in a folder beside the others, on any file system."""
    fits = name.isprintable() and len(name.encode()) <= MAX_NAME_BYTES
    if not (fits and all(map(_PART.fullmatch, name.split("/")))):
        raise UsageError(
            f"{name[:80]!r} cannot be a result's name. Give a relative path such as "
            f"'charts/sales.png', of at most {MAX_NAME_BYTES} bytes, with no part that starts "
            "with a dot"
        )
    others = [each for each in others if each.name != name]
    for other in others:
        shorter, longer = sorted((_folded(name), _folded(other.name)), key=len)
        if longer.startswith(shorter):
            raise UsageError(f"{name!r} would take the place of {other.name!r}; name it otherwise")
    total_bytes = size_bytes + sum(each.size_bytes for each in others)
    if len(others) >= MAX_FILES or size_bytes > MAX_FILE_BYTES or total_bytes > MAX_TOTAL_BYTES:
        raise UsageError(
            f"a run saves at most {MAX_FILES} files, of {MAX_FILE_BYTES:,} bytes each and "
            f"{MAX_TOTAL_BYTES:,} in all"
        )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold() + "/"
