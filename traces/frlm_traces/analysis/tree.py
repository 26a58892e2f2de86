"""A run as an outline, folded until it fits a screen."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from msgspec import Struct

from frlm_protocol.plurals import plural
from frlm_traces.analysis.reading import (
    ATTEMPT,
    BATCH,
    CALL,
    CELL,
    SEARCH,
    SESSION,
    TURN,
    WINDOW,
    is_embedding,
    require_span,
)
from frlm_traces.analysis.steps import Step
from frlm_traces.recording import EARLY_CALL
from frlm_traces.spans import Spans, StoredSpan

MAX_LINES = 32
_MAX_ALIKE = 3  # more siblings of one name share a line
_FIRST, _LAST = 4, 7  # the steps of a long session that keep their own lines
_TEXT_BYTES = 200
_QUIET = (WINDOW, "Receipt.Emit")
_TEXTS = ("query", "code", "command", "answer", "key", "reason")


class Line(Struct):
    span: int  # of a fold, its first
    depth: int
    name: str
    count: int  # above 1, it is a fold of so many siblings
    ms: float
    is_open: bool
    calls: int
    failed: int
    cached: int
    tokens: int
    cost_nanos: int
    text: str
    unused: int


class _Fold(Step):
    count: int = 0


def outline(spans: Spans, run_number: int, roots: list[Step], *, folded: bool) -> Iterator[Line]:
    tops = _shortened(roots) if folded else roots
    shown = _unfolded(tops) if folded else None
    pending = [(top, 0, top.id != roots[0].id) for top in reversed(tops)]
    while pending:
        step, depth, resumed = pending.pop()
        if isinstance(step, _Fold):
            count, text = step.count, ""
        else:
            span = require_span(spans, run_number, step.id)
            count, text = 1, _text(spans, span, step, resumed)
        tokens = step.input_tokens + step.output_tokens
        figures = step.calls, step.failed, step.cached, tokens, step.cost_nanos
        yield Line(
            step.id, depth, step.name, count, step.ms, step.is_open, *figures, text, step.unused
        )
        below = step.children if shown is None else shown.get(step, ())
        pending += [(child, depth + 1, resumed) for child in reversed(below)]


def _unfolded(tops: Sequence[Step]) -> dict[Step, Sequence[Step]]:
    """What stands under each step. The shallowest open first, while there is room."""
    shown: dict[Step, Sequence[Step]] = {}
    room, queue = MAX_LINES - len(tops), deque(reversed(tops))
    while queue:
        step = queue.popleft()
        if len(below := _under(step)) <= room:
            shown[step], room = below, room - len(below)
            queue += below
    return shown


def _under(step: Step) -> Sequence[Step]:
    if isinstance(step, _Fold) or step.name in (CALL, EARLY_CALL, TURN):
        return step.children if isinstance(step, _Fold) else ()
    by_name = defaultdict(list)
    for child in step.children:
        if child.name not in _QUIET:
            by_name[child.name].append(child)
    lines: list[Step] = []
    for name, alike in by_name.items():
        if len(alike) <= _MAX_ALIKE or name in (TURN, CELL):
            lines += alike
        else:
            lines.append(_fold(name, alike, _telling(alike)))
    return _shortened(sorted(lines, key=lambda line: line.id))


def _telling(alike: list[Step]) -> list[Step]:
    """The spans to show for many that share a line: the first that failed, and the slowest."""
    if alike[0].name not in (CALL, BATCH, SESSION):
        return []
    failed = next((step for step in alike if step.failed or step.failure == "error"), None)
    slowest = max(alike, key=_working_ns)
    return sorted({slowest, failed or slowest}, key=lambda step: step.id)


def _working_ns(step: Step) -> int:
    """A call's wait for a free worker says nothing about that call."""
    if step.name != CALL:
        return step.end_ns - step.start_ns
    return step.end_ns - step.children[0].start_ns if step.children else 0


def _shortened(steps: list[Step]) -> list[Step]:
    if len(steps) <= _FIRST + _LAST + 1:
        return steps
    return [*steps[:_FIRST], _fold("more steps", steps[_FIRST:-_LAST], []), *steps[-_LAST:]]


def _fold(name: str, steps: list[Step], children: list[Step]) -> _Fold:
    first, end_ns = steps[0], max(step.end_ns for step in steps)
    fold = _Fold(first.id, name, first.start_ns, end_ns, False, None, children=children)
    for step in steps:
        fold.include(step)
        fold.count += step.count if isinstance(step, _Fold) else 1
    return fold


def _text(spans: Spans, span: StoredSpan, step: Step, resumed: bool) -> str:
    figures = span.attributes

    def start_of(name: str) -> str:
        return spans.payload(span, name)[:_TEXT_BYTES].decode(errors="ignore")

    if span.name == SESSION and span.parent is None:
        return "resumed" if resumed else ""
    if span.error:
        return "✗ " + span.error.strip().rpartition("\n")[2][:_TEXT_BYTES]
    if span.name == ATTEMPT:
        return f"{step.model} on {step.worker}"
    if span.name == BATCH:
        size, sent = figures.get("frlm.size", 0), len(step.children)
        fewer = f", {sent:,} {'asked anew' if resumed else 'asked'}" if sent < size else ""
        return f"batch of {size:,}{fewer}"
    if is_embedding(span):
        return f"embeds {plural(figures.get('frlm.size', 0), 'text')}"
    if span.name in (CALL, EARLY_CALL) and "answer" in span.payloads:
        asked = " ".join(start_of("fragment" if "fragment" in span.payloads else "prompt").split())
        return f"{asked[:24]}{'…' * (len(asked) > 24)} → {start_of('answer')}"
    if span.name == TURN:
        return f"turn {figures.get('frlm.turn')}"
    if span.name == CELL and not figures.get("frlm.file", "<").startswith("<"):
        return str(figures.get("frlm.file"))
    if "frlm.fragments" in span.attributes:
        found = plural(figures.get("frlm.fragments", 0), "fragment")
        return f"{found} for: {start_of('query')}" if span.name == SEARCH else found
    if "frlm.first_row" in span.attributes:
        return plural(figures.get("frlm.size", 0), "row")
    return next((start_of(name) for name in _TEXTS if name in span.payloads), "")
