"""Reading spans back from the store."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgpack
from msgspec import Meta, Struct

from frlm_protocol.errors import FrlmError, StorageError
from frlm_traces.blobs import Blobs
from frlm_traces.span_schema import Attributes, EventName, SpanName
from frlm_traces.store import Row, Store

_ID_BITS = 32
_PAGE_ROWS = 4096
# What reading a span can raise, once something other than frlm has written to it.
DAMAGE = (FrlmError, ValueError, LookupError, TypeError, AttributeError, OverflowError)

SpanId = Annotated[int, Meta(ge=0, lt=2**_ID_BITS)]


def span_key(run_number: int, span_id: int) -> int:
    return run_number << _ID_BITS | span_id


def split_key(key: int) -> tuple[int, int]:
    """The run's number and the span's id."""
    return divmod(key, 1 << _ID_BITS)


def key_range(run_number: int) -> tuple[int, int]:
    """The first and the last key that a run's spans can have."""
    return span_key(run_number, 0), span_key(run_number + 1, 0) - 1


def keys_around(run_number: int, after_id: int = 0) -> tuple[int, int]:
    """The keys of a run's later spans lie strictly between these two."""
    return span_key(run_number, after_id), span_key(run_number + 1, 0)


def pages_of(
    store: Store, select: str, run_number: int, page_rows: int, after_id: int = 0
) -> Iterator[list[Row]]:
    """A run's rows, in order. `select` has no WHERE, and its first column is a span's key."""
    after, end = keys_around(run_number, after_id)
    sql = f"{select} WHERE key > ? AND key < ? ORDER BY key LIMIT ?"
    while rows := store.query(sql, after, end, page_rows):
        yield rows
        after = rows[-1][0]


class StoredSpan(Struct, gc=False):
    key: int
    parent: int | None
    cause: int | None
    name: SpanName
    start_ns: int
    end_ns: int | None
    error: str | None
    attributes: Attributes
    events: list[tuple[EventName, int, Attributes]]
    payloads: dict[str, bytes | str]

    @property
    def id(self) -> int:
        return split_key(self.key)[1]

    def describe(self) -> dict[str, Any]:
        """All but its payloads, as JSON values."""
        fields = ("id", "parent", "cause", "name", "start_ns", "end_ns", "error", "attributes")
        events = [
            {"name": name, "time_ns": at, "attributes": rest} for name, at, rest in self.events
        ]
        return {**{name: getattr(self, name) for name in fields}, "events": events}


class Spans:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._blobs = Blobs(store)

    def of_run(self, run_number: int) -> Iterator[StoredSpan]:
        """Every span of a run, in the order in which they started, a page in memory at a time."""
        for rows in pages_of(self.store, "SELECT * FROM spans", run_number, _PAGE_ROWS):
            yield from map(from_row, rows)

    def latest(self, name: SpanName, among: int) -> list[StoredSpan]:
        """The spans with this name among so many of the newest, of any runs."""
        sql = "SELECT * FROM (SELECT * FROM spans ORDER BY key DESC LIMIT ?) WHERE name = ?"
        return [from_row(row) for row in self.store.query(sql, among, name)]

    def get(self, keys: Sequence[int]) -> dict[int, StoredSpan]:
        sql = f"SELECT * FROM spans WHERE key IN ({','.join('?' * len(keys))})"
        return {row[0]: from_row(row) for row in self.store.query(sql, *keys)} if keys else {}

    def named(self, run_number: int, *names: SpanName) -> Iterator[StoredSpan]:
        return self._whose(run_number, "name", names)

    def children(self, run_number: int, *parents: int) -> Iterator[StoredSpan]:
        return self._whose(run_number, "parent", parents, min(parents))

    def _whose(
        self, run_number: int, column: str, values: Sequence[object], after_id: int = 0
    ) -> Iterator[StoredSpan]:
        after, end = keys_around(run_number, after_id)
        sql = (
            f"SELECT * FROM spans WHERE key > ? AND key < ? AND {column} "
            f"IN ({','.join('?' * len(values))}) ORDER BY key LIMIT ?"
        )
        while rows := self.store.query(sql, after, end, *values, _PAGE_ROWS):
            yield from map(from_row, rows)
            after = rows[-1][0] if len(rows) == _PAGE_ROWS else end

    def run_id(self, run_number: int) -> str | None:
        rows = self.store.query("SELECT id FROM runs WHERE number = ?", run_number)
        return str(rows[0][0]) if rows else None

    def payload(self, span: StoredSpan, name: str) -> bytes:
        value = span.payloads[name]
        return value if isinstance(value, bytes) else self._blobs.read(value)

    def text(self, span: StoredSpan, name: str) -> str | None:
        return self.payload(span, name).decode() if name in span.payloads else None


class IndexedSpans(Spans):
    """For asking after the children of many spans, as the run stood when it was first asked.

    The store has no index of parents, which every write would pay for. This goes through a run once
    to make one, where `Spans` goes through the rest of it for each question.
    """

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._links: dict[int, Sequence[int]] = {}  # by run: parent * 2^32 + child, in order

    def children(self, run_number: int, *parents: int) -> Iterator[StoredSpan]:
        links, keys = self._links_of(run_number), []
        for parent in parents:
            first, end = (bisect_left(links, each << _ID_BITS) for each in (parent, parent + 1))
            keys += [span_key(run_number, split_key(link)[1]) for link in links[first:end]]
        keys.sort()
        for start in range(0, len(keys), _PAGE_ROWS):
            found = self.get(keys[start : start + _PAGE_ROWS])
            yield from (found[key] for key in sorted(found))

    def _links_of(self, run_number: int) -> Sequence[int]:
        if run_number not in self._links:
            sql = (
                f"SELECT (parent << {_ID_BITS}) + key - ?1 FROM spans "
                "WHERE key > ?1 AND key < ?2 AND parent < key - ?1 ORDER BY 1"
            )
            rows = self.store.query(sql, *keys_around(run_number))
            self._links[run_number] = array("q", (link for (link,) in rows))
        return self._links[run_number]


def from_row(row: Row) -> StoredSpan:
    try:
        return StoredSpan(*row[:7], *map(msgpack.unpackb, row[7:]))
    except (ValueError, TypeError) as error:
        why = f"span {split_key(row[0])[1]} is damaged; `frlm trace verify` checks the whole run"
        raise StorageError(why) from error
