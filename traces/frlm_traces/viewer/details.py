"""The texts that the page asks for one at a time, as JSON values cut to a size that it can show."""

from typing import Any

from msgspec import to_builtins

from frlm_traces.analysis import explain, search
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.spans import Spans
from frlm_traces.store import Store

MAX_TEXT_CHARS = 100_000
MAX_MATCHES = 100
MAX_OTHER_RUNS = 200


def of_span(spans: Spans, entry: Entry, span_id: int, max_chars: int = MAX_TEXT_CHARS) -> Any:
    return _cut(to_builtins(explain(spans, entry.number, span_id)), max_chars)


def matches(store: Store, entry: Entry, text: str) -> object:
    found = search(Spans(store), entry.number, text, MAX_MATCHES + 1)
    return {"matches": found[:MAX_MATCHES], "more": len(found) > MAX_MATCHES}


def other_runs(store: Store, entry: Entry, client: str | None = None) -> object:
    newest = Catalog(store).newest_first(client, limit=MAX_OTHER_RUNS + 1)
    others = [each for each in newest if each.run != entry.run]
    return [(each.run, each.query or each.program) for each in others[:MAX_OTHER_RUNS]]


def _cut(value: Any, max_chars: int) -> Any:
    match value:
        case str() if len(value) > max_chars:
            return f"{value[:max_chars]}\n… and {len(value) - max_chars:,} more characters"
        case list():
            return [_cut(each, max_chars) for each in value]
        case dict():
            return {name: _cut(each, max_chars) for name, each in value.items()}
    return value
