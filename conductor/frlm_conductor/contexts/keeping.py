"""Stores documents' text, and remembers what a file gave so that it is extracted only once."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import msgspec
from msgspec.structs import replace

from frlm_conductor.contexts.folders import Skip
from frlm_conductor.contexts.loading import Found
from frlm_conductor.contexts.sources import File
from frlm_protocol.contexts import Document, Gap
from frlm_traces.blobs import MAX_ROW_BYTES, Blobs, hash_of

_READERS_VERSION = 1  # raise it whenever a reader would give other text for the same file
_COMMIT_BYTES = 16 * 2**20


class Keeper:
    """Commits small texts in batches, and streams large ones. Threads may share it."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._lock = threading.RLock()
        self._batch: list[bytes] = []
        self._batch_bytes = 0

    def keep(self, document: Document, text: Iterable[bytes]) -> Document:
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


class _Entry(msgspec.Struct):
    """Its names are what follows the file's own, which depends on where the user stands."""

    version: str
    documents: list[Document]
    gaps: list[Gap]
    skips: list[Skip]


class Memory:
    """A small file for each extracted one. Losing any of them costs only time."""

    def __init__(self, folder: Path, blobs: Blobs, encoding: str) -> None:
        self._folder = folder
        self._blobs = blobs
        self._encoding = encoding

    def recall(self, file: File) -> list[Found] | None:
        try:
            entry = msgspec.json.decode(self._path(file).read_bytes(), type=_Entry)
        except (OSError, ValueError):
            return None
        is_stored = all(self._blobs.has(document.blob or "") for document in entry.documents)
        if entry.version != file.version or not is_stored:
            return None
        return [
            *(replace(each, name=file.name + each.name) for each in entry.documents),
            *(replace(each, what=file.name + each.what) for each in entry.gaps),
            *(Skip(file.name + each.name, each.why) for each in entry.skips),
        ]

    def remember(self, file: File, found: list[Found]) -> None:
        cut = len(file.name)
        entry = _Entry(
            file.version,
            [replace(each, name=each.name[cut:]) for each in found if isinstance(each, Document)],
            [replace(each, what=each.what[cut:]) for each in found if isinstance(each, Gap)],
            [Skip(each.name[cut:], each.why) for each in found if isinstance(each, Skip)],
        )
        # A file that gave nothing is tried again, since the cause may have been the machine's.
        if file.version and entry.documents and all(each.blob for each in entry.documents):
            with suppress(OSError):
                self._folder.mkdir(exist_ok=True)
                self._path(file).write_bytes(msgspec.json.encode(entry))

    @staticmethod
    def forget(folder: Path, freed: set[str]) -> None:
        """Removes the entries that name any of these blobs."""
        for path in folder.glob("*"):
            with suppress(OSError, ValueError):
                entry = msgspec.json.decode(path.read_bytes(), type=_Entry)
                if any(document.blob in freed for document in entry.documents):
                    path.unlink()

    def _path(self, file: File) -> Path:
        key = f"{_READERS_VERSION} {self._encoding} {file.location}"
        return self._folder / hash_of(os.fsencode(key))
