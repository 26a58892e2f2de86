"""The runs that a store holds."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec

from frlm_protocol.codec import Decoder, encode
from frlm_protocol.errors import UsageError
from frlm_protocol.runs import RunResult, RunSpec
from frlm_traces.store import Row, Store

_SPEC = Decoder(RunSpec)
_RESULT = Decoder(RunResult)
_COLUMNS = "number, id, client, query, program, started, ended, result"


@dataclass(frozen=True)
class Entry:
    number: int
    run: str
    client: str
    query: str
    program: str
    started: float
    ended: float | None
    result: RunResult | None


class Catalog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._locks = store.home / "running"

    def add(self, run: str, client: str, spec: RunSpec) -> Entry:
        program = spec.program or (None if spec.root_model else spec.rootless)
        name = program.name if program else "root loop"
        with self._store.transaction() as db:
            added = db.execute(
                "INSERT OR IGNORE INTO runs (id, client, query, program, started, spec) "
                "VALUES (?,?,?,?,?,?)",
                (run, client, spec.query[:1000], name, time.time(), encode(spec)),
            ).rowcount
        if not added:
            raise UsageError(f"there is already a run {run}")
        return self.find(run)

    def finish(self, result: RunResult) -> None:
        with self._store.transaction() as db:
            db.execute(
                "UPDATE runs SET ended = ?, result = ? WHERE id = ?",
                (time.time(), encode(result), result.run),
            )

    def newest_first(self) -> list[Entry]:
        rows = self._store.query(f"SELECT {_COLUMNS} FROM runs ORDER BY number DESC")
        return [_entry(row) for row in rows]

    def find(self, name: str, client: str | None = None) -> Entry:
        """The run that an id, the start of one, or `last` names, among one client's or all."""
        start = "" if name == "last" else name or "?"
        rows = self._store.query(
            f"SELECT {_COLUMNS} FROM runs WHERE substr(id, 1, ?) = ? "
            "AND client = coalesce(?, client) ORDER BY number DESC LIMIT 2",
            len(start),
            start,
            client,
        )
        if not rows:
            raise UsageError(f"there is no run {name!r}; `frlm trace list` shows them")
        if start and len(rows) > 1:
            raise UsageError(f"more than one run starts with {name!r}; give more of the id")
        return _entry(rows[0])

    def spec(self, run: str) -> RunSpec:
        return _SPEC.decode(self._store.query("SELECT spec FROM runs WHERE id = ?", run)[0][0])

    def describe(self, entry: Entry) -> dict[str, Any]:
        return {
            "run": entry.run,
            "status": self.status(entry),
            "query": entry.query,
            "program": entry.program,
            "started": entry.started,
            "ended": entry.ended,
            "usage": entry.result and msgspec.to_builtins(entry.result.usage),
        }

    def status(self, entry: Entry) -> str:
        if entry.result:
            return entry.result.status
        try:
            with (self._locks / entry.run).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return "running"
        except FileNotFoundError:
            pass
        return "interrupted"

    @contextmanager
    def running(self, run: str) -> Iterator[None]:
        """Marks a run as live in this process. The mark is a lock, so it goes with a crash too."""
        with self._store.explained():
            self._locks.mkdir(exist_ok=True)
            lock = (self._locks / run).open("a")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"run {run} is still going in another process") from None
            try:
                yield
            finally:
                (self._locks / run).unlink(missing_ok=True)


def _entry(row: Row) -> Entry:
    number, run, client, query, program, started, ended, result = row
    return Entry(
        number, run, client, query, program, started, ended, result and _RESULT.decode(result)
    )
