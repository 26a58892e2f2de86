"""The runs that a store holds."""

import time

from msgspec import Struct

from frlm_protocol.codec import Decoder, encode
from frlm_protocol.errors import UsageError
from frlm_protocol.runs import RunResult, RunSpec, RunSummary
from frlm_traces.run_lock import RunLock
from frlm_traces.store import Row, Store

MAX_LISTED = 10_000
_SPEC = Decoder(RunSpec)
_RESULT = Decoder(RunResult)
_COLUMNS = "number, id, client, query, program, started, ended, result"


class Entry(Struct, frozen=True):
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

    def add(self, run: str, client: str, spec: RunSpec) -> Entry:
        name = spec.top_program.name if spec.top_program else "root loop"
        with self._store.transaction() as db:
            added = db.execute(
                "INSERT OR IGNORE INTO runs (id, client, query, program, started, spec, team) "
                "VALUES (?1,?2,?3,?4,?5,?6, (SELECT team FROM users WHERE id = ?2))",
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

    def amend(self, result: RunResult) -> None:
        """Replaces the result of a run, unless it has been resumed meanwhile."""
        with self._store.transaction() as db:
            db.execute(
                "UPDATE runs SET result = ? WHERE id = ? AND ended IS NOT NULL",
                (encode(result), result.run),
            )

    def newest_first(
        self, client: str | None = None, *, unfinished: bool = False, limit: int = MAX_LISTED
    ) -> list[Entry]:
        """A `limit` of -1 gives all."""
        rows = self._store.query(
            f"SELECT {_COLUMNS} FROM runs WHERE client = coalesce(?, client) "
            "AND (ended IS NULL OR NOT ?) ORDER BY number DESC LIMIT ?",
            client,
            unfinished,
            limit,
        )
        return [_entry(row) for row in rows]

    def numbered(self, numbers: list[int]) -> list[Entry]:
        """The newest first."""
        these = "number IN (SELECT value FROM json_each(?))"
        sql = f"SELECT {_COLUMNS} FROM runs WHERE {these} ORDER BY number DESC"
        return [_entry(row) for row in self._store.query(sql, str(numbers))]

    def find(self, name: str, client: str | None = None) -> Entry:
        """The run that an id, the start of one, or `last` names, among one client's or all."""
        start = "" if name == "last" else name if name.isalnum() else "?"
        # As a range, the start of an id is found by the index.
        starts = "id >= ?1 AND id < ?1 || '~'" if start else "?1 = ''"
        rows = self._store.query(
            f"SELECT {_COLUMNS} FROM runs WHERE {starts} "
            "AND client = coalesce(?2, client) ORDER BY number DESC LIMIT 2",
            start,
            client,
        )
        if not rows and name == "last":
            raise UsageError("there is no run yet; start one with `frlm ask`")
        if not rows:
            raise UsageError(f"there is no run {name!r}; `frlm trace list` shows them")
        if start and len(rows) > 1:
            raise UsageError(f"more than one run starts with {name!r}; give more of the id")
        return _entry(rows[0])

    def has(self, run: str) -> bool:
        return bool(self._store.query("SELECT 1 FROM runs WHERE id = ?", run))

    def spec(self, run: str) -> RunSpec:
        return _SPEC.decode(self._store.query("SELECT spec FROM runs WHERE id = ?", run)[0][0])

    def reopen(self, run: str, spec: RunSpec) -> None:
        with self._store.transaction() as db:
            db.execute(
                "UPDATE runs SET ended = NULL, result = NULL, spec = ? WHERE id = ?",
                (encode(spec), run),
            )

    def describe(self, entry: Entry) -> RunSummary:
        usage = entry.result.usage if entry.result else None
        status = self.status(entry)
        return RunSummary(
            entry.run, status, entry.query, entry.program, entry.started, entry.ended, usage
        )

    def status(self, entry: Entry) -> str:
        if entry.result:
            return entry.result.status
        return "running" if RunLock(self._store, entry.run).is_held() else "interrupted"


def _entry(row: Row) -> Entry:
    number, run, client, query, program, started, ended, result = row
    return Entry(
        number, run, client, query, program, started, ended, result and _RESULT.decode(result)
    )
