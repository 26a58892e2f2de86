"""What the page asks for besides the columns, as JSON values."""

from msgspec import json

from frlm_protocol.money import dollars, nanos
from frlm_protocol.runs import RunResult, RunUsage
from frlm_traces.analysis import search
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.spans import Spans
from frlm_traces.store import Store

MAX_ANSWER_CHARS = 100_000
MAX_LISTED = 200  # of a result's sources, and of its gaps
MAX_MATCHES = 100
MAX_OTHER_RUNS = 200


def of_result(result: RunResult) -> object:
    is_prose = result.answer.startswith('"')
    answer = json.decode(result.answer, type=str) if is_prose else json.format(result.answer)
    if (more := len(answer) - MAX_ANSWER_CHARS) > 0:
        answer = f"{answer[:MAX_ANSWER_CHARS]}\n… and {more:,} more characters"
    return {
        "answer": None if result.answer == "null" else answer,
        "prose": is_prose,
        "error": result.error,
        "stoppedBy": result.stopped_by,
        "sample": result.sample,
        "sources": result.sources[:MAX_LISTED],
        "sourceCount": len(result.sources),
        "gaps": result.gaps[:MAX_LISTED],
        "gapCount": len(result.gaps),
        "usage": of_usage(result.usage),
    }


def of_usage(usage: RunUsage) -> object:
    """The figures of the command's last line, with money written as it is there."""
    amounts = usage.cost, usage.unconfirmed_cost
    cost, unconfirmed = (dollars(nanos(usd)) if usd else None for usd in amounts)
    tokens = usage.input_tokens + usage.output_tokens
    return {"calls": usage.calls, "tokens": tokens, "cost": cost, "unconfirmed": unconfirmed}


def matches(store: Store, entry: Entry, text: str) -> object:
    found = search(Spans(store), entry.number, text, MAX_MATCHES + 1)
    listed = sorted(found[:MAX_MATCHES], key=lambda match: match.span)
    return {"matches": listed, "more": len(found) > MAX_MATCHES}


def other_runs(store: Store, entry: Entry, client: str | None = None) -> object:
    catalog = Catalog(store)
    newest = catalog.newest_first(client, limit=MAX_OTHER_RUNS + 1)
    return [catalog.describe(each) for each in newest if each.run != entry.run][:MAX_OTHER_RUNS]
