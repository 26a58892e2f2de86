"""How a run ended, as the Python API gives it, and the words that describe it to a person."""

import json
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from frlm.frames import EmittedRows
from frlm.printable import inert, one_line
from frlm_protocol.contexts import Gap, Skip, Source
from frlm_protocol.money import dollars, nanos
from frlm_protocol.plurals import first_few, plural
from frlm_protocol.runs import Reader, RunResult, RunUsage

_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlevel = 200, 2
_MAX_REPR_CHARS = 300
_MAX_NAMED = 10
PLACE_AND_QUOTE = ("file", "page", "lines", "quote")
# In a notebook.
MAX_TEXT_CHARS = 10_000
MAX_LISTED = 20
_COLOURS = {"complete": "#2e9e5b", "partial": "#d99400", "failed": "#d64545"}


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
    files: dict[str, bytes] = field(default_factory=dict)
    """What the program saved, by name."""
    masked: dict[str, int] | None = None
    """With `mask=`, how many different values of each kind were replaced in what was sent."""
    cached: int = 0
    """How many sub-queries reused an answer, and so cost nothing."""

    # Not a field, since the fields are also those of `--json` and the HTTP API.
    _emitted = EmittedRows()

    @property
    def rows(self) -> list[dict[str, Any]]:
        """What the program emitted. Cells from your own table have their values, not their text."""
        return self._emitted.rows if self._emitted.lines else []

    def to_pandas(self) -> Any:
        """`rows` as a DataFrame, with the index and types of the table that they came from."""
        return self._emitted.to_pandas()

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. It has each file's size in place of its bytes."""
        sizes = {name: len(data) for name, data in self.files.items()}
        plain = msgspec.to_builtins(replace(self, files={}), enc_hook=_dump_model)
        return {**plain, "files": sizes}

    def __repr__(self) -> str:
        name, value = ("error", self.error) if self.error else ("answer", self.answer)
        if len(text := _BRIEF.repr(value)) > _MAX_REPR_CHARS:
            text = text[:_MAX_REPR_CHARS] + "..."
        unusual = {
            "skipped": sum(skip.count for skip in self.skipped),
            "blanked": self.blanked,
            "masked": sum((self.masked or {}).values()),
            "answered_by": self.answered_by if len(self.answered_by) > 1 else None,
            "unaudited": self.unaudited,
        }
        counts = f"sources={len(self.sources)} gaps={len(self.gaps)}" + "".join(
            f" {label}={_BRIEF.repr(each)}" for label, each in unusual.items() if each
        )
        return f"<Result {self.run} {self.status} {name}={text} {counts}>"

    def _repr_html_(self) -> str:
        return _as_html(self)


def _dump_model(answer: Any) -> object:
    return answer.model_dump(mode="json", by_alias=True)


def result_of(result: RunResult, files: dict[str, bytes] | None = None) -> Result:
    fields = msgspec.structs.asdict(result)
    return Result(**{**fields, "answer": json.loads(result.answer), "files": files or {}})


def with_rows(result: Result, emitted: EmittedRows) -> Result:
    object.__setattr__(result, "_emitted", emitted)
    return result


def are_matches(answer: Any) -> bool:
    """Whether it has the shape of `extract`'s answer, as that of a changed copy would too."""
    match answer:
        case {"count": int(), "unverified": int(), "matches": list(rows), **rest} if not rest:
            return all(isinstance(row, dict) and row.keys() >= {*PLACE_AND_QUOTE} for row in rows)
    return False


def place(source: Source) -> str:
    return _page_or_lines(source) + " (OCR)" * source.ocr


def _page_or_lines(source: Source) -> str:
    name = one_line(source.file, 500)
    if source.page is not None:
        return f"{name}, page {source.page}"
    if source.lines is None:
        return name
    first, last = source.lines
    return f"{name}:{first}" if first == last else f"{name}:{first}-{last}"


def totals(result: Result) -> list[str]:
    usage = result.usage
    parts = [plural(usage.calls, "call"), plural(usage.input_tokens + usage.output_tokens, "token")]
    if usage.cost:
        parts.append(dollars(nanos(usage.cost)))
    if usage.unused_calls:
        cost = f" ({dollars(nanos(usage.unused_cost))})" if usage.unused_cost else ""
        parts.append(f"{plural(usage.unused_calls, 'call')} asked ahead and unused{cost}")
    if usage.unconfirmed_cost:
        parts.append(f"up to {dollars(nanos(usage.unconfirmed_cost))} more unconfirmed")
    return parts


def remarks(result: Result) -> Iterator[str]:
    """What a person should know beside the answer and gaps. Each is one line, safe to print."""
    if result.skipped:
        count = sum(skip.count for skip in result.skipped)
        what = "1 file or folder" if count == 1 else f"{count:,} files or folders"
        yield f"Skipped {what}; `frlm inspect PATH` says which, and why."
    unread = [skip for skip in result.skipped if skip.may_hold_answer]
    if unread and _found_nothing(result):
        names = [f"{one_line(skip.what, 200)} ({one_line(skip.why, 100)})" for skip in unread]
        listed = first_few(names, _MAX_NAMED)
        yield (
            f"The answer may be in what was skipped: {listed}. Name an ignored file or "
            "a picture as a path to have it read. Convert another binary file to text first."
        )
    if result.blanked:
        yield f"Blanked {plural(result.blanked, 'secret')} before the text was read."
    if result.masked is not None:
        yield what_was_masked(result.masked)
    if len(result.answered_by) > 1:
        yield f"Several models answered: {_counted(result.answered_by)}."
    if result.unaudited:
        yield (
            f"Nobody could audit these untrusted workers: {_counted(result.unaudited)}. "
            "A validator, or a trusted worker, with the same model can audit all but embeddings."
        )


def what_was_masked(counts: Mapping[str, int]) -> str:
    if not counts:
        return "Nothing needed masking."
    return f"Masked: {', '.join(f'{one_line(kind, 40)} {n:,}' for kind, n in counts.items())}."


def _found_nothing(result: Result) -> bool:
    answer = result.answer["count"] or None if are_matches(result.answer) else result.answer
    return answer in (None, []) and not result.error


def _counted(answers: Mapping[str, int]) -> str:
    ranked = sorted(answers.items(), key=lambda pair: -pair[1])
    counts = [f"{one_line(name, 200)} ({plural(count, 'answer')})" for name, count in ranked]
    return first_few(counts, _MAX_NAMED)


def _as_html(result: Result) -> str:
    import jinja2

    source = Path(__file__).with_suffix(".html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    return template.render(
        result=result,
        colour=_COLOURS[result.status],
        totals=", ".join(totals(result)),
        as_json=json.dumps(result.answer, indent=2, ensure_ascii=False),
        gaps=[(one_line(g.what, 200), one_line(g.why, 400)) for g in result.gaps[:MAX_LISTED]],
        sources=[(place(s), one_line(s.quote or "", 400)) for s in result.sources[:MAX_LISTED]],
        remarks=remarks(result),
        most_chars=MAX_TEXT_CHARS,
        inert=inert,
        one_line=one_line,
    )
