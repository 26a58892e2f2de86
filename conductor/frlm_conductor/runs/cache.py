"""Answers that need not be asked for again.

An entry belongs to a client, a request and a model's identity. It keeps who vouches for it and
which checks it passed, and points at the span that holds the answer. Failures are never entries.
"""

import hashlib
from collections.abc import Container, Mapping
from dataclasses import dataclass

from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.trust.inquiry import Accepted
from frlm_conductor.trust.reputations import Reputations
from frlm_protocol.checks import Policy
from frlm_protocol.codec import encode
from frlm_traces.journal import Journal
from frlm_traces.spans import Spans
from frlm_traces.store import Store


@dataclass(frozen=True, slots=True)
class Hit:
    answer: str
    span_key: int
    unchecked: str | None  # the untrusted operator on whose word alone it rests
    worker: str | None


def cache_key(client: str, request_digest: bytes, policy: Policy | None) -> bytes:
    objective = (policy.sha256, policy.quote, policy.function) if policy else ()
    checks = encode(objective) if any(objective) else b""
    return hashlib.sha256(request_digest + client.encode() + checks).digest()[:16]


class Cache:
    def __init__(self, store: Store, reputations: Reputations) -> None:
        self._store = store
        self._reputations = reputations
        self._spans = Spans(store)

    def find(
        self, wanted: Mapping[bytes, Policy | None], route: Route, models: Container[str]
    ) -> dict[bytes, Hit]:
        """The entries that one of `models` made, and that the route and each policy allow."""
        rows = self._store.query(
            f"SELECT * FROM cache WHERE key IN ({','.join('?' * len(wanted))})", *wanted
        )
        found = {
            key: (span, None if checked else operators)
            for key, model, operators, venues, trusted, agreed, attested, checked, span in rows
            if model in models
            and _meets(wanted[key], agreed, attested)
            and all(route.allows(venue, trusted) for venue in venues.split())
            and not any(map(self._reputations.is_quarantined, operators.split()))
        }
        spans = self._spans.get([span for span, _ in found.values()])
        return {
            key: Hit(
                self._spans.payload(spans[span], "answer").decode(),
                span,
                unchecked,
                spans[span].attributes.get("frlm.worker.name"),
            )
            for key, (span, unchecked) in found.items()
            if span in spans
        }


def _meets(policy: Policy | None, agreed: int, attested: bool) -> bool:
    if policy and policy.tier == "redundant" and policy.agree:
        return agreed >= policy.agree[0]
    return attested or not (policy and policy.tier == "attested")


def remember(journal: Journal, key: bytes, accepted: Accepted, span_key: int) -> None:
    workers = [lane.worker for lane in accepted.voters]
    row = (
        key,
        accepted.vote.lane.info.identity,
        " ".join([worker.operator for worker in workers]),
        " ".join([worker.venue for worker in workers]),
        all(worker.trusted for worker in workers),
        len(workers),
        accepted.attested,
        accepted.unchecked is None,
        span_key,
    )
    journal.add("INSERT OR REPLACE INTO cache", row)


def evict(store: Store, operator: str) -> None:
    with store.transaction() as db:
        db.execute("DELETE FROM cache WHERE instr(operators, ?)", (operator,))
