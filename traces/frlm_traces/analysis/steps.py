"""A run's spans as a tree in memory: their figures, summed upwards, and none of their text."""

from collections.abc import Iterator, Sequence
from sys import intern

from msgspec import Struct

from frlm_traces.analysis.reading import ATTEMPT, CALL, SESSION, cache_source
from frlm_traces.spans import Spans, StoredSpan


class Step(Struct, gc=False, eq=False):
    id: int
    name: str
    start_ns: int
    end_ns: int  # of an open span, the last sign of life below it
    is_open: bool
    failure: str | None  # its kind, or "error"
    place: str | None = None  # of a sub-query
    sampled: bool = False  # it asked for a temperature above 0
    model: str = ""
    worker: str = ""
    answered_by: int | None = None
    # These count all that lies below it too.
    calls: int = 0
    failed: int = 0
    cached: int = 0
    unused: int = 0  # calls that were asked ahead
    input_tokens: int = 0
    output_tokens: int = 0
    cost_nanos: int = 0
    children: Sequence["Step"] = ()

    @property
    def ms(self) -> float:
        return (self.end_ns - self.start_ns) / 1e6

    def walk(self) -> Iterator["Step"]:
        pending = [self]
        while pending:
            step = pending.pop()
            yield step
            pending += reversed(step.children)

    def attempts(self) -> list["Step"]:
        return [step for step in self.walk() if step.name == ATTEMPT]

    def include(self, other: "Step") -> None:
        self.calls += other.calls
        self.failed += other.failed
        self.cached += other.cached
        self.unused += other.unused
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.cost_nanos += other.cost_nanos


def read_steps(spans: Spans, run_number: int) -> list[Step]:
    """The roots: one for the run's start, and one for each time that it was resumed."""
    roots: list[Step] = []
    steps: dict[int | None, Step] = {}
    for span in spans.of_run(run_number):
        step, parent = _step(span), steps.get(span.parent)
        steps[step.id] = step
        if parent is None and roots and span.name != SESSION:
            parent = roots[-1]  # its call was still open, and so unwritten, when the run stopped
        if parent is None:
            roots.append(step)
        elif isinstance(parent.children, list):
            parent.children.append(step)
        else:
            parent.children = [step]
    for step in reversed(steps.values()):
        for child in step.children:
            step.include(child)
            if step.is_open:
                step.end_ns = max(step.end_ns, child.end_ns)
    return roots


def _step(span: StoredSpan) -> Step:
    figures = span.attributes
    failure = None if span.error is None else intern(figures.get("error.type", "error"))
    end_ns = span.end_ns or span.start_ns
    step = Step(span.id, intern(span.name), span.start_ns, end_ns, span.end_ns is None, failure)
    step.answered_by = figures.get("frlm.answered_by")
    step.unused = int("frlm.unused" in figures)
    if span.name == CALL:
        step.place, step.sampled = (
            figures.get("frlm.place"),
            bool(figures.get("gen_ai.request.temperature")),
        )
        step.calls, step.failed = 1, int(failure not in (None, "cancelled"))
        step.cached = int(cache_source(span) is not None)
    elif span.name == ATTEMPT:
        step.model = intern(figures.get("gen_ai.request.model", ""))
        step.worker = intern(figures.get("frlm.worker.name", ""))
        step.input_tokens = figures.get("gen_ai.usage.input_tokens", 0)
        step.output_tokens = figures.get("gen_ai.usage.output_tokens", 0)
        step.cost_nanos = figures.get("frlm.cost_nanos", 0)
    return step
