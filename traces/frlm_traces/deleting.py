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
from frlm_traces.staging import remove_unused
from frlm_traces.store import Store

_THESE = "hash IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True)
class Freed:
    blobs: set[str]
    kept: set[Document]  # those of the runs that are left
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
            kept = _held_by_all_but(store, entries)
            unused = {digest for (digest,) in db.execute("SELECT hash FROM blobs")} - kept.blobs
            files = list(filter(None, map(Blobs(store).path, unused)))
            db.execute("PRAGMA secure_delete = ON")
            for entry in entries:
                keys = span_key(entry.number, 0), span_key(entry.number + 1, 0) - 1
                for table, column in (("spans", "key"), ("digests", "key"), ("cache", "span")):
                    db.execute(f"DELETE FROM {table} WHERE {column} BETWEEN ? AND ?", keys)
                for table, column in (("seals", "run"), ("origins", "run"), ("runs", "number")):
                    db.execute(f"DELETE FROM {table} WHERE {column} = ?", (entry.number,))
            for table in ("blobs", "uploads"):
                db.execute(f"DELETE FROM {table} WHERE {_THESE}", (json.dumps([*unused]),))
        size_bytes = max(0, before_bytes - store.used_bytes())
        for file in files:
            with store.explained(), suppress(FileNotFoundError):
                size_bytes += file.stat().st_size
                file.unlink()
        for entry in entries:
            Marker(store, entry.run).untie()
    remove_unused(store.home)
    # Rewriting the database would hold up a live run's journal.
    unfinished = Catalog(store).newest_first(unfinished=True)
    if shrunk := not any(Marker(store, entry.run).is_held() for entry in unfinished):
        store.query("VACUUM")
    store.query("PRAGMA wal_checkpoint(TRUNCATE)")
    return Freed(unused, kept.documents, size_bytes, shrunk)


def _held_by_all_but(store: Store, entries: Sequence[Entry]) -> Holdings:
    """The runs that go are not read, so a damaged one is erased as fully as any other."""
    kept, catalog, going = Holdings(), Catalog(store), {entry.run for entry in entries}
    for (run,) in store.query("SELECT id FROM runs ORDER BY number DESC"):
        if run not in going:
            try:
                held = holdings_of(store, catalog.find(run))
            except DAMAGE:
                raise UsageError(
                    f"run {run} is damaged, so the texts that it needs are unknown; delete it too"
                ) from None
            kept.blobs |= held.blobs
            kept.documents |= held.documents
    return kept
