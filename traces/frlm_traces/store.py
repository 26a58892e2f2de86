"""The SQLite database under FRLM_HOME, which any number of threads and processes may share."""

import errno
import fcntl
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from frlm_protocol.atomic import create_private
from frlm_protocol.errors import StorageError

VERSION = 2  # `migrations/N.sql` makes format N of the one before
REPLACEMENT = "journal.replacement"  # a link to the copy that is taking the database's place
_BUSY_TIMEOUT_S = 60
_ROWS_PER_STATEMENT = 512

Row = tuple[Any, ...]


class Store:
    def __init__(self, home: Path, path: Path | None = None) -> None:
        """`path` is that of the database, where it is not in its place in `home`."""
        self.home = home
        self._path = path or home / "journal.db"
        self._lock = threading.Lock()
        self._writing = threading.Lock()  # SQLite's own wait for a writer sleeps, then polls
        self._idle: list[sqlite3.Connection] = []
        with self.explained(), ExitStack() as on_failure:
            on_failure.push(self)
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._prepare()
            on_failure.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._idle:
            self._idle.pop().close()

    def query(self, sql: str, *parameters: object) -> list[Row]:
        with self._connection() as db:
            return db.execute(sql, parameters).fetchall()

    def pages(self, sql: str, page_rows: int) -> Iterator[list[Row]]:
        with self._connection() as db:
            cursor = db.execute(sql)
            while rows := cursor.fetchmany(page_rows):
                yield rows

    def used_bytes(self) -> int:
        tables = "pragma_page_count, pragma_freelist_count, pragma_page_size"
        return int(
            self.query(f"SELECT (page_count - freelist_count) * page_size FROM {tables}")[0][0]
        )

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """What the block writes is on disk when it ends, or not there at all."""
        with self._writing, self._connection() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def check(self) -> None:
        """Raises StorageError unless the database is still in its place and takes a write."""
        with self.transaction() as db:
            self._path.stat()
            (version,) = db.execute("PRAGMA user_version").fetchone()
            db.execute(f"PRAGMA user_version = {version:d}")

    def explained(self) -> AbstractContextManager[None]:
        return explained(self.home)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with self.explained():
            with self._lock:
                db = self._idle.pop() if self._idle else self._connect()
            try:
                yield db
            finally:
                self._idle.append(db)

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(
            self._path, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
        )
        try:
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA cache_size = -32768")
            # Each cache entry dirties a page of its own, so a longer log saves many rewrites.
            db.execute("PRAGMA wal_autocheckpoint = 8192")
        except sqlite3.Error:
            db.close()
            raise
        return db

    def _prepare(self) -> None:
        # SQLite's busy timeout does not cover the switch to WAL, so first runs take turns.
        with self._path.with_suffix(".lock").open("w") as lock, ExitStack() as held:
            fcntl.flock(lock, fcntl.LOCK_EX)
            finish_replacing(self._path.parent)
            create_private(self._path)
            db = held.enter_context(self._connection())
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise StorageError(
                    f"{self._path} has format {version}, and this frlm reads up to {VERSION}. "
                    "Upgrade frlm."
                )
            if version == 0:
                db.execute("PRAGMA journal_mode = WAL")
            if version < VERSION:
                folder = Path(__file__).with_name("migrations")
                steps = [(folder / f"{n + 1}.sql").read_text() for n in range(version, VERSION)]
                steps.append(f"PRAGMA user_version = {VERSION};")
                with db:  # which rolls all of it back if a step fails
                    db.executescript(f"BEGIN IMMEDIATE; {''.join(steps)} COMMIT;")


@contextmanager
def explained(home: Path) -> Iterator[None]:
    """Turns what the disk and SQLite raise into a StorageError that says what to do."""
    try:
        yield
    except (sqlite3.DatabaseError, OSError) as error:
        raise StorageError(f"cannot use the store in {home}: {error}. {_advice(error)}") from error


def _advice(error: Exception) -> str:
    code, number = getattr(error, "sqlite_errorcode", 0) & 0xFF, getattr(error, "errno", None)
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return (
            "Its journal.db is damaged. Restore that from a backup, or move it away to start "
            "again with no runs, invites or tokens."
        )
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return "Another process keeps it locked. Try again when that has ended."
    denied = errno.EACCES, errno.EPERM, errno.EROFS
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN) or number in denied:
        return "It is read-only to you. Make it writable, or set FRLM_HOME to another folder."
    full = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) or number in full:
        return (
            "Free some space there, or set FRLM_HOME to another folder. `frlm trace prune` and "
            "`delete` can free it while no conductor or run is going."
        )
    return "Restore it from a backup, or set FRLM_HOME to another folder."


def finish_replacing(home: Path) -> None:
    """Puts a copy that `full_disk` made in the database's place, again if a crash cut that short.

    Hold journal.lock, with no connection open.
    """
    if not (link := home / REPLACEMENT).is_symlink():
        return
    if not link.exists():
        link.unlink()
        raise StorageError(
            f"a deletion on a full disk was cut short, so {home / 'journal.db'} may be damaged. "
            "If frlm now says that it is, restore it from a backup."
        )
    with (copy := link.readlink()).open("rb") as source:
        for log in ("journal.db-wal", "journal.db-shm"):
            (home / log).unlink(missing_ok=True)
        with (home / "journal.db").open("r+b") as target:
            # In place, so that nothing else takes the room. Where that needs room too, as on a
            # copy-on-write file system, cutting the file first has freed some.
            target.truncate(min(copy.stat().st_size, (home / "journal.db").stat().st_size))
            shutil.copyfileobj(source, target)
            target.flush()
            os.fsync(target.fileno())
    link.unlink()
    copy.unlink()


def insert(db: sqlite3.Connection, statement: str, rows: Sequence[Row]) -> None:
    """Runs `statement VALUES ...` with many rows at a time.

    `executemany` gives up the GIL for each row, and waits 5 ms for it whenever the loop is busy.
    """
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        some = rows[start : start + _ROWS_PER_STATEMENT]
        marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        db.execute(f"{statement} VALUES {marks}", [value for row in some for value in row])
