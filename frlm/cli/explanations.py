"""Lays out for a terminal what the analysis of a trace has found."""

import json
import shutil
import sys
from collections.abc import Iterable

from msgspec import to_builtins

from frlm.cli.report import source_lines
from frlm.cli.terminal import show
from frlm.printable import inert, one_line
from frlm.result import place
from frlm_protocol.money import NANOS_PER_USD, dollars
from frlm_protocol.plurals import plural
from frlm_traces.analysis.calls import Attempt
from frlm_traces.analysis.diffing import Diff, Difference
from frlm_traces.analysis.findings import Finding
from frlm_traces.analysis.reading import Spend, lasting
from frlm_traces.analysis.trails import Evidence, Trail
from frlm_traces.analysis.tree import Line

_MAX_TEXT_LINES, _MAX_TEXT_CHARS = 6, 500
_MAX_SOURCES = 10
_MIN_TEXT_WIDTH = 40
_LABEL_WIDTH = 10
_LINKS = {
    "recorded": "It holds the answer of {}.",
    "text": "By its text, it comes from {}.",
    "latest": "No reply has its text, so the code worked it out. The run made {}.",
}
_CAUSES = {
    "input": "the input",
    "code": "the code",
    "options": "an option",
    "routing": "routing",
    "reply": "a reply",
    "cancelled": "that one was cancelled",
    "unfinished": "that one has not ended",
}


def show_json_with(head: dict[str, object], name: str, items: Iterable[object]) -> None:
    """One object, whose last member is a list too long to hold in memory."""
    out = sys.stdout
    out.write(json.dumps(to_builtins(head), indent=2).removesuffix("\n}") + f',\n  "{name}": [')
    for index, item in enumerate(items):
        out.write(f"{',' * bool(index)}\n    {json.dumps(to_builtins(item))}")
    out.write("\n  ]\n}\n")
    out.flush()


def show_tree(lines: list[Line], live_from: int | None) -> None:
    """An open span from `live_from` on is running. Any other was cut off."""
    rows: list[tuple[str, ...]] = [("SPAN", "STEP", "TIME", "CALLS", "TOKENS", "COST")]
    decimals = max((len(dollars(line.cost_nanos).partition(".")[2]) for line in lines), default=0)
    for line in lines:
        name = line.name
        if line.count > 1:
            name = f"{line.count:,} {name if name.islower() else 'x ' + name}"
        figures = (f"{each:,}" if each else "" for each in (line.calls, line.tokens))
        cost = f"${line.cost_nanos / NANOS_PER_USD:,.{decimals}f}" if line.cost_nanos else ""
        step = "  " * line.depth + one_line(name, 40)
        rows.append((str(line.span), step, lasting(line.ms), *figures, cost))
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    screen = shutil.get_terminal_size((100, 0)).columns
    room = max(_MIN_TEXT_WIDTH, screen - sum(widths) - 2 * len(widths))
    notes = ["", *(_note(line, live_from) for line in lines)]
    for cells, note in zip(zip(*columns, strict=True), notes, strict=False):
        padded = [
            cell.ljust(width) if index == 1 else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ]
        show("  ".join([*padded, one_line(note, room)]).rstrip())


def _note(line: Line, live_from: int | None) -> str:
    marks = []
    if line.is_open:
        marks.append("running" if live_from and line.span >= live_from else "interrupted")
    if line.name == "SubQuery.Submit" and line.count == 1:
        marks += ["cached"] * line.cached
    else:
        counts = (line.failed, "failed"), (line.cached, "cached"), (line.unused, "unused")
        marks += [f"{count:,} {what}" for count, what in counts if count]
    return f"({', '.join(marks)}) {line.text}" if marks else line.text


def show_findings(findings: list[Finding]) -> None:
    if findings:
        show("")
    for finding in findings:
        show(f"{finding.kind.capitalize()}: {one_line(finding.summary, 200)}")
        for detail in finding.details:
            show(f"  {one_line(detail, 200)}")


def show_trail(trail: Trail, subject: str, *, whole: bool) -> None:
    if trail.value is not None:
        if trail.value != "null" or not trail.error:
            _field(subject, trail.value, indent="")
        _field("Error", trail.error, indent="", whole=True)
        if cell := trail.cell:
            author = f", which root turn {trail.turn} wrote" if trail.turn else ""
            show(f"\nIt came from cell {cell.span}{author}.")
            _field("code", _last_lines(cell.texts.get("code", "")))
            if (raised := cell.texts.get("error")) and raised.strip() not in (trail.error or ""):
                _field("error", _last_lines(raised))
        elif trail.turn:
            show(f"\nIt came from root turn {trail.turn}, with no cell.")
        if trail.sources:
            show("\nIt cites:")
        for line in source_lines(trail.sources, _MAX_SOURCES, quote_chars=100):
            show(line)
        calls = plural(len(trail.calls) + trail.more_calls, "sub-query")
        last = f" The last {len(trail.calls)} follow." if trail.more_calls else ""
        if not trail.calls:
            show("\nNo sub-query leads to it.")
        elif trail.link == "latest" and trail.error:
            show(f"\nThe run made {calls}.{last}")
        else:
            show(f"\n{_LINKS[trail.link].format(calls)}{last}")
    for evidence in trail.calls:
        show_evidence(evidence, whole=whole, gap=trail.value is not None)


def show_evidence(evidence: Evidence, *, whole: bool, gap: bool = True) -> None:
    call = evidence.call
    heading = f"Span {call.span}: {one_line(call.name, 40)}, {_figures(call.ms, call.spend)}"
    show("\n" * gap + heading)
    _field("prompt", call.prompt, whole=whole)
    if evidence.quotes:
        _field("quoting", f"the answers of spans {', '.join(map(str, evidence.quotes))}")
    _field("from", place(evidence.source) if evidence.source else None)
    for name, text in {"fragment": call.fragment, **call.texts, "reply": call.reply}.items():
        _field(name, text, whole=whole)
    if call.answer != call.reply:
        _field("answer", call.answer, whole=whole)
    if call.error and "error" not in call.texts:
        _field("failed", call.error, whole=whole)
    if origin := call.cached_from:
        run = f"run {origin.run}" if origin.run else "a run that was deleted, or made elsewhere"
        _field("cached", f"from span {origin.span} of {run}")
    for attempt in call.attempts:
        _field("attempt", _attempt(attempt, with_reply=len(call.attempts) > 1))
    for check in call.checks:
        detail = f"; {one_line(check.detail, 300)}" if check.detail else ""
        about = f" for attempt {check.of}" if check.of else ""
        _field("check", f"{check.span}: {check.name} {check.status}{about}{detail}")
        voted = check.name == "Verify.Redundant"
        for attempt in check.attempts:
            _field("  vote" if voted else "  by", _attempt(attempt, with_reply=voted))


def _attempt(attempt: Attempt, *, with_reply: bool) -> str:
    who = one_line(f"{attempt.model} on {attempt.worker}", 200)
    parts = [f"{attempt.span}: {who}", _figures(attempt.ms, attempt.spend)]
    parts += ["a hedge"] * attempt.hedge
    if attempt.confidence is not None:
        parts.append(f"confidence {attempt.confidence:.2f}")
    line = ", ".join(parts)
    if with_reply and attempt.reply is not None:
        line += f" → {one_line(attempt.reply, 60)}{' (accepted)' * attempt.accepted}"
    if attempt.verdict not in (None, "upheld"):
        line += f" ({attempt.verdict}: {one_line(attempt.why, 200)})"
    return line + (f" ✗ {one_line(attempt.error, 200)}" if attempt.error else "")


def _figures(ms: float | None, spend: Spend) -> str:
    parts = ["open" if ms is None else lasting(ms)]
    if spend.tokens:
        parts.append(f"{plural(spend.input_tokens, 'token')} in and {spend.output_tokens:,} out")
    if spend.cost_nanos:
        parts.append(dollars(spend.cost_nanos))
    return ", ".join(parts)


def show_diff(diff: Diff) -> None:
    shared = plural(diff.shared_steps, "step")
    if diff.cause is None:
        show(f"Runs {diff.a} and {diff.b} are identical in their setup, {shared} and answer.")
        return
    show(f"Runs {diff.a} (A) and {diff.b} (B) differ. The cause is {_CAUSES[diff.cause]}.")
    for difference in diff.setup:
        _difference(f"They differ in {difference.what}", difference)
    if diff.step:
        when = f"after {shared} in common" if diff.shared_steps else "at the first step"
        _difference(f"They part {when}, where {diff.step.what}", diff.step)
    else:
        show(f"\nTheir calls and replies are the same ({shared}).")
    if diff.answer:
        _difference("Their answers differ", diff.answer)
    else:
        show("\nTheir answers are the same.")


def _difference(heading: str, difference: Difference) -> None:
    show(f"\n{one_line(heading, 300)}:")
    _field("asked", difference.asked)
    for name, side in (("A", difference.a), ("B", difference.b)):
        _field(f"{name} {side.span or ''}", "(nothing)" if side.text is None else side.text)
        if side.model:
            _field("", f"by {side.model} on {side.worker}")


def _last_lines(code: str) -> str:
    lines = code.strip().splitlines()
    return "\n".join(
        lines if len(lines) <= _MAX_TEXT_LINES else ["…", *lines[1 - _MAX_TEXT_LINES :]]
    )


def _field(label: str, text: str | None, *, whole: bool = False, indent: str = "  ") -> None:
    """Each line of the text is indented, so that none can pass for one of frlm's own."""
    if text is None:
        return
    text = text.strip("\n")
    kept = text if whole else "\n".join(text[:_MAX_TEXT_CHARS].split("\n")[:_MAX_TEXT_LINES])
    if len(kept) < len(text):
        kept += f"… ({plural(len(text) - len(kept), 'more character')})"
    margin = f"{indent}{label:<{_LABEL_WIDTH - 1}} "
    show(margin + inert(kept).replace("\n", "\n" + " " * len(margin)))
