"""Deletes runs, and erases the texts that no other run holds."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from msgspec import Struct

from frlm_protocol.contexts import Document
from frlm_protocol.errors import StorageError, UsageError
from frlm_traces.blobs import Blobs
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.holdings import Holdings, holdings_of
from frlm_traces.pins import Pin
from frlm_traces.receipts import keep_sums
from frlm_traces.run_lock import RunLock
from frlm_traces.spans import DAMAGE, key_range
from frlm_traces.staging import remove_unused
from frlm_traces.store import Store

_THESE = "hash IN (SELECT value FROM json_each(?))"


class Freed(Struct, frozen=True):
    blobs: set[str]
    kept: set[Document]  # those of the runs that are left
    size_bytes: int
    shrunk: bool  # False beside a live run, or with no room: the space is only zeroed for reuse


def delete_runs(
    store: Store,
    entries: Sequence[Entry],
    on_wait: Callable[[], None] = lambda: None,
    *,
    keep_sums_of: str | None = None,
) -> Freed:
    """All of them, or none. `on_wait` is told if a run that is starting holds this up.

    `keep_sums_of` is the key of a conductor, whose receipts in these runs then stay as sums.
    A user's always do, since they are a part of a bill.
    """
    with ExitStack() as held:
        for entry in entries:
            try:
                held.enter_context(RunLock(store, entry.run).hold())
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
            files = {d: size for d, size in Blobs(store).file_sizes().items() if d in unused}
            users = {user for (user,) in db.execute("SELECT id FROM users")}
            billed = [entry for entry in entries if keep_sums_of or entry.client in users]
            keep_sums(store, db, keep_sums_of or "", billed)
            db.execute("PRAGMA secure_delete = ON")
            for entry in entries:
                keys = key_range(entry.number)
                for table, column in (("spans", "key"), ("digests", "key"), ("cache", "span")):
                    db.execute(f"DELETE FROM {table} WHERE {column} BETWEEN ? AND ?", keys)
                for table, column in (("seals", "run"), ("origins", "run"), ("runs", "number")):
                    db.execute(f"DELETE FROM {table} WHERE {column} = ?", (entry.number,))
            # Quotas read only today's. Yesterday's stay, in case the clock is put back.
            db.execute("DELETE FROM spending WHERE day < strftime('%s') / 86400 - 1")
            for table in ("blobs", "uploads"):
                db.execute(f"DELETE FROM {table} WHERE {_THESE}", (json.dumps([*unused]),))
        size_bytes = max(0, before_bytes - store.used_bytes())
        size_bytes += sum(files.values())
        for digest in files:
            with store.explained():
                (store.home / "blobs" / digest).unlink(missing_ok=True)
        for entry in entries:
            RunLock(store, entry.run).untie()
    remove_unused(store.home)
    # Rewriting the database would hold up a live run's journal.
    shrunk = False
    with suppress(StorageError):  # the runs are gone, though there is no room for this
        store.query("PRAGMA wal_checkpoint(TRUNCATE)")
        if not any_is_live(store):
            store.query("VACUUM")
            store.query("PRAGMA wal_checkpoint(TRUNCATE)")
            shrunk = True
    return Freed(unused, kept.documents, size_bytes, shrunk)


def any_is_live(store: Store) -> bool:
    unfinished = Catalog(store).newest_first(unfinished=True)
    return any(RunLock(store, entry.run).is_held() for entry in unfinished)


def _held_by_all_but(store: Store, entries: Sequence[Entry]) -> Holdings:
    """The runs that go are not read, so a damaged one is erased as fully as any other."""
    kept, going = Holdings(), {entry.run for entry in entries}
    for run, number in store.query("SELECT id, number FROM runs ORDER BY number DESC"):
        if run not in going:
            try:
                held = holdings_of(store, run, number)
            except DAMAGE:
                raise UsageError(
                    f"run {run} is damaged, so the texts that it needs are unknown; delete it too"
                ) from None
            kept.blobs |= held.blobs
            kept.documents |= held.documents
    return kept
