"""Writes a run's calls into its journal: their requests, attempts, checks, answers and receipts."""

import time
from collections import Counter
from collections.abc import Callable
from typing import cast

from msgspec import json

from frlm_conductor.money.account import Account
from frlm_conductor.money.quotas import record_spending, today
from frlm_conductor.runs.recorded import POLICY, policy_hash
from frlm_conductor.runs.state import Answer
from frlm_conductor.scheduling.jobs import Attempt, Tally
from frlm_conductor.trust.commands import Accepted, Poll, Step
from frlm_protocol import sessions, work
from frlm_protocol.calls import Failure, Kind, Outcome, Reply, Request
from frlm_protocol.checks import Policy
from frlm_protocol.codec import encode
from frlm_protocol.identity import NodeKey
from frlm_protocol.money import Receipts
from frlm_traces.journal import Journal
from frlm_traces.recording import (
    BARRED,
    CLAIM,
    EARLY_CALL,
    REFUSED,
    UNCONFIRMED_NANOS,
    UNCONFIRMED_TOKENS,
    UNUSED,
)
from frlm_traces.span_schema import Attributes, SpanName
from frlm_traces.tracing import Span
from frlm_traces.verdicts import ReplyVerdict, write_verdicts


class Recorder:
    def __init__(self, journal: Journal, account: Account, key: NodeKey, run: str) -> None:
        self.journal = journal
        self.account = account
        self._key = key
        self._run = run
        self._attempts: dict[Attempt, Span] = {}
        self._days: dict[Attempt, int] = {}  # of the quota that each priced attempt draws on
        self._spending: Counter[int] = Counter()  # by day, since the last commit
        self._steps: dict[Step, Span] = {}
        self._verdicts: dict[Span, dict[int, ReplyVerdict]] = {}  # by open call, then attempt

    # Calls.

    def open_sub_query(
        self, parent: Span, key: str, asked: sessions.Call, policy: Policy | None
    ) -> Span:
        request = asked.request
        attributes = {
            "frlm.place": key,
            "frlm.fragment": asked.fragment_id,
            "frlm.request.venue": asked.venue,
            "gen_ai.request.model": request.model,
            "gen_ai.request.max_tokens": request.max_tokens,
            "gen_ai.request.temperature": request.temperature,
            "frlm.bid_msats": request.bid_msats,
            POLICY: policy_hash(policy) if policy else None,
        }
        given = {name: value for name, value in attributes.items() if value is not None}
        span = self.open_call(parent, "SubQuery.Submit", cast("Attributes", given), request)
        if asked.claimed is not None:
            span.payloads["claimed"] = asked.claimed.encode()
        return span

    def open_early_call(self, cell: Span, request: Request) -> Span:
        """It has no key, so no replay reads it. The call that claims it has a span of its own."""
        attributes = {
            "gen_ai.request.model": request.model,
            "gen_ai.request.max_tokens": request.max_tokens,
            "gen_ai.request.temperature": request.temperature,
        }
        given = {name: value for name, value in attributes.items() if value is not None}
        return self.open_call(cell, EARLY_CALL, cast("Attributes", given), request)

    def leave_unused(self, early_call: Span, tally: Tally) -> None:
        self.account.leave_unused(tally)
        early_call.set({UNUSED: True})
        early_call.show()  # again, if it has ended

    def open_call(
        self, parent: Span, name: SpanName, attributes: Attributes, request: Request
    ) -> Span:
        span = parent.child(name, attributes)
        span.payloads["prompt"] = request.prompt.encode()
        if request.fragment is not None:
            span.payloads["fragment"] = request.fragment.encode()
        if request.picture is not None:
            span.payloads["picture"] = request.picture
        if request.schema is not None:
            span.payloads["schema"] = request.schema.encode()
        if request.labels is not None:
            span.payloads["labels"] = json.encode(request.labels)
        if request.history:
            span.payloads["history"] = json.encode(request.history)
        return span

    def close_call(self, span: Span, value: Answer | Failure, accepted: Accepted | None) -> None:
        figures = span.figures
        if verdicts := self._verdicts.pop(span, None):
            write_verdicts(span, verdicts)
        if isinstance(value, Failure):
            if value.kind is Kind.TIMEOUT:
                span.event("SubQuery.Timeout")
            figures["error.type"] = value.kind.value
            span.end(value.message)
            return
        worker, model, rests_on, unaudited = value.provenance
        if accepted:
            figures["frlm.answered_by"] = accepted.vote.attempt.span_id
        if value.reused_from is not None:
            span.event("Memory.CacheHit", {"frlm.source": value.reused_from})
        if value.asked_early_in is not None:
            span.event(CLAIM, {"frlm.source": value.asked_early_in})
        if worker:
            figures["frlm.worker.name"] = worker
        if model:
            figures["frlm.model"] = model
        if rests_on:
            figures["frlm.unchecked"] = " ".join(rests_on)
        if unaudited:
            figures["frlm.unaudited"] = True
        if value.confidence is not None:
            figures["frlm.confidence"] = value.confidence
        span.payloads["answer"] = value.text.encode()
        span.event("SubQuery.Return")
        span.end()

    def refused(self, parent: Span, key: str, failure: Failure) -> None:
        span = parent.child(REFUSED, {"frlm.place": key, "error.type": failure.kind.value})
        span.end(failure.message)

    def barred(self, call: Span, operator: str) -> None:
        """This run has caught the operator, so a resume asks again what rests on its word."""
        call.event(BARRED, {"frlm.operator": operator})

    # Checks.

    def begin_step(self, call: Span, step: Step) -> None:
        if isinstance(step, Poll):
            span = call.child(
                "Verify.Redundant", {"frlm.needed": step.needed, "frlm.most": step.most}
            )
            if step.audit:
                span.set({"frlm.audit": True})
        else:
            name: SpanName = "Verify.Objective" if step.objective else "Verify.Attest"
            span = call.child(name, {}, step.vote.attempt.span_id if step.vote else None)
        self._steps[step] = span

    def note_verdict(self, call: Span, attempt: Attempt, verdict: ReplyVerdict) -> None:
        verdicts = self._verdicts.setdefault(call, {})
        if verdict.status != "disputed" or attempt.span_id not in verdicts:
            verdicts[attempt.span_id] = verdict

    def span_of(self, step: Step) -> Span:
        return self._steps[step]

    def end_step(self, step: Step) -> None:
        span = self._steps.pop(step)
        if isinstance(step, Poll):
            span.set({"frlm.votes": step.votes})
            if step.agreed is not None:
                span.set({"frlm.agreed": step.agreed})
        else:
            if step.finding and step.attestation:
                span.payloads.update(
                    attestation=step.attestation.encode(), check=encode(step.check)
                )
                span.set({"frlm.status": step.finding.status, "frlm.method": step.finding.method})
                if step.finding.divergence is not None:
                    span.set({"frlm.divergence": step.finding.divergence})
            if step.verdict:
                span.set({"frlm.status": step.verdict.status})
                span.payloads["reason"] = step.verdict.reason.encode()
        span.end()

    # Attempts, as the dispatcher reports them.

    def attempt_started(self, attempt: Attempt, parent: Span, send: Callable[[], None]) -> None:
        lane, worker = attempt.lane, attempt.lane.worker
        self.account.sent_to(lane)
        attributes: Attributes = {
            "frlm.attempt": attempt.id,
            "frlm.worker.id": worker.id,
            "frlm.worker.name": worker.name,
            "frlm.operator": worker.operator,
            "frlm.venue": worker.venue,
            "gen_ai.request.model": lane.info.identity,
            "gen_ai.request.max_tokens": attempt.cap,
        }
        if lane.info.server:
            attributes["server.address"] = lane.info.server
        if lane.info.api not in (None, "openai"):  # the usual one goes without saying
            attributes["frlm.api"] = lane.info.api
        if attempt.hedge:
            attributes["frlm.hedge"] = True
        if worker.validator:
            attributes["frlm.validator"] = True
        span = self._attempts[attempt] = parent.child("SubQuery.Execute", attributes)
        attempt.span_id = span.id
        if not attempt.reserved_tokens:
            send()
            return
        # Until its end is written, the journal and the quotas count all that it could cost.
        span.figures[UNCONFIRMED_NANOS] = attempt.reserved_nanos
        span.figures[UNCONFIRMED_TOKENS] = attempt.reserved_tokens
        if attempt.reserved_nanos:
            span.event("Budget.Reserve", {"frlm.cost_nanos": attempt.reserved_nanos})
            self._days[attempt] = day = today()
            self._spend(attempt, day, attempt.reserved_nanos)
        span.show()
        self.journal.when_durable(send)

    def attempt_reported(
        self, attempt: Attempt, outcome: Outcome, results: work.Results, key: str, first: Attempt
    ) -> None:
        """One signature covers all of `results`. It is kept with the `first` that is this run's."""
        span = self._attempts[attempt]
        if attempt is first:
            span.payloads.update(claims=results.claims, signature=results.signature)
            span.set({"frlm.worker.key": key, "frlm.conductor": self._key.public})
        span.figures["frlm.signed_in"] = first.span_id
        if isinstance(outcome, Reply):
            span.payloads["reply"] = outcome.text.encode()
            if outcome.confidence is not None:
                span.figures["frlm.confidence"] = outcome.confidence
            if (origin := outcome.origin) and attempt.lane.worker.buyer:
                span.set({"frlm.nostr.provider": origin.provider, "frlm.nostr.event": origin.event})

    def attempt_ended(self, attempt: Attempt, outcome: Outcome) -> None:
        span, usage = self._attempts.pop(attempt), attempt.usage
        is_recalled = isinstance(outcome, Failure) and outcome.kind is Kind.CANCELLED
        figures, day = span.figures, self._days.pop(attempt, None)
        if attempt.waited_s:
            span.start_later(attempt.waited_s)
        if attempt.unconfirmed:
            self.account.leave_unconfirmed(attempt.reserved_nanos)
        elif attempt.reserved_tokens:
            del figures[UNCONFIRMED_NANOS], figures[UNCONFIRMED_TOKENS]
            if day is not None:
                self._spend(attempt, day, attempt.cost_nanos - attempt.reserved_nanos)
                span.event("Budget.Settle", {"frlm.cost_nanos": attempt.cost_nanos})
        if isinstance(outcome, Reply) or usage.input_tokens or usage.output_tokens:
            self.account.spend(attempt)
            figures["gen_ai.usage.input_tokens"] = usage.input_tokens
            figures["gen_ai.usage.output_tokens"] = usage.output_tokens
            if usage.cache_read_tokens:
                figures["gen_ai.usage.cache_read.input_tokens"] = usage.cache_read_tokens
            if usage.cache_write_tokens:
                figures["gen_ai.usage.cache_creation.input_tokens"] = usage.cache_write_tokens
            if usage.estimated:
                figures["frlm.usage.estimated"] = True
            if usage != outcome.usage and not is_recalled:
                figures["frlm.claimed.input_tokens"] = outcome.usage.input_tokens
                figures["frlm.claimed.output_tokens"] = outcome.usage.output_tokens
            if attempt.cost_nanos:
                figures["frlm.cost_nanos"] = attempt.cost_nanos
        if isinstance(outcome, Reply):
            span.end()  # its receipt waits for the checks
        else:
            self.account.issue(attempt, payable=False)
            figures["error.type"] = outcome.kind.value
            if outcome.kind is Kind.LOST and attempt.lane.worker.run:
                figures["frlm.cut_off"] = True  # a run's own worker goes only with its client
            span.end(outcome.message)

    def _spend(self, attempt: Attempt, day: int, amount_nanos: int) -> None:
        if self.account.is_billed(attempt.lane):
            self._spending[day] += amount_nanos

    @property
    def has_priced_attempts(self) -> bool:
        return bool(self._days)

    def close_books(self, parent: Span) -> None:
        """Called before each commit, so that one signature covers all that the commit settles."""
        spending, self._spending = self._spending, Counter()
        for day, amount in spending.items():
            record_spending(self.journal, day, self.account.client, amount)
        if not (receipts := self.account.take_receipts()):
            return
        span = parent.child("Receipt.Emit", {"frlm.receipts": len(receipts)})
        batch = Receipts(self._key.public, self._run, span.id, time.time(), receipts)
        data, signature = batch.signed(self._key)
        span.payloads.update(receipts=data, signature=signature)
        span.end()
