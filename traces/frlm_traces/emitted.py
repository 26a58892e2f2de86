"""The rows that a run has emitted, as its journal holds them.

An `Env.Emit` span holds rows as JSON Lines, and the number of the first. It takes the place of all
earlier rows from that number on, which is how a resumed run puts right what it had emitted.
"""

from collections.abc import Iterator
from itertools import pairwise

from frlm_traces.spans import Spans, StoredSpan, keys_around
from frlm_traces.store import Store

_PAGE_SPANS = 1024
_PAGE_BYTES = 4 * 2**20
_KEYS = "SELECT key FROM spans WHERE name = 'Env.Emit' AND key > ? AND key < ? ORDER BY key LIMIT ?"


class Emitted:
    def __init__(self, store: Store, run_number: int) -> None:
        self._store = store
        self._spans = Spans(store)
        self._number = run_number

    def spans(self, after_id: int = 0) -> Iterator[StoredSpan]:
        after, end = keys_around(self._number, after_id)
        while keys := [key for (key,) in self._store.query(_KEYS, after, end, _PAGE_SPANS)]:
            found = self._spans.get(keys)
            yield from (found[key] for key in keys if key in found)
            after = keys[-1]

    def page(self, after_id: int) -> tuple[int, int, list[bytes]]:
        """The next spans as one: the last one's id, the number of the first row, and the rows."""
        first, size_bytes = None, 0
        lines: list[bytes] = []
        for span in self.spans(after_id):
            if first is None:
                first = first_row(span)
            elif first_row(span) != first + len(lines) or size_bytes >= _PAGE_BYTES:
                break
            more = self.lines(span)
            lines += more
            size_bytes += sum(map(len, more))
            after_id = span.id
        return after_id, first or 0, lines

    def lines(self, span: StoredSpan) -> list[bytes]:
        return self._spans.payload(span, "rows").splitlines()

    def rows(self) -> Iterator[bytes]:
        """The rows that were not replaced, as the journal is when the first is taken."""
        standing: list[StoredSpan] = []
        for span in self.spans():
            while standing and first_row(standing[-1]) >= first_row(span):
                standing.pop()
            standing.append(span)
        counts = [first_row(b) - first_row(a) for a, b in pairwise(standing)]
        for span, count in zip(standing, [*counts, None], strict=False):
            yield from self.lines(span)[:count]


def first_row(span: StoredSpan) -> int:
    return int(span.attributes["frlm.first_row"])
