"""Which requests a provider looks at: fresh ones, once each, from whom and as often as it may."""

import sqlite3
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from frlm_protocol.atomic import create_private
from frlm_protocol.errors import StorageError
from frlm_protocol.nostr.events import Event

VERSION = 1  # of its database
MAX_AGE_S = 60  # either way, since clocks differ
KEY_SHARE = 4  # one unlisted key gets at most this fraction of the rate
_MINUTE_S = 60


@dataclass(frozen=True)
class Audience:
    listed: frozenset[str] = frozenset()
    rate: int = 0  # requests in a minute, from all other keys together


class Gate:
    """What it has let in is on disk, so that a restart repeats no request and resets no rate."""

    def __init__(self, audience: Audience, db: sqlite3.Connection) -> None:
        self._audience = audience
        self._db = db
        rows = db.execute("SELECT time, key FROM taken ORDER BY time")
        self._recent = deque[tuple[float, str]](r for r in rows if r[1] not in audience.listed)

    def admits(self, job: Event, now: float) -> bool:
        is_listed = job.pubkey in self._audience.listed
        if not now - MAX_AGE_S <= job.created_at <= now + MAX_AGE_S:
            return False
        if not (is_listed or self._has_room(job.pubkey, now)):
            return False
        with self._db as db:
            db.execute("DELETE FROM taken WHERE time < ?", (now - 2 * MAX_AGE_S,))
            row = job.id, job.pubkey, now
            is_new = db.execute("INSERT OR IGNORE INTO taken VALUES (?,?,?)", row).rowcount == 1
        if is_new and not is_listed:
            self._recent.append((now, job.pubkey))
        return is_new

    def _has_room(self, key: str, now: float) -> bool:
        recent, rate = self._recent, self._audience.rate
        while recent and recent[0][0] <= now - _MINUTE_S:
            recent.popleft()
        if len(recent) >= rate:
            return False
        return sum(each == key for _, each in recent) < max(1, rate // KEY_SHARE)


@contextmanager
def open_gate(audience: Audience, path: Path) -> Iterator[Gate]:
    try:
        with suppress(OSError):  # which SQLite meets too, and reports
            create_private(path)
        with closing(sqlite3.connect(path)) as db:
            if db.execute("PRAGMA user_version").fetchone()[0] > VERSION:
                raise StorageError(f"{path} is from a later frlm; upgrade this one")
            db.executescript(
                f"PRAGMA user_version = {VERSION};"
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS taken (id TEXT PRIMARY KEY, key TEXT, time REAL);"
                "CREATE INDEX IF NOT EXISTS by_time ON taken (time);"
            )
            yield Gate(audience, db)
    except sqlite3.Error as error:
        raise StorageError(f"cannot keep the requests served in {path}: {error}") from error
