"""Sums of all receipts, kept up to date by reading only the new ones."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from frlm_traces.receipts import LAST_KEY, day_of, each_batch, quarantined_operators, status_of
from frlm_traces.spans import keys_around, split_key
from frlm_traces.store import Store

_OVERLAP_S = 120  # a run's end may reach the disk this long after the time that it records
_DELETED = "SELECT max(seq) - (SELECT count(*) FROM runs) FROM sqlite_sequence WHERE name = 'runs'"


@dataclass
class _Sums:
    """Amounts are in nanos."""

    # By day, client, team and model.
    spent: Counter[tuple[str, str, str, str]] = field(default_factory=Counter)
    calls: Counter[tuple[str, str, str, str]] = field(default_factory=Counter)
    # By operator, worker, whether it is payable, and whether it was checked.
    earned: Counter[tuple[str, str, bool, bool]] = field(default_factory=Counter)
    last_keys: dict[int, int] = field(default_factory=dict)  # of the spans read, by run

    def add(self, bill: tuple[str, ...], work: tuple[object, ...], calls: int, nanos: int) -> None:
        self.spent[bill] += nanos  # type: ignore[index]
        self.calls[bill] += calls  # type: ignore[index]
        self.earned[work] += nanos  # type: ignore[index]


class ReceiptTotals:
    """Its figures are those of `frlm receipts`. Any thread may call any method."""

    def __init__(self, store: Store, conductor: str) -> None:
        self._store = store
        self._conductor = conductor
        self._reading = threading.Lock()
        self._sums = _Sums()
        self._deleted: object = None  # how many runs had gone when all were last read
        self._read_at = 0.0
        self.is_whole = False  # until all have been read once

    def refresh(self) -> None:
        """Reads the new receipts, unless another thread is doing so."""
        if not self._reading.acquire(blocking=False):
            return
        try:
            began, deleted = time.time(), self._store.query(_DELETED)[0][0] or 0
            if deleted != self._deleted:
                self._sums, self._deleted = self._read_all(), deleted
            else:
                sql = "SELECT number FROM runs WHERE ended IS NULL OR ended > ?"
                for (run,) in self._store.query(sql, self._read_at - _OVERLAP_S):
                    first, end = keys_around(run)
                    self._read(self._sums, self._sums.last_keys.get(run, first), end)
            self._read_at, self.is_whole = began, True
        finally:
            self._reading.release()

    def spending(self) -> list[tuple[tuple[str, str, str, str], int, int]]:
        """For each day, client, team and model: its calls, and what they cost in nanos."""
        sums = self._sums
        return [(key, sums.calls[key], nanos) for key, nanos in sums.spent.copy().items()]

    def earnings(self) -> Counter[tuple[str, str]]:
        """What is payable, in nanos, by operator and worker's name."""
        quarantined, payable = quarantined_operators(self._store), Counter[tuple[str, str]]()
        for (operator, worker, *findings), nanos in self._sums.earned.copy().items():
            if status_of(findings[0], findings[1], operator in quarantined) == "payable":
                payable[operator, worker] += nanos
        return payable

    def _read_all(self) -> _Sums:
        sums = _Sums()
        for row in self._store.query(
            "SELECT day, client, team, model, operator, worker, payable, checked, receipts, "
            "cost_nanos FROM pruned_receipts"
        ):
            sums.add(row[:4], row[4:8], *row[8:])
        self._read(sums, 0, LAST_KEY)
        return sums

    def _read(self, sums: _Sums, after: int, end: int) -> None:
        batches = each_batch(self._store, self._conductor, after, end, lambda *_: None)
        for key, client, team, batch in batches:
            day = day_of(batch)
            for each in batch.receipts:
                work = each.operator, each.worker, each.payable, each.checked
                sums.add((day, client, team, each.model), work, 1, each.cost_nanos)
            sums.last_keys[split_key(key)[0]] = key
