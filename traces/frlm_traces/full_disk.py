"""Deleting from a store whose disk is full.

SQLite needs room even to delete, since it first logs each page that it changes. So the database is
copied to another file system and changed there, and the smaller copy then takes its place.
"""

import fcntl
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from frlm_traces.store import REPLACEMENT, Store, explained, finish_replacing

_SPARE_BYTES = 2**20
_OTHER_FOLDERS = ("/var/tmp", "/dev/shm")  # after the temporary folder; one on a disk is safer


@contextmanager
def open_to_free_space(home: Path) -> Iterator[Store]:
    """The store itself if it has room, is open elsewhere, or has nowhere to be copied to."""
    with ExitStack() as held:
        with explained(home):
            path = _copy_away(home, held)
        if path is None:
            held.close()
            with Store(home) as store:
                yield store
            return
        with _Copy(home, path) as copy:
            yield copy
        if copy.is_changed:
            with explained(home):
                (home / REPLACEMENT).symlink_to(path)
                finish_replacing(home)


class _Copy(Store):
    def __init__(self, home: Path, path: Path) -> None:
        self.is_changed = False
        super().__init__(home, path)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with super().transaction() as db:
            yield db
        self.is_changed = True

    def _connect(self) -> sqlite3.Connection:
        db = super()._connect()
        db.execute("PRAGMA temp_store = MEMORY")  # SQLite's own folder may be on the full disk
        return db


def _copy_away(home: Path, held: ExitStack) -> Path | None:
    """Until `held` closes, no process can open the store."""
    size_bytes = sum(path.stat().st_size for path in home.glob("journal.db*")) + _SPARE_BYTES
    if shutil.disk_usage(home).free > size_bytes or not (home / "journal.db").exists():
        return None
    if (room := _room_elsewhere(home, 3 * size_bytes)) is None:
        return None
    fcntl.flock(held.enter_context((home / "journal.lock").open("w")), fcntl.LOCK_EX)
    finish_replacing(home)
    path = Path(tempfile.mkdtemp(dir=room, prefix="frlm-")) / "journal.db"

    @held.callback
    def remove() -> None:
        if not (home / REPLACEMENT).is_symlink():  # or it is the only whole copy
            shutil.rmtree(path.parent, ignore_errors=True)

    with closing(sqlite3.connect(home / "journal.db", timeout=0)) as db:
        # This also does without the file in which SQLite indexes its log, and so without room.
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        try:
            db.execute("PRAGMA user_version")
        except sqlite3.OperationalError:  # another process has it open
            return None
        with closing(sqlite3.connect(path)) as copy:
            db.backup(copy)
    return path


def _room_elsewhere(home: Path, size_bytes: int) -> str | None:
    folders = [*_OTHER_FOLDERS]
    with suppress(OSError):  # it finds none if all are full
        folders.insert(0, tempfile.gettempdir())
    for folder in folders:
        with suppress(OSError):
            is_other = Path(folder).stat().st_dev != home.stat().st_dev
            if is_other and shutil.disk_usage(folder).free > size_bytes:
                return folder
    return None
