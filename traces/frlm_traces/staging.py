"""A scratch store for a run's text until the run is accepted.

Text that is read or uploaded goes here, and reaches the journal only when its run starts. So an
estimate or a refused run is undone by removing one folder, however large the journal is.
"""

import fcntl
import json
import os
import shutil
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from frlm_protocol.atomic import locked_folder
from frlm_protocol.errors import StorageError, UsageError
from frlm_traces.blobs import INSERT_BLOBS, Blobs, hash_of
from frlm_traces.store import Store, insert

FOLDER = "staging"  # in FRLM_HOME
_PAGE_ROWS = 64
_SCHEMA = """
CREATE TABLE IF NOT EXISTS blobs (hash TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS uploads (client, hash, size, PRIMARY KEY (client, hash)) WITHOUT ROWID;
"""


class Staging(Store):
    """All who open it for the same client and run share it, and the last to leave removes it."""

    def __init__(self, main: Store, client: str, run: str) -> None:
        self._main = main
        folder = main.home / FOLDER / hash_of(f"{client} {run}".encode())[:32]
        with main.explained(), _taking_turns(folder.parent):
            folder.mkdir(mode=0o700, exist_ok=True)
            self._in_use = os.open(folder, os.O_RDONLY)
            fcntl.flock(self._in_use, fcntl.LOCK_SH)
        try:
            super().__init__(folder)
        except BaseException:
            os.close(self._in_use)
            raise
        self.blobs: Blobs = _StagedBlobs(self, Blobs(main))

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        os.close(self._in_use)
        remove_unused(self._main.home)

    def discard(self) -> None:
        """Removes it now, whoever else has it open."""
        with suppress(OSError), _taking_turns(self.home.parent):
            _remove(self.home)

    def keep(self, digests: Collection[str]) -> None:
        """Moves these texts to the main store. Hold a `Pin` until a run names them."""
        these = "hash IN (SELECT value FROM json_each(?))"
        wanted = json.dumps([*digests])
        Blobs(self._main).mend_from(self.blobs)
        with self._main.transaction() as db, self._connection() as staged:
            lacking = "SELECT value FROM json_each(?) WHERE value NOT IN (SELECT hash FROM blobs)"
            new = [digest for (digest,) in db.execute(lacking, [wanted])]
            if staged.execute(lacking, [json.dumps(new)]).fetchall():
                raise UsageError("the run's text did not all reach the conductor; start it again")
            found = staged.execute(f"SELECT * FROM blobs WHERE {these}", [json.dumps(new)])
            while rows := found.fetchmany(_PAGE_ROWS):
                insert(db, INSERT_BLOBS, rows)
            uploads = staged.execute(f"SELECT * FROM uploads WHERE {these}", [wanted]).fetchall()
            insert(db, "INSERT OR IGNORE INTO uploads", uploads)
            Blobs(self._main).take_files(self.blobs, set(new))

    def explained(self) -> AbstractContextManager[None]:
        """An error names FRLM_HOME, which is what the user can do something about."""
        return self._main.explained()

    def _connect(self) -> sqlite3.Connection:
        db = super()._connect()
        # Nothing here needs to outlast a crash.
        db.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY;")
        db.execute("PRAGMA page_size = 65536")  # texts go in and out in far fewer system calls
        return db

    def _prepare(self) -> None:
        with self._connection() as db:
            db.executescript(_SCHEMA)


class _StagedBlobs(Blobs):
    def __init__(self, staging: Staging, main: Blobs) -> None:
        super().__init__(staging)
        self._main = main

    def has(self, digest: str) -> bool:
        """A text that only the main store has is copied here, where no deletion can take it."""
        if super().has(digest):
            return True
        if not self._main.is_intact(digest):
            return False
        try:
            if file := self._main.path(digest):
                self._folder.mkdir(exist_ok=True)
                os.link(file, self._folder / digest)
            row = digest, None if file else self._main.read(digest)
        except (OSError, StorageError):
            return False  # then it is read or uploaded again
        with self._store.transaction() as db:
            insert(db, INSERT_BLOBS, [row])
        return True


def remove_unused(home: Path) -> None:
    """Removes each staging folder that no process has open, such as one that a crash left."""
    with suppress(OSError), _taking_turns(home / FOLDER):
        for folder in list((home / FOLDER).iterdir()):
            with suppress(OSError), locked_folder(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                _remove(folder)


def _remove(folder: Path) -> None:
    # Under another name, it is out of reach of a reading thread that Ctrl-C left behind.
    shutil.rmtree(folder.rename(folder.with_suffix(".gone")))


@contextmanager
def _taking_turns(parent: Path) -> Iterator[None]:
    parent.mkdir(mode=0o700, exist_ok=True)
    with locked_folder(parent, fcntl.LOCK_EX):
        yield
