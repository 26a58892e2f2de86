"""What one run's trace says: its calls, its time by stage, and its budget over time."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from frlm_traces.analysis.reading import ATTEMPT, CALL, SEARCH, SESSION, TURN
from frlm_traces.catalog import Catalog
from frlm_traces.spans import Spans, StoredSpan
from frlm_traces.store import Store

STAGES = ("start-up", "program", "search", "waiting", "answers", "checks and retries", "root turns")
START_UP, PROGRAM, SEARCHING, WAITING, ANSWERS, CHECKS, ROOT = STAGES
MAX_BUDGET_POINTS = 100
_STAGE_OF = {SESSION: PROGRAM, SEARCH: SEARCHING, CALL: WAITING, TURN: WAITING}


def split_time(periods: Sequence[tuple[float, float, str]]) -> Counter[str]:
    """Attempts share each instant evenly. With none open, it goes to the innermost other stage."""
    edges = [(start, 1, stage) for start, _, stage in periods]
    edges += [(end, -1, stage) for _, end, stage in periods]
    spent, active, last = Counter(), Counter(), 0
    for at, change, stage in sorted(edges):
        sharing = {each: active[each] for each in (ANSWERS, CHECKS, ROOT) if active[each]}
        inner = [each for each in (WAITING, SEARCHING, PROGRAM) if active[each]]
        for each, count in (sharing or dict.fromkeys(inner[:1], 1)).items():
            spent[each] += (at - last) * count / (sum(sharing.values()) or 1)
        active[stage] += change
        last = at
    return spent


def _budget(attempts: list[StoredSpan], started_ns: int) -> list[tuple[float, float, float]]:
    """Seconds since the command started, dollars settled by then, and dollars reserved then."""
    moves = []
    for attempt in attempts:
        events = {name: (at, rest.get("frlm.cost_nanos", 0)) for name, at, rest in attempt.events}
        if "Budget.Reserve" in events and "Budget.Settle" in events:
            (opened, held), (closed, paid) = events["Budget.Reserve"], events["Budget.Settle"]
            moves += [(opened, 0, held), (closed, paid, -held)]
    totals = accumulate(sorted(moves), lambda a, b: (b[0], a[1] + b[1], a[2] + b[2]))
    points = [((at - started_ns) / 1e9, paid / 1e9, held / 1e9) for at, paid, held in totals]
    size = len(points) // MAX_BUDGET_POINTS + 1
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [(*group[0][:2], max(held for *_, held in group)) for group in groups] + points[-1:]


def read_trace(home: Path, run: str, started_ns: int, wall_s: float) -> tuple[dict, dict[str, str]]:
    """The figures, and each sub-query's answer by its request."""
    with Store(home) as store:
        reader = Spans(store)
        spans = [span for span in reader.of_run(Catalog(store).find(run).number) if span.end_ns]
        calls = [span for span in spans if span.name == CALL]
        answers = {
            call.attributes["frlm.place"]: reader.payload(call, "answer").decode()
            for call in calls
            if "answer" in call.payloads
        }
    attempts = [span for span in spans if span.name == ATTEMPT]
    accepted = {call.attributes.get("frlm.answered_by") for call in calls}
    turns = {span.id for span in spans if span.name == TURN}

    def stage(span: StoredSpan) -> str | None:
        if span.name != ATTEMPT:
            return _STAGE_OF.get(span.name)
        return ROOT if span.parent in turns else ANSWERS if span.id in accepted else CHECKS

    spent_ns = split_time([(s.start_ns, s.end_ns, stage(s)) for s in spans if stage(s)])
    stages_s = {name: spent_ns[name] / 1e9 for name in STAGES}
    stages_s[START_UP] = wall_s - spent_ns.total() / 1e9
    # A vote that needed a third answer or never agreed, or a validator's finding against.
    disputes = [
        not each["frlm.agreed"] or each["frlm.votes"] > each["frlm.needed"]
        for each in (span.attributes for span in spans)
        if "frlm.agreed" in each
    ] + [s.attributes.get("frlm.status") == "failed" for s in spans if s.name == "Verify.Attest"]
    figures = {
        "calls_s": [round((call.end_ns - call.start_ns) / 1e9, 4) for call in calls],
        "unanswered": len(calls) - len(answers),
        "attempts": len(attempts),
        "lost": sum(attempt.attributes.get("error.type") == "lost" for attempt in attempts),
        "disputed": (sum(disputes), len(disputes)),
        "stages_s": stages_s,
        "budget": _budget(attempts, started_ns),
    }
    return figures, answers
