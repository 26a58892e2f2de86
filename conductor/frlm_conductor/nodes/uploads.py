"""Contexts that clients on other machines upload."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import IO

from frlm_protocol.contexts import Manifest
from frlm_protocol.errors import UsageError
from frlm_traces.blobs import Blobs
from frlm_traces.store import Store, insert

MAX_UPLOAD_BYTES = 64 * 2**30
_COPY_BYTES = 2**20


class Uploads:
    """One link's. A hash alone gives a client no right to a text that another has stored."""

    def __init__(self, store: Store, client: str) -> None:
        self._store = store
        self._client = client
        self._draft: IO[bytes] | None = None

    def missing(self, blobs: Sequence[str]) -> list[str]:
        return [blob for blob in blobs if self._size(blob) is None]

    def put(self, values: Sequence[bytes]) -> None:
        self._note(list(zip(Blobs(self._store).put(values), map(len, values), strict=True)))

    def put_piece(self, data: bytes) -> None:
        with self._store.explained():
            if self._draft is None:
                self._draft = tempfile.TemporaryFile(dir=self._store.home)  # noqa: SIM115
            size = self._draft.tell() + self._draft.write(data)
            if size > MAX_UPLOAD_BYTES:
                self.close()
                raise UsageError(f"an uploaded file is at most {MAX_UPLOAD_BYTES:,} bytes")
            if not data:
                self._draft.seek(0)
                pieces = iter(partial(self._draft.read, _COPY_BYTES), b"")
                self._note([(Blobs(self._store).put_stream(pieces), size)])
                self.close()

    def check(self, manifest: Manifest) -> None:
        for document in manifest.documents:
            if document.path or self._size(document.blob or "") != document.size_bytes:
                raise UsageError(f"{document.name} was not uploaded by this client")

    def close(self) -> None:
        if self._draft:
            # Closing writes out the buffer, which a full disk refuses and nobody wants any more.
            with suppress(OSError):
                self._draft.close()
            self._draft = None

    def _size(self, blob: str) -> int | None:
        sql = "SELECT size FROM uploads WHERE client = ? AND hash = ?"
        rows = self._store.query(sql, self._client, blob)
        return rows[0][0] if rows else None

    def _note(self, blobs: list[tuple[str, int]]) -> None:
        with self._store.transaction() as db:
            insert(db, "INSERT OR IGNORE INTO uploads", [(self._client, *blob) for blob in blobs])
