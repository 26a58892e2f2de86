"""Stores documents' text as blobs."""

import threading
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec.structs import replace

from frlm_protocol.contexts import Document
from frlm_traces.blobs import MAX_ROW_BYTES, Blobs, hash_of

_COMMIT_BYTES = 16 * 2**20


class TextWriter:
    """Commits small texts in batches, and streams large ones. Threads may share it."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._lock = threading.RLock()
        self._batch: list[bytes] = []
        self._batch_bytes = 0

    def write(self, document: Document, text: Iterable[bytes]) -> Document:
        if document.path:
            return document
        size_bytes = 0

        def counted() -> Iterator[bytes]:
            nonlocal size_bytes
            for piece in text:
                size_bytes += len(piece)
                yield piece

        pieces, start = counted(), []
        for piece in pieces:
            start.append(piece)
            if size_bytes > MAX_ROW_BYTES:
                blob = self._blobs.put_stream(chain(start, pieces))
                break
        else:
            blob = self._add(b"".join(start))
        return replace(document, size_bytes=size_bytes, blob=blob)

    def commit(self) -> None:
        with self._lock:
            if self._batch:
                self._blobs.put(self._batch)
            self._batch, self._batch_bytes = [], 0

    def _add(self, data: bytes) -> str:
        with self._lock:
            self._batch.append(data)
            self._batch_bytes += len(data)
            if self._batch_bytes >= _COMMIT_BYTES:
                self.commit()
        return hash_of(data)
