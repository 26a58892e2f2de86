"""Journals the rows that a program emits. Those that come during one commit share a span."""

from collections.abc import Iterator

import msgspec

from frlm_conductor.nodes.hosts import SandboxDied
from frlm_protocol.sessions import MAX_EMITTED_BYTES, MAX_ROW_BYTES, MAX_ROW_LINKS
from frlm_traces.journal import Journal
from frlm_traces.span_schema import Attributes
from frlm_traces.tracing import Span

_SPAN_BYTES = 2**20
_ROWS = msgspec.json.Decoder(dict[str, object])


class Rows:
    """A resumed program emits from its first row again. Nothing is written until one differs."""

    def __init__(self, journal: Journal, earlier: Iterator[bytes] | None) -> None:
        self._journal = journal
        self._earlier = earlier  # what the journal holds from the next row on
        self._count = self._size_bytes = 0
        self._pending: list[bytes] = []
        self._orders: list[tuple[int, ...]] = []  # for each pending row, the answers that it holds
        self._pending_bytes = 0
        self._cell: Span
        self._cell_start = 0  # the first row of the root's current cell
        self._held_from: int | None = None

    def add(self, row: bytes, orders: tuple[int, ...], cell: Span) -> None:
        self._size_bytes += len(row)
        if not _is_row(row) or self._size_bytes > MAX_EMITTED_BYTES:
            raise SandboxDied("the sandbox was ended: it sent a row that `emit` does not allow")
        if self._held_from is not None:
            self._take_back(self._held_from, cell)
        self._count += 1
        if self._earlier and next(self._earlier, None) == row:
            return
        self._earlier, self._cell = None, cell
        if not self._pending:
            self._journal.when_durable(self.flush)
        self._pending.append(row)
        self._orders.append(orders[:MAX_ROW_LINKS])
        self._pending_bytes += len(row)
        if self._pending_bytes >= _SPAN_BYTES:
            self.flush()

    def start_over(self, earlier: Iterator[bytes]) -> None:
        """The program has lost its sandbox, and is about to emit from its first row again."""
        self._earlier = earlier
        self._count = self._size_bytes = self._cell_start = 0
        self._held_from = None

    def end_cell(self, cell: Span, *, failed: bool, gave_final: bool) -> None:
        """A root runs a cell again once it has mended it, so a failed cell's rows are taken back.

        If it goes on after a final value, that cell's rows stand unless another cell emits.
        """
        if self._count > self._cell_start:
            if failed:
                self._take_back(self._cell_start, cell)
            elif gave_final:
                self._held_from = self._cell_start
        self._cell_start = self._count

    def _take_back(self, first: int, cell: Span) -> None:
        self.flush()
        self._earlier = self._held_from = None
        self._count = self._cell_start = first
        self._write(cell)

    def flush(self) -> None:
        if self._pending:
            self._write(self._cell)

    def finish(self, run: Span) -> None:
        """The program ran to its end, so earlier rows that it did not come to are void."""
        if self._earlier and next(self._earlier, None):
            self._write(run)

    def _write(self, parent: Span) -> None:
        rows, self._pending, self._pending_bytes = self._pending, [], 0
        figures: Attributes = {"frlm.first_row": self._count - len(rows), "frlm.size": len(rows)}
        span = parent.child("Env.Emit", figures)
        span.payloads["rows"] = b"\n".join(rows)
        orders, self._orders = self._orders, []
        if any(orders):
            span.payloads["orders"] = msgspec.json.encode(orders)
        span.end()
        self._journal.when_durable(lambda: None)  # asks for a commit now


def _is_row(row: bytes) -> bool:
    try:
        _ROWS.decode(row)
    except (ValueError, RecursionError):
        return False
    return len(row) <= MAX_ROW_BYTES and row.splitlines() == [row]
