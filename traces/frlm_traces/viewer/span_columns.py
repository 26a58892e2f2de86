"""A run's figures as columns, which the page reads as typed arrays without parsing them.

They are sent as the length of a header (4 bytes), the header as JSON, and then each column in
turn. All numbers are little-endian. static/film.js reads them.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import IntFlag
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec import Struct, field, json, msgpack

from frlm_protocol.money import NANOS_PER_USD
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.spans import Spans, from_row, keys_around, span_key
from frlm_traces.store import Row, Store

MAX_SPANS = 2_000_000
MAX_LABELS = 5000
_LABEL_CHARS = 200
_PAGE_ROWS = 16_384

# The page's name for each kind of span. Any other is of the kind "other".
_KINDS = {
    "Run.Init": "session",
    "Run.Decode": "turn",
    "Run.Limit": "limit",
    "Env.Exec": "cell",
    "Env.SetContext": "buffer",
    "SubQuery.Collect": "batch",
    "SubQuery.Submit": "call",
    "SubQuery.Execute": "attempt",
    "Verify.Redundant": "ballot",
    "Receipt.Emit": "receipts",
}
_KIND_NAMES = ["absent", "other", *_KINDS.values()]
_KIND_OF = {name: _KIND_NAMES.index(kind) for name, kind in _KINDS.items()}
_LABELS = {_KIND_OF["Run.Init"]: "query", _KIND_OF["Env.SetContext"]: "key"}

# The widest first, so that each column starts at a multiple of its own width.
_TYPES = {
    "start": "float64",  # seconds since the run began
    "end": "float64",  # likewise; infinite while the span is open
    "cost": "float64",  # USD
    "id": "uint32",
    "parent": "uint32",
    "worker": "uint32",  # among the header's workers, from 1
    "count": "float32",  # a batch's calls, or receipts
    "input": "float32",  # tokens
    "output": "float32",
    "confidence": "float32",  # NaN where the model gave none
    "kind": "uint8",
    "flags": "uint8",
}
_SELECT = (
    "SELECT key, ifnull(parent, 0), name, start_ns, end_ns, error IS NOT NULL, "
    "instr(events, CAST('Memory.CacheHit' AS BLOB)) > 0, attributes FROM spans"
)


class Flag(IntFlag):
    failed = 1
    cached = 2
    cancelled = 4
    disputed = 8  # a vote that was not unanimous, or a check that was not passed


class _Figures(Struct, gc=False):
    """The attributes that are drawn. Decoding skips the rest."""

    worker: str = field(name="frlm.worker.name", default="")
    operator: str = field(name="frlm.operator", default="")
    venue: str = field(name="frlm.venue", default="")
    validator: bool = field(name="frlm.validator", default=False)
    input: int = field(name="gen_ai.usage.input_tokens", default=0)
    output: int = field(name="gen_ai.usage.output_tokens", default=0)
    cost_nanos: int = field(name="frlm.cost_nanos", default=0)
    confidence: float = field(name="frlm.confidence", default=np.nan)
    size: int = field(name="frlm.size", default=0)
    receipts: int = field(name="frlm.receipts", default=0)
    error_type: str = field(name="error.type", default="")
    status: str = field(name="frlm.status", default="")
    votes: int = field(name="frlm.votes", default=0)
    needed: int = field(name="frlm.needed", default=0)
    agreed: bool = field(name="frlm.agreed", default=True)


_FIGURES = msgpack.Decoder(_Figures)
_WORKER = attrgetter("worker", "operator", "venue", "validator")
Columns = dict[str, np.ndarray]


def read_columns(store: Store, entry: Entry, after: int = 0, again: Sequence[int] = ()) -> bytes:
    """The spans with ids above `after`, and those in `again`, which were open or missing before."""
    catalog, base = Catalog(store), span_key(entry.number, 0)
    # Its status comes first: a run that had ended by now has every span in what follows.
    status = catalog.status(entry)
    workers: dict[tuple[Any, ...], int] = {}
    rows = store.query(
        f"{_SELECT} WHERE key IN (SELECT ? + value FROM json_each(?))", base, _listed(again)
    )
    pages = [_columns(rows, entry, workers)]
    last, sql = base + after, f"{_SELECT} WHERE key > ? AND key <= ? ORDER BY key LIMIT ?"
    while rows := store.query(sql, last, base + MAX_SPANS, _PAGE_ROWS):
        pages.append(_columns(rows, entry, workers))
        last = rows[-1][0]
    columns = {name: np.concatenate([page[name] for page in pages]) for name in _TYPES}
    beyond = "SELECT 1 FROM spans WHERE key > ? AND key < ? LIMIT 1"
    header = {
        "run": entry.run,
        "status": status,
        "title": entry.query or entry.program,
        "started": entry.started,
        "maxCost": None if after else catalog.spec(entry.run).options.max_cost,
        "cut": bool(store.query(beyond, *keys_around(entry.number, MAX_SPANS))),
        "rows": len(columns["id"]),
        "columns": _TYPES,
        "kinds": _KIND_NAMES,
        "flags": {flag.name: flag.value for flag in Flag},
        "workers": list(workers),
        "labels": _labels(Spans(store), base, columns),
        "outvoted": _outvoted(store, base, columns),
    }
    text = json.encode(header)
    text += b" " * (-(len(text) + 4) % 8)
    data = (
        columns[name].astype(np.dtype(kind).newbyteorder("<")).tobytes()
        for name, kind in _TYPES.items()
    )
    return b"".join([len(text).to_bytes(4, "little"), text, *data])


def _columns(rows: list[Row], entry: Entry, workers: dict[tuple[Any, ...], int]) -> Columns:
    """Numbers each worker that is new in `workers`."""
    fields = list(zip(*rows, strict=True)) or [()] * 8
    keys, parents, names, starts, ends, failed, cached, attributes = fields
    figures = list(map(_FIGURES.decode, attributes))

    def figure(name: str) -> np.ndarray:
        return np.fromiter(map(attrgetter(name), figures), float, len(figures))

    def seconds(times_ns: Sequence[int | None]) -> np.ndarray:
        since_start = np.array(times_ns, float) / 1e9 - entry.started
        return np.where(np.isnan(since_start), np.inf, since_start)

    cancelled = [each.error_type == "cancelled" for each in figures]
    disputed = [
        each.status == "failed"
        or (each.votes > 1 and (each.votes > each.needed or not each.agreed))
        for each in figures
    ]
    marks = zip(Flag, (failed, cached, cancelled, disputed), strict=True)
    by = [
        workers.setdefault(_WORKER(each), len(workers) + 1) if each.venue else 0 for each in figures
    ]
    return {
        "start": seconds(starts),
        "end": seconds(ends),
        "cost": figure("cost_nanos") / NANOS_PER_USD,
        "id": np.array(keys, np.int64) - span_key(entry.number, 0),
        "parent": np.array(parents, np.int64),
        "worker": np.array(by, np.int64),
        "count": figure("size") + figure("receipts"),
        "input": figure("input"),
        "output": figure("output"),
        "confidence": figure("confidence"),
        "kind": np.array([_KIND_OF.get(name, 1) for name in names], np.uint8),
        "flags": np.sum([np.array(has, np.uint8) * flag.value for flag, has in marks], axis=0),
    }


def _labels(spans: Spans, base: int, columns: Columns) -> dict[int, str]:
    """The question of each child run and the name of each buffer, the newest if there are many."""
    ids = columns["id"][np.isin(columns["kind"], list(_LABELS))][-MAX_LABELS:]
    return {
        span.id: spans.payload(span, name)[: 4 * _LABEL_CHARS].decode(errors="ignore")[
            :_LABEL_CHARS
        ]
        for span in spans.get((ids + base).tolist()).values()
        if (name := _LABELS[_KIND_OF[span.name]]) in span.payloads
    }


def _outvoted(store: Store, base: int, columns: Columns) -> list[int]:
    """The attempts in disputed votes whose reply no majority gave."""
    is_disputed = (columns["kind"] == _KIND_OF["Verify.Redundant"]) & (
        columns["flags"] & Flag.disputed.value > 0
    )
    if not (ballots := columns["id"][is_disputed].tolist()):
        return []
    replies: defaultdict[int | None, dict[int, bytes | str]] = defaultdict(dict)
    sql = (
        "SELECT * FROM spans WHERE key BETWEEN ? AND ? "
        "AND parent IN (SELECT value FROM json_each(?))"
    )
    for row in store.query(sql, base + min(ballots), base + MAX_SPANS, _listed(ballots)):
        if "reply" in (span := from_row(row)).payloads:
            replies[span.parent][span.id] = span.payloads["reply"]
    outvoted = []
    for votes in replies.values():
        counts = Counter(votes.values())
        outvoted += [vote for vote, reply in votes.items() if counts[reply] <= len(votes) / 2]
    return outvoted


def _listed(ids: Sequence[int]) -> str:
    return json.encode(ids).decode()
