"""Objects under `s3://` and `gs://` prefixes: listed, and read by byte range at a pinned ETag."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from functools import lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from frlm_protocol.contexts import Gap
from frlm_protocol.errors import InputChanged, UsageError
from frlm_protocol.extras import missing_extra

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer
    from obstore.store import ClientConfig, ObjectStore, RetryConfig

MAX_RETRIES = 3
_RETRY_WITHIN = timedelta(seconds=30)
_BUFFER_BYTES = 64 * 2**10
_ODD_KEY = re.compile(r'Path "(.*?)"(?: contained empty|: Encountered illegal)', re.I | re.DOTALL)
_NO_PATH = re.compile(r"(?:^|/)\.{0,2}(?:/|$)|[\x00-\x1f\x7f]")


class Object(NamedTuple):
    url: str
    relative: str  # to the prefix; empty for an object that was named outright
    size_bytes: int
    version: str


class _Key(NamedTuple):
    key: str
    size_bytes: int
    version: str


def is_url(path: str) -> bool:
    return path.startswith(("s3://", "gs://"))


def listing(url: str) -> Iterator[Object | Gap]:
    """The object at `url`, or else those under it as a folder."""
    from obstore.exceptions import PermissionDeniedError

    bucket, key = _split(url)
    prefix = f"{key.rstrip('/')}/" if key else ""
    with _explained(url):
        refusal = None
        if key and key != prefix:
            try:
                meta = _store(bucket).head(key)
            except FileNotFoundError:
                pass
            except PermissionDeniedError as error:  # a policy may allow only what lies under it
                refusal = error
            else:
                yield Object(url, "", meta["size"], meta["e_tag"] or "")
                return
        for found in _keys(bucket, prefix):
            refusal = None
            if isinstance(found, Gap):
                yield found
            elif found.size_bytes:  # an empty one is most often a console's marker for a folder
                name = f"{bucket}/{found.key}"
                yield Object(name, found.key[len(prefix) :], found.size_bytes, found.version)
        if refusal:
            raise refusal


def _keys(bucket: str, prefix: str) -> Iterator[_Key | Gap]:
    """obstore refuses a whole page of a listing if one key in it is no path, such as `a//b`."""
    from obstore.exceptions import BaseError

    last = None
    try:
        for (meta,) in _store(bucket).list(prefix or None, chunk_size=1):
            yield _Key(last := meta["path"], meta["size"], meta["e_tag"] or "")
    except (BaseError, ValueError) as error:
        if not (odd := _ODD_KEY.search(str(error))):
            raise
        if bucket.startswith("s3://") and find_spec("botocore"):
            yield from _keys_by_botocore(bucket, prefix, last)
            return
        why = f"it is listed only as far as {last!r}" if last else "it cannot be listed"
        why += f", because of the key {odd[1][:200]!r}; rename that, or name narrower prefixes"
        if bucket.startswith("s3://"):
            why += f". {missing_extra('files', 'Passing over it')}"
        yield Gap(f"{bucket}/{prefix}", why)


def _keys_by_botocore(bucket: str, prefix: str, after: str | None) -> Iterator[_Key]:
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session

    try:
        client = Session().create_client(
            "s3", os.environ.get("AWS_REGION"), endpoint_url=os.environ.get("AWS_ENDPOINT")
        )
        with closing(client):
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=bucket.removeprefix("s3://"), Prefix=prefix, StartAfter=after or ""
            )
            for each in (each for page in pages for each in page.get("Contents", ())):
                yield _Key(each["Key"], each["Size"], each["ETag"])
    except (BotoCoreError, ClientError) as error:
        raise OSError(error) from None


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
    """It and its reads raise OSError, since the fault may be this one object's."""
    if _NO_PATH.search(_split(found.url)[1]):
        raise OSError("its key has //, a . or .. part, or a control character; rename it")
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
        try:
            data = read(self._object.url, self._object.version, self._at, end)
        except InputChanged:
            raise OSError("it changed while it was being read; try again") from None
        except UsageError as error:
            if "InvalidObjectState" in str(error):
                raise OSError("it is in archive storage; restore it first") from None
            raise OSError(str(error).partition(f"{self._object.url[:200]!r}: ")[2]) from None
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

    options: ClientConfig | None = None
    if bucket.startswith("gs://"):
        # Without the header, GCS unpacks an object that has gzip encoding, and ignores ranges.
        # Any options replace obstore's own for GCS, which the others restate.
        options = {"default_headers": {"Accept-Encoding": "gzip"}, "allow_http": True}
        if proxy := os.environ.get("GOOGLE_PROXY_URL"):
            options["proxy_url"] = proxy
    retries: RetryConfig = {"max_retries": MAX_RETRIES, "retry_timeout": _RETRY_WITHIN}
    return from_url(bucket, retry_config=retries, client_options=options)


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
