"""What a tool reports when its encoder raises."""

from pathlib import Path

from frlm_protocol.calls import Failure, Kind


def broken(tool: str, error: Exception, folder: Path | None) -> Failure:
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    advice = f"if it goes on, delete {folder} to rebuild it"
    return Failure(Kind.BROKEN, f"{tool} failed ({cause:.300}); {advice}")
