"""A run's spans as an outline, with its sub-queries folded into their parents."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from frlm_traces.spans import Spans, StoredSpan

_MAX_CHILDREN = 40
_FOLDED = (
    "SubQuery.Submit",
    "SubQuery.Execute",
    "Env.Window",
    "Env.Emit",
    "Receipt.Emit",
    "Verify.Redundant",
    "Verify.Attest",
    "Verify.Objective",
)
_TEXTS = ("query", "code", "answer")


@dataclass
class _Node:
    span: StoredSpan
    parent: "_Node | None"
    children: list["_Node"] = field(default_factory=list)
    sub_queries: int = 0
    failed: int = 0
    tokens: int = 0


def outline(spans: Spans, run_number: int) -> Iterator[str]:
    roots: list[_Node] = []
    nodes: dict[int | None, _Node] = {}
    for span in spans.of_run(run_number):
        parent = nodes.get(span.parent)
        if span.name not in _FOLDED:
            nodes[span.id] = _Node(span, parent)
            (parent.children if parent else roots).append(nodes[span.id])
        elif parent:
            nodes[span.id] = parent
            _count(span, parent)
    for root in roots:
        yield from _lines(spans, root, "")


def _count(span: StoredSpan, node: _Node | None) -> None:
    asked = span.name == "SubQuery.Submit"
    tokens = sum(
        span.attributes.get(f"gen_ai.usage.{way}_tokens", 0) for way in ("input", "output")
    )
    while node:
        node.sub_queries += asked
        node.failed += asked and span.error is not None
        node.tokens += tokens
        node = node.parent


def _lines(spans: Spans, node: _Node, indent: str) -> Iterator[str]:
    span = node.span
    figures = ["open" if span.end_ns is None else f"{(span.end_ns - span.start_ns) / 1e6:,.0f} ms"]
    counts = {"sub-queries": node.sub_queries, "failed": node.failed, "tokens": node.tokens}
    figures += [f"{count:,} {what}" for what, count in counts.items() if count]
    name = next((name for name in _TEXTS if name in span.payloads), None)
    error = (span.error or "").strip().rpartition("\n")[2]
    text = error or (spans.payload(span, name)[:400].decode(errors="ignore") if name else "")
    yield f"{span.id:>6}  {indent}{span.name} ({', '.join(figures)})  {' '.join(text.split())[:60]}"
    for child in node.children[:_MAX_CHILDREN]:
        yield from _lines(spans, child, indent + "  ")
    if len(node.children) > _MAX_CHILDREN:
        yield f"{'':>6}  {indent}  … and {len(node.children) - _MAX_CHILDREN:,} more"
