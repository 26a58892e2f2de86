"""Keeps a home's runs within an age and a size: for `frlm trace prune`, and by its settings."""

import logging
import resource
from collections.abc import Callable
from dataclasses import dataclass, field

from frlm import settings
from frlm.home import Home
from frlm_conductor.contexts.forgetting import erase_derived
from frlm_conductor.contexts.search import index
from frlm_protocol.errors import FrlmError
from frlm_traces.deleting import Freed, any_is_live, delete_runs
from frlm_traces.full_disk import open_to_free_space
from frlm_traces.pruning import runs_to_prune, stored_bytes

log = logging.getLogger("frlm.conductor")

_MAX_RUNS_AT_ONCE = 4096


@dataclass
class Pruned:
    runs: list[str] = field(default_factory=list)
    freed_bytes: int = 0
    left_bytes: int = 0
    shrunk: bool = True


def prune(
    home: Home,
    bounds: settings.TraceBounds,
    *,
    unasked: bool = False,
    on_wait: Callable[[], None] = lambda: None,
) -> Pruned:
    """Deletes the oldest runs that are not live. Their receipts stay, as sums."""
    pruned, conductor, deletions = Pruned(), home.key().public, list[Freed]()
    # Each run that is being deleted holds two files open.
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**31
    at_once = min(open_files // 4, _MAX_RUNS_AT_ONCE)
    with open_to_free_space(home.path) as store:
        while entries := runs_to_prune(store, *bounds, unasked=unasked)[:at_once]:
            deletions.append(delete_runs(store, entries, on_wait, keep_sums_of=conductor))
            pruned.runs += [entry.run for entry in entries]
        pruned.left_bytes, is_idle = stored_bytes(store), not any_is_live(store)
        if is_idle and not unasked and store.query("PRAGMA freelist_count") != [(0,)]:
            deletions.append(delete_runs(store, [], on_wait))  # gives back what was only zeroed
    if deletions:
        pruned.freed_bytes = sum(each.size_bytes for each in deletions)
        pruned.shrunk = deletions[-1].shrunk
        blobs = {blob for each in deletions for blob in each.blobs}
        erase_derived(home.path, blobs, deletions[-1].kept, is_idle=is_idle)
    index_bytes = index.size_bytes(home.path)
    if is_idle and bounds.max_bytes and pruned.left_bytes + index_bytes > bounds.max_bytes:
        index.discard(home.path)
        pruned.freed_bytes += index_bytes
    else:
        pruned.left_bytes += index_bytes
    return pruned


def prune_by_settings(home: Home) -> None:
    """Does nothing unless they set a bound. A failure is logged, and the next time tries again."""
    try:
        bounds = settings.trace_bounds(home)
        if any(bounds) and (runs := prune(home, bounds, unasked=True).runs):
            log.info("pruned %d of the oldest runs", len(runs))
    except FrlmError as error:
        log.warning("old runs were not pruned: %s", error)
