"""Erases what was worked out from texts that have been deleted."""

from pathlib import Path

from frlm_conductor.contexts import extractions
from frlm_conductor.contexts.search import index
from frlm_traces.deleting import Freed


def forget_freed(home: Path, freed: Freed) -> None:
    extractions.forget(home, freed.blobs)
    index.forget(home, freed.documents)
