"""What a run's spans prove by signature, with no need to trust whoever kept the journal."""

import hashlib
from collections import Counter
from functools import lru_cache

from msgspec import json

from frlm_protocol import work
from frlm_protocol.answers import read_answer
from frlm_protocol.attestations import Attestation
from frlm_protocol.calls import Failure, Kind, Outcome, Reply, Request, Turn, Usage
from frlm_protocol.checks import CHECKER, Check, Grade
from frlm_protocol.codec import Decoder
from frlm_protocol.errors import ProtocolError
from frlm_protocol.identity import verify
from frlm_protocol.masks import Masked
from frlm_traces.origins import MAX_REUSES, Origins
from frlm_traces.receipts import read_receipts
from frlm_traces.recording import CLAIM, EARLY_CALL
from frlm_traces.spans import Spans, StoredSpan, span_key, split_key

_CALLS = ("SubQuery.Submit", "Run.Decode", EARLY_CALL)
_REUSES = ("Memory.CacheHit", CLAIM)
_MAX_CHECK_DEPTH = 4  # spans between an attempt and its call
_KEPT_SPANS = 4096
_KEPT_REQUESTS = 64
_CHECK: Decoder[Check] = Decoder(Check)


class Absent(Exception):
    """A span that the check needs is not there: lost in a crash, or in a run since deleted."""


class Evidence:
    def __init__(self, spans: Spans, origins: Origins, run: str, conductor: str) -> None:
        self.passed: Counter[str] = Counter()
        self._spans = spans
        self._origins = origins
        self._run = run
        self._conductor = conductor
        self._span = lru_cache(_KEPT_SPANS)(self._load_span)
        self._request = lru_cache(_KEPT_REQUESTS)(self._load_request)
        self._masked = lru_cache(_KEPT_REQUESTS)(self._load_masked)
        self._claims = lru_cache(_KEPT_REQUESTS)(self._load_claims)

    def check(self, span: StoredSpan) -> None:
        """Raises Absent, or one of DAMAGE."""
        if span.name == "SubQuery.Execute":
            # One that is still open was written for a viewer, and claims no result.
            succeeded = span.end_ns is not None and span.error is None
            if succeeded or "reply" in span.payloads or _is_signed(span):
                self._check_result(span)
                self.passed["results"] += 1
        elif span.name in _CALLS:
            # What a program's `verify` gets is the conductor's own verdict, and no worker's reply.
            if "answer" in span.payloads and "claimed" not in span.payloads:
                self._check_answer(span)
                self.passed["answers"] += 1
        elif span.name == "Receipt.Emit":
            self._check_receipts(span)
        elif "attestation" in span.payloads:
            self._check_attestation(span)
            self.passed["attestations"] += 1

    def _check_result(self, attempt: StoredSpan) -> None:
        figures, conductor = attempt.attributes, self._conductor_of(attempt)
        _require(_is_signed(attempt), "its reply has no signature")
        holder = self._beside(attempt, figures["frlm.signed_in"])
        _require(
            figures["frlm.worker.id"] == holder.attributes["frlm.worker.id"]
            and holder.attributes["frlm.conductor"] == conductor,
            "its result was signed by another worker, or for another conductor",
        )
        digest = self._sent_digest(self._call_of(attempt), figures["gen_ai.request.model"])
        claim = work.claim(conductor, figures["frlm.attempt"], digest, self._outcome(attempt))
        _require(claim in self._claims(holder.key), "its worker signed no such result")

    def _check_answer(self, call: StoredSpan) -> None:
        _, digest = self._request(call.key)
        answer, origin = self._spans.text(call, "answer"), self._first_to_ask(call)
        attempt = self._beside(origin, origin.attributes["frlm.answered_by"])
        _require(
            self._request(self._call_of(attempt).key)[1] == digest,
            "its answer is from a reply to another request",
        )
        self._check_result(attempt)
        meant = self._read(self._call_of(attempt), self._spans.text(attempt, "reply") or "")
        _require(meant == answer, "its answer does not follow from the signed reply")

    def _check_attestation(self, span: StoredSpan) -> None:
        attestation = json.decode(self._spans.payload(span, "attestation"), type=Attestation)
        _require(attestation.is_signed(), "its attestation does not have a validator's signature")
        call, finding = self._call_of(span), attestation.finding
        asked = self._spans.payload(span, "check")
        # A check function is given the real text.
        masked = None if finding.method == "function" else self._masked(call.key)
        request, digest = self._request(call.key)
        digest = masked.request.digest() if masked else digest
        about = self._conductor_of(span), digest.hex(), hashlib.sha256(asked).hexdigest()
        _require(
            (finding.conductor, finding.request, finding.check) == about,
            "its attestation is about another request or check",
        )
        _require(finding.status == span.attributes["frlm.status"], "the validator found otherwise")
        check = _CHECK.decode(asked)
        if not isinstance(check, Grade):  # which compares two answers, and vouches for neither
            if span.cause:
                reply = self._spans.text(self._beside(span, span.cause), "reply")
                answer = self._read(call, reply or "")
            else:
                answer = read_answer(request, self._spans.text(call, "claimed") or "")
            examined = self._read(call, check.answer) if masked else check.answer
            _require(answer == examined, "its attestation is about another answer")

    def _check_receipts(self, span: StoredSpan) -> None:
        conductor = self._conductor_of(span)
        for receipt in read_receipts(self._spans, span, self._run, conductor).receipts:
            figures = self._beside(span, receipt.span).attributes
            who = ("frlm.operator", "frlm.worker.name", "gen_ai.request.model")
            amounts = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "frlm.cost_nanos")
            _require(
                [figures.get(name) for name in who]
                == [receipt.operator, receipt.worker, receipt.model]
                and [figures.get(name, 0) for name in amounts]
                == [receipt.input_tokens, receipt.output_tokens, receipt.cost_nanos],
                f"its receipt for span {receipt.span} does not match that span",
            )
            self.passed["receipts"] += 1

    def _sent_digest(self, call: StoredSpan, model: str) -> bytes:
        masked = None if model == CHECKER else self._masked(call.key)
        return masked.request.digest() if masked else self._request(call.key)[1]

    def _read(self, call: StoredSpan, reply: str) -> str | Failure:
        request, _ = self._request(call.key)
        if not (masked := self._masked(call.key)):
            return read_answer(request, reply)
        read = masked.read(request, reply)
        return read if isinstance(read, Failure) else read[1]

    def _outcome(self, attempt: StoredSpan) -> Outcome:
        """As the worker reported it, before the conductor read the reply or capped the counts."""
        figures = attempt.attributes
        read = figures.get("frlm.claimed.input_tokens", figures.get("gen_ai.usage.input_tokens", 0))
        written = figures.get(
            "frlm.claimed.output_tokens", figures.get("gen_ai.usage.output_tokens", 0)
        )
        if (reply := self._spans.text(attempt, "reply")) is not None:
            return Reply(reply, Usage(read, written))
        return Failure(Kind(figures["error.type"]), attempt.error or "", Usage(read, written))

    def _first_to_ask(self, call: StoredSpan) -> StoredSpan:
        for _ in range(MAX_REUSES):
            hits = [figures for name, _, figures in call.events if name in _REUSES]
            if not hits:
                return call
            call = self._span(self._origins.source(call.key, hits[-1]["frlm.source"]) or 0)
        raise Absent

    def _conductor_of(self, span: StoredSpan) -> str:
        origin = self._origins.of_span(span.key)
        return origin.conductor if origin else self._conductor

    def _call_of(self, span: StoredSpan) -> StoredSpan:
        for _ in range(_MAX_CHECK_DEPTH):
            span = self._beside(span, span.parent or 0)
            if span.name in _CALLS:
                return span
        raise ProtocolError("it belongs to no sub-query or root turn")

    def _beside(self, span: StoredSpan, span_id: int) -> StoredSpan:
        """Another span of the same run."""
        return self._span(span_key(split_key(span.key)[0], span_id))

    def _load_span(self, key: int) -> StoredSpan:
        if not (found := self._spans.get([key])):
            raise Absent
        return found[key]

    def _load_request(self, key: int) -> tuple[Request, bytes]:
        call = self._span(key)
        labels, history = self._spans.text(call, "labels"), self._spans.text(call, "history")
        request = Request(
            self._spans.text(call, "prompt") or "",
            self._spans.text(call, "fragment"),
            json.decode(history, type=tuple[Turn, ...]) if history else (),
            call.attributes.get("gen_ai.request.model"),
            self._spans.text(call, "schema"),
            json.decode(labels, type=tuple[str, ...]) if labels else None,
            call.attributes.get("gen_ai.request.max_tokens"),
            call.attributes.get("gen_ai.request.temperature"),
            call.attributes.get("frlm.bid_msats"),
            self._spans.payload(call, "picture") if "picture" in call.payloads else None,
        )
        return request, request.digest()

    def _load_masked(self, key: int) -> Masked | None:
        if "sent" not in (call := self._span(key)).payloads:
            return None
        masked = Masked(
            json.decode(self._spans.payload(call, "sent"), type=Request),
            json.decode(self._spans.payload(call, "placeholders"), type=dict[str, str]),
        )
        _require(masked.is_of(self._request(key)[0]), "what it sent is not its request, masked")
        return masked

    def _load_claims(self, key: int) -> frozenset[bytes]:
        """A worker's claims that a span holds; or none, if their signature is not valid."""
        holder = self._span(key)
        claims, signature = (self._spans.payload(holder, name) for name in ("claims", "signature"))
        signed = verify(holder.attributes["frlm.worker.key"], work.RESULTS, claims, signature)
        return frozenset(work.each_claim(claims) if signed else ())


def _is_signed(attempt: StoredSpan) -> bool:
    return "frlm.signed_in" in attempt.attributes


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise ProtocolError(complaint)
