"""A run's figures as columns, which the page reads as typed arrays without parsing them.

They are sent as the length of a header (4 bytes), the header as JSON, and then each column in
turn. All numbers are little-endian. static/film.js reads them.
Every mark and total is one that the conductor recorded.
"""

import re
import time
from collections.abc import Sequence
from enum import IntFlag
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec import Struct, field, json, msgpack
from msgspec.structs import asdict

from frlm_protocol.money import NANOS_PER_USD
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.spans import Spans, keys_around, span_key
from frlm_traces.store import Row, Store
from frlm_traces.totals import read_totals
from frlm_traces.verdicts import statuses
from frlm_traces.viewer.details import of_result, of_usage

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
    "Run.Done": "ending",
    "Receipt.Emit": "receipts",
}
_KIND_NAMES = ["absent", "other", *_KINDS.values()]
_KIND_OF = {name: _KIND_NAMES.index(kind) for name, kind in _KINDS.items()}
_KIND_OF["SubQuery.Ahead"] = _KIND_OF["SubQuery.Submit"]
_LABELS = {_KIND_OF["Run.Init"]: "query", _KIND_OF["Env.SetContext"]: "key"}

# The widest first, so that each column starts at a multiple of its own width.
_TYPES = {
    "start": "float64",  # seconds since the run began
    "end": "float64",  # likewise; infinite while the span is open
    "cost": "float64",  # USD
    "id": "uint32",
    "parent": "uint32",
    "cause": "uint32",  # of a cell, the root turn that wrote it
    "worker": "uint32",  # among the header's workers, from 1
    "count": "float32",  # a batch's calls; receipts; the number of a root's turn or cell
    "input": "float32",  # tokens
    "output": "float32",
    "confidence": "float32",  # NaN where the model gave none
    "kind": "uint8",
    "flags": "uint8",
}
_SELECT = (
    "SELECT key, ifnull(parent, 0), ifnull(cause, 0), name, start_ns, end_ns, error IS NOT NULL, "
    "instr(events, CAST('Memory.CacheHit' AS BLOB)) > 0, attributes FROM spans"
)


class Flag(IntFlag):
    failed = 1
    cached = 2
    stopped = 4  # by the run, its user or a limit, through no fault of a worker's
    repeated = 8  # a cell that a resumed run ran again, wholly from the journal
    placed = 16  # it has a journal key, unlike a search's own call or one asked ahead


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
    cut_off: bool = field(name="frlm.cut_off", default=False)
    repeated: bool = field(name="frlm.repeated", default=False)
    place: str = field(name="frlm.place", default="")
    turn: int = field(name="frlm.turn", default=0)
    file: str = field(name="frlm.file", default="")
    verdicts: str = field(name="frlm.verdicts", default="")


_FIGURES = msgpack.Decoder(_Figures)
_WORKER = attrgetter("worker", "operator", "venue", "validator")
Columns = dict[str, np.ndarray]


def read_columns(store: Store, entry: Entry, after: int = 0, again: Sequence[int] = ()) -> bytes:
    """The spans with ids above `after`, and those in `again`, which were open or missing before."""
    catalog, base = Catalog(store), span_key(entry.number, 0)
    # Its status comes first: a run that had ended by now has every span in what follows.
    status = catalog.status(entry)
    workers: dict[tuple[Any, ...], int] = {}
    faulted: dict[int, str] = {}
    rows = store.query(
        f"{_SELECT} WHERE key IN (SELECT ? + value FROM json_each(?))", base, _listed(again)
    )
    pages = [_columns(rows, entry, workers, faulted)]
    last, sql = base + after, f"{_SELECT} WHERE key > ? AND key <= ? ORDER BY key LIMIT ?"
    while rows := store.query(sql, last, base + MAX_SPANS, _PAGE_ROWS):
        pages.append(_columns(rows, entry, workers, faulted))
        last = rows[-1][0]
    columns = {name: np.concatenate([page[name] for page in pages]) for name in _TYPES}
    beyond = "SELECT 1 FROM spans WHERE key > ? AND key < ? LIMIT 1"
    spans = Spans(store)
    tops = columns["id"][(columns["kind"] == _KIND_OF["Run.Init"]) & (columns["parent"] == 0)]
    has_started = not after or (tops > after).any()  # a resume may have raised the limit
    header = {
        "run": entry.run,
        "status": status,
        "title": entry.query or entry.program,
        "started": entry.started,
        "now": time.time() - entry.started,
        "result": entry.result and of_result(entry.result),
        "maxCost": catalog.spec(entry.run).options.max_cost if has_started else None,
        "totals": {top: _totals(spans, base + top) for top in tops.tolist()},
        "cut": bool(store.query(beyond, *keys_around(entry.number, MAX_SPANS))),
        "rows": len(columns["id"]),
        "columns": _TYPES,
        "kinds": _KIND_NAMES,
        "flags": {flag.name: flag.value for flag in Flag},
        "workers": list(workers),
        "labels": _labels(spans, base, columns),
        "faulted": faulted,
    }
    text = json.encode(header)
    text += b" " * (-(len(text) + 4) % 8)
    data = (
        columns[name].astype(np.dtype(kind).newbyteorder("<")).tobytes()
        for name, kind in _TYPES.items()
    )
    return b"".join([len(text).to_bytes(4, "little"), text, *data])


def _columns(
    rows: list[Row], entry: Entry, workers: dict[tuple[Any, ...], int], faulted: dict[int, str]
) -> Columns:
    """Numbers each new worker in `workers`, and adds the replies not upheld to `faulted`."""
    fields = list(zip(*rows, strict=True)) or [()] * 9
    keys, parents, causes, names, starts, ends, failed, cached, attributes = fields
    figures = list(map(_FIGURES.decode, attributes))

    def figure(name: str) -> np.ndarray:
        return np.fromiter(map(attrgetter(name), figures), float, len(figures))

    def seconds(times_ns: Sequence[int | None]) -> np.ndarray:
        since_start = np.array(times_ns, float) / 1e9 - entry.started
        return np.where(np.isnan(since_start), np.inf, since_start)

    stopped = [each.cut_off or each.error_type in ("cancelled", "limit") for each in figures]
    placed = [bool(each.place) for each in figures]
    marks = zip(Flag, (failed, cached, stopped, figure("repeated"), placed), strict=True)
    cells = [_cell_number(each.file) if each.file else 0 for each in figures]
    found = statuses(" ".join(each.verdicts for each in figures))
    faulted |= {attempt: status for attempt, status in found.items() if status != "upheld"}
    by = [
        workers.setdefault(_WORKER(each), len(workers) + 1) if each.venue else 0 for each in figures
    ]
    return {
        "start": seconds(starts),
        "end": seconds(ends),
        "cost": figure("cost_nanos") / NANOS_PER_USD,
        "id": np.array(keys, np.int64) - span_key(entry.number, 0),
        "parent": np.array(parents, np.int64),
        "cause": np.array(causes, np.int64),
        "worker": np.array(by, np.int64),
        "count": figure("size") + figure("receipts") + figure("turn") + cells,
        "input": figure("input"),
        "output": figure("output"),
        "confidence": figure("confidence"),
        "kind": np.array([_KIND_OF.get(name, 1) for name in names], np.uint8),
        "flags": np.sum([np.array(has, np.uint8) * flag.value for flag, has in marks], axis=0),
    }


def _cell_number(file: str) -> int:
    """0 for a program, which is not one of a root's cells."""
    return int(found[1]) if (found := re.fullmatch(r"<cell (\d{1,7})>", file)) else 0


def _labels(spans: Spans, base: int, columns: Columns) -> dict[int, tuple[str, str]]:
    """Each child run's question and path, and each buffer's name. The newest, if there are many."""
    ids = columns["id"][np.isin(columns["kind"], list(_LABELS))][-MAX_LABELS:]
    return {
        span.id: (
            spans.payload(span, name)[: 4 * _LABEL_CHARS].decode(errors="ignore")[:_LABEL_CHARS],
            span.attributes.get("frlm.path", ""),
        )
        for span in spans.get([base + id for id in ids.tolist()]).values()
        if (name := _LABELS[_KIND_OF[span.name]]) in span.payloads
    }


def _totals(spans: Spans, key: int) -> object:
    totals = read_totals(spans, spans.get([key])[key])
    return totals and {**asdict(totals), "usage": of_usage(totals.usage)}


def _listed(ids: Sequence[int]) -> str:
    return json.encode(ids).decode()
