"""The built-in programs. Each travels to a sandbox as source, like a user's own."""

from pathlib import Path

from frlm_protocol.errors import UsageError

NAMES = ("qa", "compute", "classify", "filter", "themes", "fields", "extract", "summarize")


def source(name: str) -> str:
    if name not in NAMES:
        raise UsageError(f"there is no built-in program {name!r}. Choose from: {', '.join(NAMES)}.")
    return Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
