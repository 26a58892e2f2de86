"""Keeps reputations in the store, so that they last across restarts."""

import time
from contextlib import suppress

import msgspec
import trio

from frlm_conductor.scheduling.reputation import Reputation
from frlm_conductor.trust.reputations import Reputations
from frlm_protocol.errors import StorageError
from frlm_traces.store import Store, insert

_SAVE_S = 2.0


class StoredReputations(Reputations):
    def __init__(self, store: Store) -> None:
        rows = store.query("SELECT operator, record FROM standings")
        super().__init__({name: msgspec.json.decode(data, type=Reputation) for name, data in rows})
        self._store = store
        for record in self.records.values():
            record.awaiting = 0
            record.age(time.time())
        self._saved = {name: msgspec.json.encode(record) for name, record in self.records.items()}

    async def keep_saving(self) -> None:
        try:
            while True:
                await trio.sleep(_SAVE_S)
                await self.save()
        finally:
            with trio.CancelScope(shield=True):
                await self.save()

    async def save(self) -> None:
        changed = {}
        for operator, record in self.records.items():
            if msgspec.json.encode(record) != self._saved.get(operator):
                record.age(time.time())
                changed[operator] = msgspec.json.encode(record)
        # If the disk is full the runs say so, and these are tried again.
        with suppress(StorageError):
            if changed:
                await trio.to_thread.run_sync(self._write, list(changed.items()))
            self._saved.update(changed)

    def _write(self, rows: list[tuple[str, bytes]]) -> None:
        with self._store.transaction() as db:
            insert(db, "INSERT OR REPLACE INTO standings", rows)
