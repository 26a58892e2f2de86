"""Deletes runs, and erases the texts that no other run holds."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from frlm_protocol.contexts import Document
from frlm_protocol.errors import UsageError
from frlm_traces.blobs import Blobs
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.holdings import Holdings, holdings_of
from frlm_traces.marker import Marker
from frlm_traces.pins import Pin
from frlm_traces.spans import DAMAGE, span_key
from frlm_traces.store import Store

_THESE = "hash IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True)
class Freed:
    blobs: set[str]
    documents: list[Document]  # whose text no run has any more
    size_bytes: int
    shrunk: bool  # False: beside a live run the database keeps its size, and the space is zeroed


def delete_runs(
    store: Store, entries: Sequence[Entry], on_wait: Callable[[], None] = lambda: None
) -> Freed:
    """All of them, or none. `on_wait` is told if a run that is starting holds this up."""
    with ExitStack() as held:
        for entry in entries:
            try:
                held.enter_context(Marker(store, entry.run).hold())
            except UsageError:
                raise UsageError(
                    f"run {entry.run} is still going; `frlm cancel {entry.run}` first"
                ) from None
        pin = Pin(store)
        held.callback(pin.release)
        if not pin.exclude_others(wait=False):
            on_wait()
            pin.exclude_others(wait=True)
        before_bytes = store.used_bytes()
        with store.transaction() as db:
            # No journal can write now, so none can come to name a blob that is found unused.
            unused = _held_only_by(store, entries)
            files = list(filter(None, map(Blobs(store).path, unused.blobs)))
            db.execute("PRAGMA secure_delete = ON")
            for entry in entries:
                keys = span_key(entry.number, 0), span_key(entry.number + 1, 0) - 1
                for table, column in (("spans", "key"), ("digests", "key"), ("cache", "span")):
                    db.execute(f"DELETE FROM {table} WHERE {column} BETWEEN ? AND ?", keys)
                for table, column in (("seals", "run"), ("origins", "run"), ("runs", "number")):
                    db.execute(f"DELETE FROM {table} WHERE {column} = ?", (entry.number,))
            for table in ("blobs", "uploads"):
                db.execute(f"DELETE FROM {table} WHERE {_THESE}", (json.dumps([*unused.blobs]),))
        size_bytes = max(0, before_bytes - store.used_bytes())
        for file in files:
            with store.explained(), suppress(FileNotFoundError):
                size_bytes += file.stat().st_size
                file.unlink()
    # Rewriting the database would hold up a live run's journal.
    unfinished = Catalog(store).newest_first(unfinished=True)
    if shrunk := not any(Marker(store, entry.run).is_held() for entry in unfinished):
        store.query("VACUUM")
    store.query("PRAGMA wal_checkpoint(TRUNCATE)")
    return Freed(unused.blobs, list(unused.documents), size_bytes, shrunk)


def _held_only_by(store: Store, entries: Sequence[Entry]) -> Holdings:
    theirs, catalog = Holdings(), Catalog(store)
    for entry in entries:
        # A damaged run can still be deleted, though its texts cannot be found.
        with suppress(*DAMAGE):
            held = holdings_of(store, entry)
            theirs.blobs |= held.blobs
            theirs.documents |= held.documents
    going, kept_texts = {entry.run for entry in entries}, set[object]()
    for (run,) in store.query("SELECT id FROM runs ORDER BY number DESC"):
        if run not in going:
            try:
                held = holdings_of(store, catalog.find(run))
            except DAMAGE:
                raise UsageError(
                    f"run {run} is damaged, so the texts that it needs are unknown; delete it too"
                ) from None
            theirs.blobs -= held.blobs
            kept_texts.update(map(_text_of, held.documents))
    theirs.documents = {each for each in theirs.documents if _text_of(each) not in kept_texts}
    return theirs


def _text_of(document: Document) -> object:
    return document.blob or (document.path, document.version)
