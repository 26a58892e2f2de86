"""Operators' standings, kept across restarts."""

import time
from contextlib import suppress

import msgspec
import trio

from frlm_conductor.scheduling.standing import Standing
from frlm_protocol.errors import StorageError
from frlm_traces.store import Store, insert

_SAVE_S = 2.0


class Reputations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._standings = {
            operator: msgspec.json.decode(record, type=Standing)
            for operator, record in store.query("SELECT operator, record FROM standings")
        }
        self._saved: dict[str, object] = {}
        for operator, standing in self._standings.items():
            standing.awaiting = 0
            standing.age(time.time())
            self._saved[operator] = _gist(standing)

    def of(self, operator: str, *, trusted: bool) -> Standing:
        return self._standings.setdefault(operator, Standing(trusted=trusted))

    def is_quarantined(self, operator: str | None) -> bool:
        standing = self._standings.get(operator or "")
        return bool(standing and standing.quarantined)

    async def keep_saving(self) -> None:
        try:
            while True:
                await trio.sleep(_SAVE_S)
                await self.save()
        finally:
            with trio.CancelScope(shield=True):
                await self.save()

    async def save(self) -> None:
        rows, gists = [], {}
        for operator, standing in self._standings.items():
            if _gist(standing) != self._saved.get(operator):
                standing.age(time.time())
                rows.append((operator, msgspec.json.encode(standing)))
                gists[operator] = _gist(standing)
        # If the disk is full the runs say so, and these are tried again.
        with suppress(StorageError):
            if rows:
                await trio.to_thread.run_sync(self._write, rows)
            self._saved.update(gists)

    def _write(self, rows: list[tuple[str, bytes]]) -> None:
        with self._store.transaction() as db:
            insert(db, "INSERT OR REPLACE INTO standings", rows)


def _gist(standing: Standing) -> object:
    return tuple(standing.counts.items()), standing.audits, standing.quarantined
