"""Answers that need not be asked for again.

An entry belongs to a client, a request and a model's identity, and points at the span that holds
the answer. Failures are never entries.
"""

import hashlib
from collections.abc import Container, Sequence
from dataclasses import dataclass

from frlm_conductor.scheduling.fleet import Lane, Route
from frlm_traces.journal import Journal
from frlm_traces.spans import Spans
from frlm_traces.store import Store


@dataclass(frozen=True, slots=True)
class Hit:
    answer: str
    span_key: int


def cache_key(client: str, request_digest: bytes) -> bytes:
    return hashlib.sha256(request_digest + client.encode()).digest()[:16]


class Cache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._spans = Spans(store)

    def find(self, keys: Sequence[bytes], route: Route, models: Container[str]) -> dict[bytes, Hit]:
        """The entries that one of `models` made, on a worker that the route allows."""
        rows = self._store.query(
            "SELECT key, model, venue, trusted, span FROM cache "
            f"WHERE key IN ({','.join('?' * len(keys))})",
            *keys,
        )
        span_keys = {
            key: span
            for key, model, venue, trusted, span in rows
            if model in models and route.allows(venue, trusted)
        }
        spans = self._spans.get(list(span_keys.values()))
        return {
            key: Hit(self._spans.payload(spans[span], "answer").decode(), span)
            for key, span in span_keys.items()
            if span in spans
        }


def evict(store: Store, operator: str) -> None:
    with store.transaction() as db:
        db.execute("DELETE FROM cache WHERE operator = ?", (operator,))


def remember(journal: Journal, key: bytes, lane: Lane, span_key: int) -> None:
    worker = lane.worker
    row = (key, lane.info.identity, worker.operator, worker.venue, worker.trusted, span_key)
    journal.add("INSERT OR REPLACE INTO cache", row)
