"""Reading signed receipts back, and summing what is owed."""

import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from msgspec import Struct

from frlm_protocol.errors import ProtocolError
from frlm_protocol.money import Receipts
from frlm_traces.catalog import Entry
from frlm_traces.own_keys import own_keys
from frlm_traces.spans import DAMAGE, Spans, StoredSpan, from_row, keys_around, split_key
from frlm_traces.store import Store, insert

_PAGE_SPANS = 256
LAST_KEY = 2**63 - 1
_PRUNED = (
    "day, run, operator, worker, model, client, team, checked, payable, "
    "receipts, input_tokens, output_tokens, cost_nanos"
)

Status = Literal["payable", "withheld", "void"]
# The columns by which each kind of sum groups its lines.
GROUPS = {"worker": ("operator", "worker")} | {
    name: (name,) for name in ("run", "day", "user", "team", "model")
}


class Line(Struct, gc=False):
    """A receipt whose signature holds, as it stands today."""

    day: str  # UTC
    run: str
    span: int
    operator: str
    worker: str
    model: str
    input_tokens: int
    output_tokens: int
    cost_nanos: int
    checked: bool
    status: Status
    user: str  # by the name that it has today
    team: str  # "" for none


class _PrunedLine(Line):
    receipts: int


class Sum(Struct):
    receipts: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    payable_nanos: int = 0
    withheld_nanos: int = 0
    void_nanos: int = 0

    def add(self, line: Line) -> None:
        self.receipts += line.receipts if isinstance(line, _PrunedLine) else 1
        self.input_tokens += line.input_tokens
        self.output_tokens += line.output_tokens
        amount = f"{line.status}_nanos"
        setattr(self, amount, getattr(self, amount) + line.cost_nanos)


def read_receipts(spans: Spans, span: StoredSpan, run: str, *conductors: str) -> Receipts:
    """The receipts in a `Receipt.Emit` span. Raises one of DAMAGE unless they are genuine."""
    data = spans.payload(span, "receipts")
    batch = Receipts.read(data)
    signature = spans.payload(span, "signature")
    if batch.conductor not in conductors or not batch.is_signed(data, signature):
        raise ProtocolError("its receipts do not have the conductor's signature")
    if (batch.run, batch.span) != (run, span.id):
        raise ProtocolError("its receipts are a copy of another span's")
    return batch


def each_line(
    store: Store, conductor: str, run_number: int | None, on_bad: Callable[[str, int], None]
) -> Iterator[Line]:
    """Of one run or of all. `on_bad` gets the run and the id of each span that is left out.

    The keys that the home had before `conductor` count too.
    """
    quarantined, names = quarantined_operators(store), user_names(store)
    after, end = (0, LAST_KEY) if run_number is None else keys_around(run_number)
    for _, client, team, batch in each_batch(store, conductor, after, end, on_bad):
        yield from _lines(batch, quarantined, names.get(client) or client, team)


def each_batch(
    store: Store, conductor: str, after: int, end: int, on_bad: Callable[[str, int], None]
) -> Iterator[tuple[int, str, str, Receipts]]:
    """Those between two spans' keys, each with its own key, and its run's client and team."""
    spans, keys = Spans(store), {conductor, *own_keys(store.home)}
    sql = (
        "SELECT id, client, team, spans.* FROM spans INDEXED BY receipts "
        "JOIN runs ON number = key >> 32 "
        "WHERE name = 'Receipt.Emit' AND key > ? AND key < ? AND NOT EXISTS "
        # What was imported is owed by another conductor.
        "(SELECT 1 FROM origins WHERE run = key >> 32 AND (run << 32) + last_span >= key) "
        "ORDER BY key LIMIT ?"
    )
    while rows := store.query(sql, after, end, _PAGE_SPANS):
        for run, client, team, *row in rows:
            after = row[0]
            try:
                batch = read_receipts(spans, from_row(tuple(row)), run, *keys)
            except DAMAGE:
                on_bad(run, split_key(after)[1])
            else:
                yield after, client, team or "", batch


def keep_sums(store: Store, db: sqlite3.Connection, conductor: str, runs: Iterable[Entry]) -> None:
    """Records what these runs' receipts come to, in the transaction that deletes them."""
    kept: dict[tuple[object, ...], list[int]] = defaultdict(lambda: [0] * 4)
    for entry in runs:
        for line in each_line(store, conductor, entry.number, lambda *_: None):
            who = line.operator, line.worker, line.model, entry.client, line.team
            key = line.day, line.run, *who, line.checked, line.status != "void"
            amounts = 1, line.input_tokens, line.output_tokens, line.cost_nanos
            kept[key] = [*map(sum, zip(kept[key], amounts, strict=True))]
    rows = [(*key, *amounts) for key, amounts in kept.items()]
    insert(db, f"INSERT INTO pruned_receipts ({_PRUNED})", rows)


def pruned_lines(store: Store) -> Iterator[Line]:
    """Each stands for all of a deleted run's receipts that were alike."""
    quarantined, names = quarantined_operators(store), user_names(store)
    for day, run, *row in store.query(f"SELECT {_PRUNED} FROM pruned_receipts"):
        operator, worker, model, client, team, checked, payable, count, read, written, cost = row
        status = status_of(payable, checked, operator in quarantined)
        work = operator, worker, model, read, written, cost, bool(checked)
        yield _PrunedLine(day, run, 0, *work, status, names.get(client) or client, team, count)


def sums(lines: Iterable[Line], by: str) -> dict[tuple[str, ...], Sum]:
    found: dict[tuple[str, ...], Sum] = defaultdict(Sum)
    columns = GROUPS[by]
    for line in lines:
        found[tuple([getattr(line, column) for column in columns])].add(line)
    return dict(found)


def user_names(store: Store) -> dict[str, str]:
    """By id. A removed user whose name another has had since is told apart by its id."""
    users = store.query("SELECT id, name, removed FROM users")
    uses = Counter(name for _, name, _ in users)
    return {id: f"{name} ({id})" if gone and uses[name] > 1 else name for id, name, gone in users}


def quarantined_operators(store: Store) -> set[str]:
    sql = (
        "SELECT operator FROM standings "
        "WHERE json_extract(CAST(record AS TEXT), '$.quarantined') IS NOT NULL"
    )
    return {operator for (operator,) in store.query(sql)}


def status_of(payable: bool, checked: bool, is_quarantined: bool) -> Status:
    return "void" if not payable else "withheld" if is_quarantined and not checked else "payable"


def day_of(batch: Receipts) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(batch.time))


def _lines(batch: Receipts, quarantined: set[str], user: str, team: str) -> Iterator[Line]:
    day = day_of(batch)
    for each in batch.receipts:
        status = status_of(each.payable, each.checked, each.operator in quarantined)
        who = each.operator, each.worker, each.model
        amounts = each.input_tokens, each.output_tokens, each.cost_nanos
        yield Line(day, batch.run, each.span, *who, *amounts, each.checked, status, user, team)
