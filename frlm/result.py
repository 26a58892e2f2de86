"""How a run ended, as the Python API gives it."""

import json
import reprlib
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from frlm_protocol.contexts import Gap, Skip, Source
from frlm_protocol.runs import Reader, RunResult, RunUsage

_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlevel = 200, 2
_MAX_REPR_CHARS = 300


@dataclass(frozen=True)
class Result:
    """How a run ended. Check `status` before relying on `answer`."""

    run: str
    """Its id, for `frlm trace` and `frlm resume`."""
    status: Literal["complete", "partial", "failed"]
    """A partial answer has `gaps`, or was forced by the limit in `stopped_by`."""
    answer: Any
    """The JSON form of the final value. None if it failed, or if the text does not say."""
    error: str | None
    stopped_by: str | None
    gaps: tuple[Gap, ...]
    sources: tuple[Source, ...]
    usage: RunUsage
    """Calls, tokens and cost in USD, over the whole tree of child runs."""
    seen_by: tuple[Reader, ...]
    """Each machine that was sent some of the text."""
    sample: int | None = None
    """The size of the random part that was read, if `sample=` was given."""
    skipped: tuple[Skip, ...] = ()
    """Files in a folder that were left out on purpose, such as credentials and pictures."""
    blanked: int = 0
    """How many secrets were taken out of the text before anything read it."""
    answered_by: dict[str, int] = field(default_factory=dict)
    """For each model, how many sub-queries got its answer."""
    unaudited: dict[str, int] = field(default_factory=dict)
    """For each untrusted worker that nobody could audit, how many of its answers were used."""

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return dict(msgspec.to_builtins(self))

    def __repr__(self) -> str:
        name, value = ("error", self.error) if self.error else ("answer", self.answer)
        if len(text := _BRIEF.repr(value)) > _MAX_REPR_CHARS:
            text = text[:_MAX_REPR_CHARS] + "..."
        unusual = {
            "skipped": len(self.skipped),
            "blanked": self.blanked,
            "answered_by": self.answered_by if len(self.answered_by) > 1 else None,
            "unaudited": self.unaudited,
        }
        counts = f"sources={len(self.sources)} gaps={len(self.gaps)}" + "".join(
            f" {label}={_BRIEF.repr(each)}" for label, each in unusual.items() if each
        )
        return f"<Result {self.run} {self.status} {name}={text} {counts}>"

    def _repr_html_(self) -> str:
        from frlm.notebook import as_html

        return as_html(self)


def result_of(result: RunResult) -> Result:
    return Result(**{**msgspec.structs.asdict(result), "answer": json.loads(result.answer)})
