"""All that the journal knows of one call: what was asked, who answered, and who checked."""

from msgspec import Struct, json

from frlm_protocol.attestations import Attestation
from frlm_protocol.embeddings import EMBEDDER, SEPARATOR
from frlm_traces.analysis.reading import (
    ATTEMPT,
    CALL,
    CHECKS,
    TURN,
    Spend,
    cache_source,
    claim_source,
    duration_ms,
    require_span,
    span_at,
    spend_of,
    text_of,
)
from frlm_traces.origins import MAX_REUSES, Origins
from frlm_traces.recording import EARLY_CALL
from frlm_traces.spans import Spans, StoredSpan, split_key
from frlm_traces.verdicts import Status, read_verdicts

_OTHER_TEXTS = (
    *("labels", "schema", "claimed", "query", "code", "output", "error", "final"),
    *("key", "value", "rows"),
    *("command", "stdout", "stderr", "patch"),
)


class Attempt(Struct):
    span: int
    model: str
    worker: str
    operator: str
    venue: str
    ms: float | None
    spend: Spend
    reply: str | None  # as the model wrote it
    error: str | None
    confidence: float | None
    hedge: bool
    accepted: bool  # the call's answer is this one's
    validator: bool  # its reply is a finding about another's
    verdict: Status | None = None
    why: str = ""  # for the verdict, unless that is "upheld"


class Check(Struct):
    span: int
    name: str
    status: str  # "passed", "failed" or "unchecked"
    detail: str
    of: int | None  # the attempt that it checked
    attempts: list[Attempt]  # the votes, or the validator's


class CacheSource(Struct):
    """Where a cached answer was first given."""

    run: str | None  # None: it was deleted, or is in another store
    span: int


class Explanation(Struct, kw_only=True):
    """For a cached result, the model, the attempts and the checks are its origin's."""

    span: int
    name: str
    parent: int | None
    ms: float | None
    error: str | None
    prompt: str | None
    fragment: str | None
    fragment_id: str | None
    answer: str | None  # what the program got
    reply: str | None = None  # what the model wrote
    model: str | None = None
    worker: str | None
    spend: Spend  # by this run
    attempts: list[Attempt] = []
    votes: list[Attempt] = []
    checks: list[Check] = []
    cached_from: CacheSource | None = None
    texts: dict[str, str]  # its others, such as a cell's code and output


def explain(spans: Spans, run_number: int, span_id: int) -> Explanation:
    """An attempt or a check stands for its call. Raises UsageError if there is no such span."""
    span = require_span(spans, run_number, span_id)
    while span.name in (ATTEMPT, *CHECKS) and span.parent and span.parent < span.id:
        # A call is written only when it ends, so a crash can leave its attempts without it.
        if (above := span_at(spans, run_number, span.parent)) is None:
            break
        span = above
    told = Explanation(
        span=span.id,
        name=span.name,
        parent=span.parent,
        ms=duration_ms(span),
        error=span.error,
        prompt=_readable(spans, span, "prompt"),
        fragment=text_of(spans, span, "fragment"),
        fragment_id=span.attributes.get("frlm.fragment") or None,
        answer=_readable(spans, span, "answer"),
        worker=span.attributes.get("frlm.worker.name"),
        spend=Spend(),
        texts={name: text for name in _OTHER_TEXTS if (text := text_of(spans, span, name))},
    )
    if cache_source(span) is not None:
        told.cached_from, first = _origin(spans, span)
        if first:
            _add_work(spans, first, told)
    elif span.name in (CALL, EARLY_CALL, TURN):
        told.spend = _add_work(spans, span, told)
    elif span.name == ATTEMPT:
        told.attempts, told.spend = [_attempt(spans, span, None)], spend_of(span)
    return told


def _origin(spans: Spans, call: StoredSpan) -> tuple[CacheSource, StoredSpan | None]:
    """An edited program may reuse a call that was itself cached, so there can be a chain."""
    origins = Origins(spans.store)
    for _ in range(MAX_REUSES):
        if (named := cache_source(call)) is None:
            return CacheSource(spans.run_id(split_key(call.key)[0]), call.id), call
        key = origins.source(call.key, named)
        if key is None or (earlier := span_at(spans, *split_key(key))) is None:
            break
        call = earlier
    return CacheSource(None, split_key(named or 0)[1]), None


def _add_work(spans: Spans, call: StoredSpan, told: Explanation) -> Spend:
    run_number = split_key(call.key)[0]
    if early_call := claim_source(call):
        call = span_at(spans, run_number, split_key(early_call)[1]) or call
    accepted = call.attributes.get("frlm.answered_by")
    checks: dict[int | None, Check] = {}
    spend, parents, verdicts = Spend(), [call.id], read_verdicts(spans, call)
    while parents:
        below = list(spans.children(run_number, *parents))
        parents = [span.id for span in below if span.name in CHECKS]
        for span in below:
            if span.name in CHECKS:
                checks[span.id] = _check(spans, span)
            elif span.name == ATTEMPT:
                attempt = _attempt(spans, span, accepted)
                if span.id in verdicts:
                    attempt.verdict, attempt.why = verdicts[span.id]
                spend.add(attempt.spend)
                check = checks.get(span.parent)
                (check.attempts if check else told.attempts).append(attempt)
                if check and check.name == "Verify.Redundant" and attempt.reply is not None:
                    told.votes.append(attempt)
    told.checks = list(checks.values())
    # A call that failed has a last attempt, but no vote speaks for the others.
    chosen = [each for each in (*told.attempts, *told.votes) if each.accepted] or told.attempts
    for last in chosen[-1:]:
        told.reply, told.model, told.worker = last.reply, last.model, last.worker
    return spend


def _readable(spans: Spans, span: StoredSpan, name: str) -> str | None:
    text = text_of(spans, span, name)
    if text and span.attributes.get("gen_ai.request.model") == EMBEDDER:
        return text.replace(SEPARATOR, "\n") if name == "prompt" else "(embeddings)"
    return text


def _attempt(spans: Spans, span: StoredSpan, accepted: int | None) -> Attempt:
    figures = span.attributes
    return Attempt(
        span=span.id,
        model=figures.get("gen_ai.request.model", ""),
        worker=figures.get("frlm.worker.name", ""),
        operator=figures.get("frlm.operator", ""),
        venue=figures.get("frlm.venue", ""),
        ms=duration_ms(span),
        spend=spend_of(span),
        reply=_readable(spans, span, "reply"),
        error=span.error,
        confidence=figures.get("frlm.confidence"),
        hedge=figures.get("frlm.hedge", False),
        accepted=span.id == accepted,
        validator=figures.get("frlm.validator", False),
    )


def _check(spans: Spans, span: StoredSpan) -> Check:
    figures = span.attributes
    status, detail = figures.get("frlm.status", "unchecked"), text_of(spans, span, "reason") or ""
    if span.name == "Verify.Redundant":
        if "frlm.agreed" in figures:
            status = "passed" if figures["frlm.agreed"] else "failed"
        detail = f"{figures['frlm.needed']} of {figures['frlm.most']} had to agree"
        detail += ", for an audit" if figures.get("frlm.audit") else ""
    elif "attestation" in span.payloads:
        finding = json.decode(spans.payload(span, "attestation"), type=Attestation).finding
        detail = f"by {finding.method}" + (f": {finding.reason}" if finding.reason else "")
    return Check(span.id, span.name, status, detail, span.cause, [])
