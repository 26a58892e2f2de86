"""Values stored once, by hash: small ones in the database, large ones as files beside it."""

import hashlib
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from frlm_protocol.atomic import PRIVATE, open_draft
from frlm_protocol.errors import StorageError
from frlm_traces.store import Store, insert

MAX_ROW_BYTES = 2**20
INSERT_BLOBS = "INSERT OR IGNORE INTO blobs"


def hash_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Blobs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.home = store.home
        self._folder = store.home / "blobs"

    def put(self, values: Sequence[bytes]) -> list[str]:
        """Stores the values in one commit, and gives their hashes."""
        rows = [self.row(value) for value in values]
        with self._store.transaction() as db:
            insert(db, INSERT_BLOBS, rows)
        return [digest for digest, _ in rows]

    def put_stream(self, pieces: Iterable[bytes]) -> str:
        """Stores a value that need not fit in memory."""
        digest = self._write(pieces)
        with self._store.transaction() as db:
            insert(db, INSERT_BLOBS, [(digest, None)])
        return digest

    def row(self, value: bytes) -> tuple[str, bytes | None]:
        """The row that stores `value`, for a caller who commits it with other rows."""
        if len(value) > MAX_ROW_BYTES:
            return self._write([value]), None
        return hash_of(value), value

    def take_files(self, other: "Blobs", only: Container[str] | None = None) -> None:
        """Moves another store's files here, for a caller who commits their rows."""
        for file in other._folder.glob("*"):
            self._folder.mkdir(exist_ok=True)
            if (only is None or file.name in only) and not (self._folder / file.name).exists():
                file.rename(self._folder / file.name)

    def mend_from(self, other: "Blobs") -> None:
        """Replaces files that are damaged or lost. A sound one stays, as a sandbox may have it."""
        for file in other._folder.glob("*"):
            if self.path(file.name) and not self._has_file(file.name):
                with self._store.explained():
                    file.rename(self._folder / file.name)

    def file_sizes(self) -> dict[str, int]:
        """The size in bytes of each blob that is a file, by its hash."""
        sizes = {}
        for file in self._folder.glob("[0-9a-f]*"):
            with suppress(FileNotFoundError):
                sizes[file.name] = file.stat().st_size
        return sizes

    def has(self, digest: str) -> bool:
        return bool(self._store.query("SELECT 1 FROM blobs WHERE hash = ?", digest))

    def path(self, digest: str) -> Path | None:
        """The blob's file, if it has one."""
        rows = self._store.query("SELECT 1 FROM blobs WHERE hash = ? AND data IS NULL", digest)
        return self._folder / digest if rows else None

    def read(self, digest: str, start: int = 0, end: int | None = None) -> bytes:
        rows = self._store.query("SELECT data FROM blobs WHERE hash = ?", digest)
        if not rows:
            raise StorageError(f"the store in {self._store.home} has no text with hash {digest}")
        data: bytes | None = rows[0][0]
        if data is not None:
            return data[start:end]
        with self._store.explained(), (self._folder / digest).open("rb") as file:
            file.seek(start)
            return file.read(-1 if end is None else max(0, end - start))

    def is_intact(self, digest: str) -> bool:
        """Whether the blob is there, and has this hash."""
        rows = self._store.query("SELECT CAST(data AS BLOB) FROM blobs WHERE hash = ?", digest)
        if not rows or rows[0][0] is not None:
            return bool(rows) and hash_of(rows[0][0]) == digest
        return self._has_file(digest)

    def _has_file(self, digest: str) -> bool:
        try:
            with (self._folder / digest).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == digest
        except OSError:
            return False

    def _write(self, pieces: Iterable[bytes]) -> str:
        sha = hashlib.sha256()
        with self._store.explained():
            self._folder.mkdir(exist_ok=True)
            with open_draft(self._folder, PRIVATE) as draft:
                for piece in pieces:
                    sha.update(piece)
                    draft.file.write(piece)
                if not self._has_file(sha.hexdigest()):
                    draft.publish(self._folder / sha.hexdigest())
        return sha.hexdigest()
