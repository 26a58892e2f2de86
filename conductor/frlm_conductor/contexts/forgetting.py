"""Erases what was worked out from texts that have been deleted."""

from pathlib import Path

from frlm_conductor.contexts.keeping import Memory
from frlm_conductor.contexts.search.index import forget
from frlm_traces.deleting import Freed


def forget_freed(home: Path, freed: Freed) -> None:
    Memory.forget(home / "extracted", freed.blobs)
    forget(home, freed.documents)
