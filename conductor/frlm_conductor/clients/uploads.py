"""Contexts that clients on other machines upload."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO

from frlm_protocol.contexts import Manifest
from frlm_protocol.errors import UsageError
from frlm_traces.staging import Staging
from frlm_traces.store import Store, insert

MAX_UPLOAD_BYTES = 64 * 2**30
_COPY_BYTES = 2**20


class Uploads:
    """One link's uploads. Knowing a hash gives a client no right to another client's text."""

    def __init__(self, store: Store, client: str) -> None:
        self._store = store
        self._client = client
        self._draft: IO[bytes] | None = None
        self._run: str | None = None
        self._staged: Staging | None = None
        self._open = ExitStack()

    def missing(self, run: str, blobs: Sequence[str]) -> list[str]:
        """Uploads on this link are for `run` from now on."""
        if run != self._run:
            self.close()
            self._staged = self._open.enter_context(Staging(self._store, self._client, run))
            self._run = run
        sizes = {blob: self._size(self._store, blob) for blob in blobs}
        has = self._staging().blobs.has
        known = {blob: size for blob, size in sizes.items() if size is not None and has(blob)}
        self._note(list(known.items()))
        return [blob for blob in blobs if blob not in known]

    def put(self, values: Sequence[bytes]) -> None:
        self._note(list(zip(self._staging().blobs.put(values), map(len, values), strict=True)))

    def put_piece(self, data: bytes) -> None:
        with self._store.explained():
            if self._draft is None:
                self._draft = tempfile.TemporaryFile(dir=self._store.home)  # noqa: SIM115
            size = self._draft.tell() + self._draft.write(data)
            if size > MAX_UPLOAD_BYTES:
                self._drop_draft()
                raise UsageError(f"an uploaded file is at most {MAX_UPLOAD_BYTES:,} bytes")
            if not data:
                self._draft.seek(0)
                pieces = iter(partial(self._draft.read, _COPY_BYTES), b"")
                self._note([(self._staging().blobs.put_stream(pieces), size)])
                self._drop_draft()

    def check(self, manifest: Manifest, staging: Staging) -> None:
        for document in manifest.stored():
            if document.path or self._size(staging, document.blob or "") != document.size_bytes:
                raise UsageError(f"{document.name} was not uploaded by this client")
        if any(each.path for each in manifest.pictures):
            raise UsageError("a client on another machine names no file of the conductor's")

    def close(self) -> None:
        self._drop_draft()
        self._open.close()
        self._run = self._staged = None

    def _staging(self) -> Staging:
        if self._staged is None:
            raise UsageError("an upload starts with Have, which names its run")
        return self._staged

    def _drop_draft(self) -> None:
        if self._draft:
            # Closing writes out the buffer, which a full disk refuses and nobody wants any more.
            with suppress(OSError):
                self._draft.close()
            self._draft = None

    def _size(self, store: Store, blob: str) -> int | None:
        sql = "SELECT size FROM uploads WHERE client = ? AND hash = ?"
        rows = store.query(sql, self._client, blob)
        return rows[0][0] if rows else None

    def _note(self, blobs: list[tuple[str, int]]) -> None:
        with self._staging().transaction() as db:
            insert(db, "INSERT OR IGNORE INTO uploads", [(self._client, *blob) for blob in blobs])
