"""Objects under `s3://` and `gs://` prefixes: listed, and read by byte range at a pinned ETag."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from frlm_protocol.errors import InputChanged, UsageError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer
    from obstore.store import ObjectStore

MAX_RETRIES = 3
_RETRY_WITHIN = timedelta(seconds=30)
_BUFFER_BYTES = 64 * 2**10


class Object(NamedTuple):
    url: str
    relative: str  # to the prefix; empty for an object that was named outright
    size_bytes: int
    version: str


def is_url(path: str) -> bool:
    return path.startswith(("s3://", "gs://"))


def listing(url: str) -> Iterator[Object]:
    """The object at `url`, or else those under it as a folder."""
    bucket, key = _split(url)
    prefix = f"{key.rstrip('/')}/" if key else ""
    with _explained(url):
        store = _store(bucket)
        if key and key != prefix:
            try:
                meta = store.head(key)
            except FileNotFoundError:
                pass
            else:
                yield Object(url, "", meta["size"], meta["e_tag"] or "")
                return
        for batch in store.list(prefix or None):
            for meta in batch:
                # An empty object is most often the marker that a console makes for a folder.
                if meta["size"]:
                    path, version = meta["path"], meta["e_tag"] or ""
                    yield Object(f"{bucket}/{path}", path[len(prefix) :], meta["size"], version)


def read(url: str, version: str | None, start: int, end: int) -> bytes:
    if start >= end:
        return b""
    bucket, key = _split(url)
    with _explained(url):
        found = _store(bucket).get(
            key, options={"range": (start, end), "if_match": version or None}
        )
        return bytes(found.bytes())


def open_object(found: Object) -> BinaryIO:
    return io.BufferedReader(_Ranges(found), _BUFFER_BYTES)


class _Ranges(io.RawIOBase):
    def __init__(self, found: Object) -> None:
        self._object = found
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._object.size_bytes)[whence])
        return self._at

    def tell(self) -> int:
        return self._at

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        end = min(self._at + len(view), self._object.size_bytes)
        data = read(self._object.url, self._object.version, self._at, end)
        view[: len(data)] = data
        self._at += len(data)
        return len(data)


def _split(url: str) -> tuple[str, str]:
    """The bucket's URL, and the key. Not a URL parser's job: a key may hold ?, # and %."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", key


@lru_cache(64)
def _store(bucket: str) -> "ObjectStore":
    """Credentials, region and endpoint come from the provider's usual variables."""
    from obstore.store import from_url

    return from_url(
        bucket, retry_config={"max_retries": MAX_RETRIES, "retry_timeout": _RETRY_WITHIN}
    )


@contextmanager
def _explained(url: str) -> Iterator[None]:
    from obstore.exceptions import BaseError, PreconditionError

    try:
        yield
    except PreconditionError:
        raise InputChanged(f"{url!r} has changed since the run began. Start a new run.") from None
    except (BaseError, OSError, ValueError) as error:
        cause = " ".join(str(error).partition("Debug source")[0].split())[:400]
        raise UsageError(
            f"cannot read {url[:200]!r}: {cause}. "
            "Check the name, and the credentials and region in the environment."
        ) from None
