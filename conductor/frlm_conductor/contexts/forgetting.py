"""Erases runs, with what was worked out from the texts that only they held."""

from collections.abc import Callable, Sequence

from frlm_conductor.contexts import extractions
from frlm_conductor.contexts.search import index
from frlm_traces.catalog import Entry
from frlm_traces.deleting import Freed, delete_runs
from frlm_traces.store import Store


def erase_runs(
    store: Store, entries: Sequence[Entry], on_wait: Callable[[], None] = lambda: None
) -> Freed:
    freed = delete_runs(store, entries, on_wait)
    with store.explained():
        extractions.forget(store.home, freed.blobs)
        index.keep_only(store.home, freed.kept)
    return freed
