"""Erases runs, with what was worked out from the texts that only they held."""

from collections.abc import Callable, Sequence
from pathlib import Path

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
        forget_freed(store.home, freed)
    return freed


def forget_freed(home: Path, freed: Freed) -> None:
    extractions.forget(home, freed.blobs)
    index.keep_only(home, freed.kept)
