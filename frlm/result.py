"""How a run ended, as the Python API gives it."""

import json
from dataclasses import dataclass
from typing import Any, Literal, Self

import msgspec

from frlm_protocol.contexts import Gap, Source
from frlm_protocol.runs import Reader, RunResult, RunUsage


@dataclass(frozen=True)
class Result:
    run: str
    status: Literal["complete", "partial", "failed"]
    answer: Any
    error: str | None
    stopped_by: str | None
    gaps: tuple[Gap, ...]
    sources: tuple[Source, ...]
    usage: RunUsage
    seen_by: tuple[Reader, ...]
    sample: int | None = None

    @classmethod
    def of(cls, result: RunResult) -> Self:
        return cls(**{**msgspec.structs.asdict(result), "answer": json.loads(result.answer)})

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return dict(msgspec.to_builtins(self))
