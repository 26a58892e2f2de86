"""What stands out in a run. A finding that does not apply is left out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from heapq import nlargest
from statistics import median
from typing import Literal

from msgspec import Struct

from frlm_protocol.money import dollars
from frlm_protocol.plurals import plural
from frlm_traces.analysis.fragments import Fragments
from frlm_traces.analysis.reading import (
    ATTEMPT,
    BATCH,
    CALL,
    CELL,
    CHECKS,
    SESSION,
    TURN,
    asked_in,
    lasting,
    require_span,
)
from frlm_traces.analysis.steps import Step
from frlm_traces.catalog import Entry
from frlm_traces.recording import EARLY_CALL
from frlm_traces.spans import Spans
from frlm_traces.store import Store

Kind = Literal["critical path", "failures", "stragglers", "repeats", "unused fragments", "money"]

MAX_NAMED = 3
# A straggler takes so many times as long as the median of its peers, and so much longer.
STRAGGLER_FACTOR, STRAGGLER_MS, MIN_PEERS = 4, 500, 5
_QUOTED_CHARS = 48
_NOUNS = {TURN: "root turn", CELL: "cell", BATCH: "batch", CALL: "sub-query", SESSION: "session"}
# What a step's time counts as while none of its children is at work.
_OWN_TIME = {
    SESSION: "starting sandboxes",
    CELL: "code",
    BATCH: "code",
    CALL: "waiting for a worker",
    EARLY_CALL: "waiting for a worker",
    TURN: "waiting for a worker",
}


class Finding(Struct):
    kind: Kind
    summary: str
    spans: list[int]
    details: list[str]


def findings(store: Store, entry: Entry, roots: list[Step]) -> list[Finding]:
    spans, steps = Spans(store), [step for root in roots for step in root.walk()]
    found = (
        _critical_path(roots),
        _failures(spans, entry.number, steps),
        _stragglers(steps),
        _repeats(spans, entry.number, steps),
        _unused(Fragments(store, entry)),
        _money(roots, steps),
    )
    return [finding for finding in found if finding]


def _quoted(text: str) -> str:
    line = " ".join(text[: 4 * _QUOTED_CHARS].split())
    return f'"{line[:_QUOTED_CHARS]}{"…" * (len(line) > _QUOTED_CHARS)}"'


def _shares(parts: Counter[str]) -> str:
    whole = parts.total()
    return ", ".join(
        f"{n / whole:.0%} {name}" for name, n in parts.most_common() if n >= whole / 100
    )


def _critical_path(roots: list[Step]) -> Finding | None:
    """Goes back from each step's end, always to the child that ended last."""
    spent_ns: Counter[str] = Counter()
    on_path: list[Step] = []
    pending = [(root, "sub-queries") for root in roots]
    while pending:
        step, doing = pending.pop()
        if step.name in (CALL, TURN):
            on_path.append(step)
            doing = "root turns" if step.name == TURN else doing
        elif step.name in CHECKS:
            doing = "checks"
        elif step.name.startswith("Env.") and step.name != CELL:
            doing = "finding fragments"
        own_ns, until = step.end_ns - step.start_ns, step.end_ns
        for child in sorted(step.children, key=lambda child: -child.end_ns):
            if child.end_ns <= until:
                pending.append((child, doing))
                own_ns, until = own_ns - (child.end_ns - child.start_ns), child.start_ns
            elif child.name == ATTEMPT and child.start_ns < until:  # it overlaps its hedge
                spent_ns[doing] += until - child.start_ns
                own_ns, until = own_ns - (until - child.start_ns), child.start_ns
        is_cached = step.name == CALL and step.cached
        spent_ns["the cache" if is_cached else _OWN_TIME.get(step.name, doing)] += own_ns
    if not on_path or spent_ns.total() <= 0:
        return None
    first, *rest = nlargest(MAX_NAMED, on_path, key=lambda step: step.ms)
    longest = [first, *(step for step in rest if step.ms * 1e6 >= spent_ns.total() / 100)]
    named = ", ".join(f"{_NOUNS[step.name]} {step.id} ({lasting(step.ms)})" for step in longest)
    return Finding(
        "critical path",
        f"{lasting(spent_ns.total() / 1e6)}: {_shares(spent_ns)}",
        [step.id for step in longest],
        [f"longest of its {len(on_path):,} calls: {named}" if on_path[1:] else f"through {named}"],
    )


def _failures(spans: Spans, run_number: int, steps: list[Step]) -> Finding | None:
    # A resumed run may have asked again, and then the later call holds.
    calls = {step.place or step.id: step for step in steps if step.name == CALL}
    by_kind = defaultdict(list)
    for call in calls.values():
        if call.failed:
            by_kind[call.failure].append(call.id)
    if not by_kind:
        return None
    commonest = nlargest(MAX_NAMED, by_kind.values(), key=len)
    return Finding(
        "failures",
        f"{sum(map(len, by_kind.values())):,} of {plural(len(calls), 'sub-query')} had no answer",
        [ids[0] for ids in commonest],
        [
            f"{len(ids):,} like span {ids[0]}: {require_span(spans, run_number, ids[0]).error}"
            for ids in commonest
        ],
    )


def _stragglers(steps: list[Step]) -> Finding | None:
    slow = [
        each for step in steps if step.calls >= MIN_PEERS for each in _slow_among(step.children)
    ]
    if not slow:
        return None
    worst = nlargest(MAX_NAMED, slow, key=lambda each: each[1])
    details = []
    for call, ms, usual_ms in worst:
        attempts = call.attempts()
        longest = max(attempts, key=lambda attempt: attempt.ms)
        tries = f", in {len(attempts)} attempts" if attempts[1:] else ""
        details.append(
            f"span {call.id} took {lasting(ms)} on {longest.worker} ({longest.model}){tries}; "
            f"the median is {lasting(usual_ms)}"
        )
    summary = f"{plural(len(slow), 'sub-query')} took over {STRAGGLER_FACTOR} times the median"
    return Finding("stragglers", summary, [call.id for call, _, _ in worst], details)


def _slow_among(siblings: Sequence[Step]) -> Iterator[tuple[Step, float, float]]:
    """Each with its time and the median. The wait for a first worker is the queue's, not theirs."""
    by_model = defaultdict(list)
    for call in siblings:
        if call.name == CALL and (attempts := call.attempts()):
            by_model[attempts[0].model].append((call, (call.end_ns - attempts[0].start_ns) / 1e6))
    for peers in by_model.values():
        if len(peers) >= MIN_PEERS:
            usual_ms = median(ms for _, ms in peers)
            least_ms = max(STRAGGLER_FACTOR * usual_ms, usual_ms + STRAGGLER_MS)
            yield from ((call, ms, usual_ms) for call, ms in peers if ms > least_ms)


def _repeats(spans: Spans, run_number: int, steps: list[Step]) -> Finding | None:
    # Asking again at a temperature above 0 is sampling, and asking again on resume is no repeat.
    by_request = defaultdict(list)
    for place, call in {step.place: step for step in steps if not step.sampled}.items():
        if place:
            by_request[place.rpartition("/")[2].partition(".")[0]].append(call)
    groups = [calls for calls in by_request.values() if len(calls) > 1]
    if not groups:
        return None
    again = [call for calls in groups for call in calls[1:]]
    cached, cost = sum(call.cached for call in again), sum(call.cost_nanos for call in again)
    summary = f"{plural(len(again), 'sub-query')} asked what the run had already asked"
    summary += f"; the cache answered {cached:,}" if cached else ""
    summary += f"; they cost {dollars(cost)}" if cost else ""
    worst = nlargest(MAX_NAMED, groups, key=len)
    details = [
        f"{len(calls):,} times, from span {calls[0].id} to {calls[-1].id}: "
        + _quoted(asked_in(spans, require_span(spans, run_number, calls[0].id)))
        for calls in worst
    ]
    return Finding("repeats", summary, [calls[0].id for calls in worst], details)


def _unused(fragments: Fragments) -> Finding | None:
    unused, watched = fragments.unused()
    if not unused:
        return None
    best = sorted(unused, key=lambda each: each.rank)[:MAX_NAMED]
    details = [
        f"{each.source.file}:{'-'.join(map(str, dict.fromkeys(each.source.lines or ())))}, "
        f"ranked {each.rank} by span {each.span}: {_quoted(each.source.quote or '')}"
        for each in best
    ]
    summary = f"{len(unused):,} of {watched:,} selected reached no prompt, citation or answer"
    return Finding("unused fragments", summary, list({each.span: 0 for each in best}), details)


def _money(roots: list[Step], steps: list[Step]) -> Finding | None:
    if not (total := sum(root.cost_nanos for root in roots)):
        return None
    by_use: Counter[str] = Counter()
    by_model: Counter[str] = Counter()
    own: Counter[Step] = Counter()  # what a cell or a batch paid for its own calls
    for step in steps:
        for child in step.children:
            if child.name == ATTEMPT:
                by_model[child.model] += child.cost_nanos
            elif child.name in (CALL, EARLY_CALL, TURN) and child.cost_nanos:
                own[child if child.name == TURN else step] += child.cost_nanos
                for attempt in child.attempts():
                    by_use[_use(attempt, child)] += attempt.cost_nanos
    if unfinished := total - by_use.total():
        by_use["unfinished calls"] = unfinished
    dearest = [
        each for each in own.most_common(MAX_NAMED) if each[1] >= total / 100
    ] or own.most_common(1)
    details = [f"by model: {_shares(by_model)}"] if len(by_model) > 1 else []
    for step, cost in dearest:
        calls = [
            child
            for child in step.children
            if child.name in (CALL, EARLY_CALL) and child.cost_nanos
        ]
        calls = calls or [step]
        read = sum(call.input_tokens for call in calls) // len(calls)
        written = sum(call.output_tokens for call in calls) // len(calls)
        details.append(
            f"{dollars(cost)} ({cost / total:.0%}) in {_NOUNS.get(step.name, 'span')} {step.id}: "
            f"{plural(len(calls), 'call')} of {plural(read, 'token')} in and {written:,} out"
        )
    summary = f"{dollars(total)}: {_shares(by_use)}"
    return Finding("money", summary, [step.id for step, _ in dearest], details)


def _use(attempt: Step, call: Step) -> str:
    if call.unused:
        return "calls asked ahead and unused"
    if attempt.id == call.answered_by:
        return "root turns" if call.name == TURN else "sub-queries"
    return "discarded attempts" if attempt in call.children else "votes and checks"
