"""Reads a run file into a store of its own, and from there, once it is whole, into the real one."""

import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec.structs import astuple

from frlm_protocol.codec import Decoder
from frlm_protocol.errors import ProtocolError, StorageError, UsageError
from frlm_protocol.runs import RunResult, RunSpec
from frlm_traces.blobs import INSERT_BLOBS, Blobs
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.export import frames
from frlm_traces.holdings import holdings_of
from frlm_traces.pins import Pin
from frlm_traces.spans import DAMAGE, StoredSpan, from_row, span_key
from frlm_traces.store import Row, Store, insert

MAX_ORIGINS = 1000
_NUMBER = 1  # of the only run in a new store
_COLUMNS = "id, client, query, program, started, ended, spec, result"
_PAGE_ROWS = 64
_SHAPE = tuple[dict[str, Any], list[tuple[str, int, dict[str, Any]]], dict[str, Any]]


@contextmanager
def unpacked(file: IO[bytes], name: str, home: Path, client: str) -> Iterator[tuple[Store, Entry]]:
    """The file's run, as `client`'s, in a store that lasts as long as the block."""
    with (
        tempfile.TemporaryDirectory(dir=home, prefix="unpacking-") as folder,
        Store(Path(folder)) as store,
    ):
        try:
            entry = _fill(store, frames.read_frames(file), client)
        except ProtocolError as error:
            raise UsageError(f"cannot import {name}: {error}") from None
        except (*DAMAGE, RecursionError) as error:
            if isinstance(error.__cause__, OSError | sqlite3.OperationalError):
                raise StorageError(f"cannot import {name}: {error}") from None
            raise UsageError(f"cannot import {name}: it is damaged; export it again") from None
        yield store, entry


def import_run(store: Store, file: IO[bytes], name: str, client: str) -> tuple[Entry, bool]:
    """The run, and whether it is new here. One that the store already has stays as it is."""
    with unpacked(file, name, store.home, client) as (draft, entry), Pin(store):
        is_new = _move(draft, store)
    return Catalog(store).find(entry.run), is_new


def _fill(store: Store, records: Iterator[frames.Record], client: str) -> Entry:
    head, blobs = next(records, None), Blobs(store)
    if not isinstance(head, frames.Head) or not 0 < len(head.origins) <= MAX_ORIGINS:
        raise ProtocolError("it is damaged: it does not start with a run")
    for record in records:
        match record:
            case frames.SpanRows(rows):
                for row in rows:
                    _check_shape(from_row(row))
                _add(store, "spans", rows)
            case frames.Digests(digests):
                _add(store, "digests", digests)
            case frames.Texts(values):
                blobs.put(values)
            case frames.BlobPiece(data):
                blobs.put_stream(_pieces(data, records))
            case frames.Head():
                raise ProtocolError("it is damaged: it has a second run")
    # Spans that a resume adds here must not pass for another conductor's.
    ((last_key,),) = store.query("SELECT coalesce(max(key), ?) FROM spans", span_key(_NUMBER, 0))
    last_span = max(origin.last_span for origin in head.origins)
    _require(last_key == span_key(_NUMBER, last_span), "its spans do not end where it says")
    _add_run(store, head, client)
    entry = Catalog(store).find(head.run)
    # A file that only names a text must not get at the copy that another run has here.
    given = {digest for (digest,) in store.query("SELECT hash FROM blobs")}
    _require(
        holdings_of(store, entry.run, entry.number).blobs == given,
        "its texts are not the ones that it names",
    )
    return entry


def _check_shape(span: StoredSpan) -> None:
    msgspec.convert((span.attributes, span.events, span.payloads), _SHAPE)
    texts = span.payloads.values()
    _require(all(isinstance(each, bytes | str) for each in texts), "a span's text is no text")


def _add_run(store: Store, head: frames.Head, client: str) -> None:
    spec = Decoder(RunSpec).decode(head.spec)
    documents = spec.manifest.documents
    _require(all(each.blob or each.path for each in documents), "a document has no text")
    _require(0 <= head.started < 2**35, "its time is no date")
    if head.result is not None:
        _require(Decoder(RunResult).decode(head.result).run == head.run, "its result is another's")
    about = head.run, client, spec.query[:1000], head.program, head.started, head.ended
    with store.transaction() as db:
        insert(db, f"INSERT INTO runs ({_COLUMNS})", [(*about, head.spec, head.result)])
        insert(db, "INSERT INTO origins", [(_NUMBER, *astuple(each)) for each in head.origins])
        insert(db, "INSERT INTO seals", [(_NUMBER, *head.seal)] if head.seal else [])


def _add(store: Store, table: str, rows: Sequence[Row]) -> None:
    with store.transaction() as db:
        keyed = [(span_key(_NUMBER, span_id), *rest) for span_id, *rest in rows]
        insert(db, f"INSERT INTO {table}", keyed)


def _pieces(data: bytes, records: Iterator[frames.Record]) -> Iterator[bytes]:
    while data:
        yield data
        if not isinstance(piece := next(records, None), frames.BlobPiece):
            raise ProtocolError("it is damaged: a text has no end")
        data = piece.data


def _move(draft: Store, store: Store) -> bool:
    with store.transaction() as db:
        (run,) = draft.query(f"SELECT {_COLUMNS} FROM runs")
        if Catalog(store).has(run[0]):
            return False
        insert(db, f"INSERT INTO runs ({_COLUMNS})", [run])
        ((number,),) = db.execute("SELECT last_insert_rowid()")
        shift = span_key(number - _NUMBER, 0)
        for table in ("spans", "digests"):
            for rows in draft.pages(f"SELECT * FROM {table}", _PAGE_ROWS * 32):
                insert(db, f"INSERT INTO {table}", [(key + shift, *rest) for key, *rest in rows])
        for table in ("origins", "seals"):
            rows = draft.query(f"SELECT * FROM {table}")
            insert(db, f"INSERT INTO {table}", [(number, *rest) for _, *rest in rows])
        for rows in draft.pages("SELECT * FROM blobs", _PAGE_ROWS):
            insert(db, INSERT_BLOBS, rows)
        Blobs(store).mend_from(Blobs(draft))
        Blobs(store).take_files(Blobs(draft))
    return True


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise ProtocolError(f"it is damaged: {complaint}")
