"""Why an answer was wrong, slow or dear. All of it reads the journal, and gives msgspec structs."""

from frlm_traces.analysis.calls import explain
from frlm_traces.analysis.diffing import diff
from frlm_traces.analysis.searching import search

__all__ = ["diff", "explain", "search"]
