"""BERT encoders that run in this process, on onnxruntime with int8 weights.

Once:       build                              in a child process, into the `local:` models' cache
Each call:  relevance → batching → network     the last on a thread
            embedding → on_demand → network    its calls come as batches already
            reading, names → on_demand → network
"""

from pathlib import Path

from frlm_protocol.calls import Failure, Kind

BUILDER = f"{__package__}.build"  # for `ensure_built`


def broken(tool: str, error: Exception, folder: Path | None) -> Failure:
    """What a tool reports when its encoder raises."""
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    advice = f"if it goes on, delete {folder} to rebuild it"
    return Failure(Kind.BROKEN, f"{tool} failed ({cause:.300}); {advice}")
