"""Chooses the runs to delete so that a store stays within an age and a size."""

import time
from contextlib import suppress

from frlm_traces.blobs import Blobs
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.holdings import holdings_of
from frlm_traces.run_lock import RunLock
from frlm_traces.spans import DAMAGE, key_range
from frlm_traces.store import Store

# For pruning that nobody asked for just now. A run's caller may still be reading it; and since a
# deletion reads and rewrites the whole journal, it should not follow every run.
SPARED_S = 60
_AGE_SLACK = 1 / 30
_SIZE_SLACK = 1 / 5

_SPANS = "FROM spans WHERE key BETWEEN ? AND ?"
_ROW_BYTES = 128  # about what a span takes beside its attributes, events and payloads


def stored_bytes(store: Store) -> int:
    """The size of the journal and its texts."""
    return store.used_bytes() + sum(Blobs(store).file_sizes().values())


def runs_to_prune(
    store: Store, max_age_s: float | None, max_bytes: int | None, *, unasked: bool
) -> list[Entry]:
    """Those past the age or, if there are none, about enough of the oldest to meet the size.

    A run is as old as its last activity. None is live. `unasked`: the settings apply.
    """
    entries, now = Catalog(store).newest_first(limit=-1), time.time()
    age_s = {entry.run: max(0, now - _last_active(store, entry)) for entry in entries}
    kept, idle = list[Entry](), list[Entry]()
    for entry in sorted(entries, key=lambda entry: age_s[entry.run]):
        is_spared = (unasked and age_s[entry.run] < SPARED_S) or RunLock(store, entry.run).is_held()
        (kept if is_spared else idle).append(entry)
    if idle and max_age_s and age_s[idle[-1].run] > max_age_s * (1 + unasked * _AGE_SLACK):
        return [entry for entry in idle if age_s[entry.run] > max_age_s]
    if not idle or max_bytes is None or (excess := stored_bytes(store) - max_bytes) <= 0:
        return []
    excess += int(unasked * _SIZE_SLACK * max_bytes)
    sizes, chosen = _sizes(store, kept + idle), []
    while idle and excess > 0:
        chosen.append(idle.pop())
        excess -= sizes.pop()
    return chosen


def _last_active(store: Store, entry: Entry) -> float:
    if entry.ended:
        return entry.ended
    last = store.query(
        f"SELECT start_ns / 1e9 {_SPANS} ORDER BY key DESC LIMIT 1", *key_range(entry.number)
    )
    return last[0][0] if last else entry.started


def _sizes(store: Store, entries: list[Entry]) -> list[int]:
    """What each takes, in bytes. A text that several hold counts for the first of them."""
    in_files = Blobs(store).file_sizes()
    in_rows = dict[str, int](
        store.query("SELECT hash, length(data) FROM blobs WHERE data IS NOT NULL")
    )
    lengths = f"length(attributes) + length(events) + length(payloads) + {_ROW_BYTES}"
    row_bytes, file_bytes = [], []
    for entry in entries:
        blobs: set[str] = set()
        with suppress(*DAMAGE):
            blobs = holdings_of(store, entry.run, entry.number).blobs
        ((spans,),) = store.query(f"SELECT total({lengths}) {_SPANS}", *key_range(entry.number))
        ((spec,),) = store.query("SELECT length(spec) FROM runs WHERE id = ?", entry.run)
        row_bytes.append(spans + spec + sum(in_rows.pop(digest, 0) for digest in blobs))
        file_bytes.append(sum(in_files.pop(digest, 0) for digest in blobs))
    # Indexes, cache entries and the slack in pages are shared out in proportion.
    scale = store.used_bytes() / sum(row_bytes)
    return [int(rows * scale) + files for rows, files in zip(row_bytes, file_bytes, strict=True)]
