"""Where the spans of an imported run were written.

A cache hit names its source by a key of the store that wrote it, and the seal forbids rewriting
that. So an imported run keeps, for each store that it has been in, the number that it had there.
"""

from typing import Annotated

from msgspec import Meta, Struct

from frlm_traces.spans import SpanId, span_key, split_key
from frlm_traces.store import Store

MAX_REUSES = 1000  # between an answer and the call that first got it


class ImportOrigin(Struct, frozen=True, array_like=True):
    last_span: SpanId  # the spans up to this one, and after an earlier origin's, are from here
    number: Annotated[int, Meta(ge=0, lt=2**31)]
    conductor: str


class Origins:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[int, list[ImportOrigin]] = {}

    def of_run(self, number: int) -> list[ImportOrigin]:
        """Empty unless the run was imported."""
        if number not in self._known:
            sql = "SELECT last_span, number, conductor FROM origins WHERE run = ? ORDER BY 1"
            self._known[number] = [ImportOrigin(*row) for row in self._store.query(sql, number)]
        return self._known[number]

    def of_span(self, key: int) -> ImportOrigin | None:
        """The store in which an imported span was written. None if it was written here."""
        number, span_id = split_key(key)
        return next((each for each in self.of_run(number) if span_id <= each.last_span), None)

    def source(self, key: int, named: int) -> int | None:
        """What the span `key` means by its `frlm.source`. None if that stayed in another store."""
        if (origin := self.of_span(key)) is None:
            return named
        number, span_id = split_key(named)
        return span_key(split_key(key)[0], span_id) if number == origin.number else None
