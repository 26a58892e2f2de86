"""Group commits: rows gather while one commit is on its way to the disk, and share the next."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext

import msgpack
import trio

from frlm_traces.blobs import INSERT_BLOBS, MAX_ROW_BYTES, Blobs
from frlm_traces.pins import Pin
from frlm_traces.seals import row_digest
from frlm_traces.store import Row, Store, insert

MAX_INLINE_BYTES = 256
_UNAWAITED_S = 0.25  # rows that nobody waits for are committed this much later
_BUSY_PAUSE_S = 0.05
_PAUSE_STEP_S = 0.0125  # a batch's last results wait no longer than this
_INSERT_SPANS = "INSERT OR REPLACE INTO spans"
_INSERT_DIGESTS = "INSERT OR REPLACE INTO digests"


class Journal:
    """One run's writer. With no store it keeps nothing, which is what a replay needs."""

    def __init__(self, store: Store | None) -> None:
        self.group = 0  # which commit the next row will be in
        self.before_commit: Callable[[], None] = lambda: None  # a last chance to add rows
        self._store = store
        self._spans: list[tuple[Row, dict[str, bytes]]] = []
        self._rows: defaultdict[str, list[Row]] = defaultdict(list)
        self._waiting: list[Callable[[], object]] = []
        self._added, self._wanted = trio.Event(), trio.Event()

    def add_span(self, row: Row, payloads: dict[str, bytes]) -> None:
        self._spans.append((row, payloads))
        self._added.set()

    def add(self, statement: str, row: Row) -> None:
        """Commits a row of another table along with the spans written so far."""
        self._rows[statement].append(row)
        self._added.set()

    def when_durable(self, callback: Callable[[], object]) -> None:
        """Calls back, in the order asked, once all that was added so far is on disk."""
        self._waiting.append(callback)
        self._added.set()
        self._wanted.set()

    async def durable(self) -> None:
        event = trio.Event()
        self.when_durable(event.set)
        await event.wait()

    async def keep_committing(self, is_busy: Callable[[], bool] = lambda: False) -> None:
        """Raises StorageError, after which no callback comes.

        A commit costs as much as several calls, so a busy run leaves a pause between two.
        """
        while True:
            await self._added.wait()
            with trio.move_on_after(_UNAWAITED_S):
                await self._wanted.wait()
            await self.commit()
            pause_ends = trio.current_time() + _BUSY_PAUSE_S
            while is_busy() and trio.current_time() < pause_ends:
                await trio.sleep(_PAUSE_STEP_S)

    async def commit(self) -> None:
        await trio.lowlevel.checkpoint()
        self.before_commit()
        spans, rows, waiting = self._spans, self._rows, self._waiting
        self._spans, self._rows, self._waiting = [], defaultdict(list), []
        self._added, self._wanted = trio.Event(), trio.Event()
        self.group += 1
        if self._store and (spans or rows):
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(_write, self._store, spans, rows)
        for callback in waiting:
            callback()


def _write(
    store: Store, spans: list[tuple[Row, dict[str, bytes]]], rows: dict[str, list[Row]]
) -> None:
    # A blob that is a file is written before the transaction that names it.
    has_file = any(len(each) > MAX_ROW_BYTES for _, texts in spans for each in texts.values())
    with Pin(store) if has_file else nullcontext():
        _write_rows(store, spans, rows)


def _write_rows(
    store: Store, spans: list[tuple[Row, dict[str, bytes]]], rows: dict[str, list[Row]]
) -> None:
    blobs = Blobs(store)
    blob_rows: dict[bytes, Row] = {}

    def inline_or_hash(value: bytes) -> bytes | str:
        if len(value) <= MAX_INLINE_BYTES:
            return value
        if value not in blob_rows:
            blob_rows[value] = blobs.row(value)
        return str(blob_rows[value][0])

    pack = msgpack.Packer().pack
    span_rows = [
        (*row, pack({name: inline_or_hash(value) for name, value in payloads.items()}))
        for row, payloads in spans
    ]
    digests = [(row[0], row_digest(row)) for row in span_rows]
    with store.transaction() as db:
        insert(db, INSERT_BLOBS, list(blob_rows.values()))
        insert(db, _INSERT_SPANS, span_rows)
        insert(db, _INSERT_DIGESTS, digests)
        for statement, some in rows.items():
            insert(db, statement, some)
