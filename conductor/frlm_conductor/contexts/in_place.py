"""Reads a file that was not copied, and tells one that has only grown from one that has changed."""

import hashlib
import os
from pathlib import Path

from frlm_protocol.contexts import Document, version_of
from frlm_protocol.errors import InputChanged

_SAMPLES = 32
_SAMPLE_BYTES = 1024


def fingerprint(path: str, size_bytes: int) -> str:
    """A hash of evenly spaced parts of the file's first `size_bytes`, both ends among them."""
    with Path(path).open("rb", buffering=0) as file:
        return _fingerprint(file.fileno(), size_bytes)


def read(source: Document, start: int, end: int) -> tuple[bytes, bool]:
    """The bytes, and whether the file has grown since it was listed. Raises InputChanged."""
    assert source.path is not None
    try:
        with Path(source.path).open("rb") as file:
            file.seek(start)
            data = file.read(end - start)
            # Taken after the read, so that a write during it is seen too.
            status = os.fstat(file.fileno())
            if version_of(status) == source.version:
                return data, False
            is_longer = status.st_size > source.size_bytes
            if is_longer and _fingerprint(file.fileno(), source.size_bytes) == source.fingerprint:
                return data, True
    except OSError as error:
        raise InputChanged(
            f"cannot read {source.name!r} any more ({error.strerror}): it has changed or moved "
            "since the run began. Put it back, or start a new run."
        ) from None
    raise InputChanged(
        f"{source.name!r} has changed since the run began: it was rewritten, truncated or "
        "rotated. Start a new run, on a copy if that may happen again."
    )


def _fingerprint(descriptor: int, size_bytes: int) -> str:
    length = min(_SAMPLE_BYTES, size_bytes)
    starts = ((size_bytes - length) * number // (_SAMPLES - 1) for number in range(_SAMPLES))
    return hashlib.sha256(b"".join(os.pread(descriptor, length, at) for at in starts)).hexdigest()
