"""Erases runs, with what was worked out from the texts that only they held."""

from collections.abc import Callable, Sequence
from pathlib import Path

from frlm_conductor.contexts import extractions
from frlm_conductor.contexts.search import index
from frlm_protocol.contexts import Document
from frlm_protocol.errors import StorageError
from frlm_traces.catalog import Entry
from frlm_traces.deleting import Freed, any_is_live, delete_runs
from frlm_traces.store import Store, explained


def erase_runs(
    store: Store, entries: Sequence[Entry], on_wait: Callable[[], None] = lambda: None
) -> Freed:
    freed = delete_runs(store, entries, on_wait)
    erase_derived(store.home, freed.blobs, freed.kept, is_idle=not any_is_live(store))
    return freed


def erase_derived(home: Path, freed: set[str], kept: set[Document], *, is_idle: bool) -> None:
    """Erases what was extracted from the `freed` blobs, and indexed from all but `kept`."""
    with explained(home):
        extractions.forget(home, freed)
        try:
            index.keep_only(home, kept)
        except (StorageError, OSError):
            if not is_idle:
                raise
            index.discard(home)  # which needs no room
