"""Answers that need not be asked for again, because they are as good as fresh ones would be.

An entry belongs to a request and a user, or a team that shares, and points at the span that
holds the answer. Its `model` column is a label of two parts: the lane's origin, which says what
weights or server made it, and how well that lane's answers were being checked. Failures are never
entries.
"""

import hashlib
from collections.abc import Mapping
from functools import cache, partial

from frlm_conductor.runs.recorded import answer_of, provenance_of
from frlm_conductor.runs.state import Answer
from frlm_conductor.scheduling.fleet import Lane, Route
from frlm_conductor.trust.commands import Accepted
from frlm_conductor.trust.verifiers import VerifierPool
from frlm_protocol.checks import Policy
from frlm_protocol.codec import encode
from frlm_traces.journal import Journal
from frlm_traces.spans import Spans, keys_around
from frlm_traces.store import Store

_GRADES = ("trusted", "audited", "unaudited")  # the best first
_SEPARATOR = "\n"


def cache_key(owner: str, request_digest: bytes, policy: Policy | None) -> bytes:
    objective = (policy.sha256, policy.quote, policy.function) if policy else ()
    checks = encode(objective) if any(objective) else b""
    return hashlib.sha256(request_digest + owner.encode() + checks).digest()[:16]


def find(
    store: Store, wanted: Mapping[bytes, Policy | None], route: Route, pool: VerifierPool
) -> dict[bytes, Answer]:
    """The entries that the route and each policy allow."""
    rows = store.query(f"SELECT * FROM cache WHERE key IN ({','.join('?' * len(wanted))})", *wanted)
    if not rows:
        return {}
    is_good, spans = cache(partial(_is_as_good_as_fresh, pool, route)), Spans(store)
    found = {
        key: span
        for key, label, operators, venues, trusted, agreed, attested, _, span in rows
        if is_good(label, bool(trusted))
        and _meets(wanted[key], agreed, attested)
        and all(route.allows(venue, trusted) for venue in venues.split())
        and not any(map(pool.is_quarantined, operators.split()))
    }
    calls = spans.get(list(found.values()))
    return {
        key: answer_of(calls[span], spans.payload(calls[span], "answer"), span)
        for key, span in found.items()
        if span in calls and not pool.objection(provenance_of(calls[span]).rests_on)
    }


def remember(
    journal: Journal, key: bytes, accepted: Accepted, span_key: int, pool: VerifierPool
) -> None:
    lane, workers = accepted.vote.lane, [vote.lane.worker for vote in accepted.voters]
    audited = bool(pool.audit_rate) and not accepted.unaudited
    by_validator = accepted.vote.confirmed and not any(each.trusted for each in workers)
    row = (
        key,
        f"{lane.origin}{_SEPARATOR}{_grade(pool, lane, audited or not accepted.rests_on)}",
        " ".join([worker.operator for worker in workers]),
        " ".join([worker.venue for worker in workers]),
        all(worker.trusted for worker in workers),
        len(workers) + (by_validator and accepted.tier == "redundant"),
        accepted.tier == "attested",
        not accepted.rests_on,
        span_key,
    )
    journal.add("INSERT OR REPLACE INTO cache", row)


def evict(store: Store, operator: str) -> None:
    with store.transaction() as db:
        db.execute("DELETE FROM cache WHERE instr(operators, ?)", (operator,))


def evict_from_run(store: Store, operator: str, run_number: int, pool: VerifierPool) -> None:
    """For an operator that one run has caught: the entries that this run made, or could reuse."""
    with store.transaction() as db:
        db.execute(
            "DELETE FROM cache WHERE instr(operators, ?) "
            "AND (span BETWEEN ? AND ? OR substr(model, -length(?4)) = ?4)",
            (operator, *keys_around(run_number), _audited_against(pool)),
        )


def _grade(pool: VerifierPool, lane: Lane, audited: bool) -> str:
    if pool.is_trusted(lane):
        return "trusted"
    if audited and pool.stands_in(lane):
        return _audited_against(pool)
    return "audited" if audited else "unaudited"


def _audited_against(pool: VerifierPool) -> str:
    return " ".join(["audited against", *sorted(pool.routes.usual.named.origins)])


def _is_as_good_as_fresh(pool: VerifierPool, route: Route, label: str, trusted: bool) -> bool:
    origin, separator, grade = label.rpartition(_SEPARATOR)
    if not separator:
        # Release 0.1.0 kept only the model's identity, which is the origin of no server.
        origin, grade = label, "trusted" if trusted else "unaudited"
    roster = pool.fleet.roster(route)
    lanes = [*roster.origins.get(origin, ())]
    if origin.rpartition("@")[2] in pool.fleet.drained and not route.named.origins:
        # A retired machine's own server is gone, and the same model elsewhere has taken over.
        lanes += [lane for lane in roster.lanes if origin.startswith(f"{lane.info.identity}@")]
    for lane in lanes:
        fresh = _grade(pool, lane, bool(pool.audit_rate) and pool.can_audit(lane, route))
        if grade == fresh or (fresh in _GRADES and grade in _GRADES[: _GRADES.index(fresh)]):
            return True
    return False


def _meets(policy: Policy | None, agreed: int, attested: bool) -> bool:
    if policy and policy.tier == "redundant" and policy.agree:
        return agreed >= policy.agree[0]
    return attested or not (policy and policy.tier == "attested")
