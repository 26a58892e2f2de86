"""The jobs of one inquiry: replicas for workers, checks for validators, and their receipts."""

import math
from dataclasses import dataclass
from functools import partial

import msgspec
import trio

from frlm_conductor.money.ledger import Purse
from frlm_conductor.nodes.dispatcher import Errand
from frlm_conductor.scheduling.fleet import Lane, Route
from frlm_conductor.scheduling.jobs import Attempt, Job, Rivals
from frlm_conductor.trust.court import Court
from frlm_protocol.attestations import Attestation, Finding
from frlm_protocol.calls import Failure, Kind, Outcome, Reply, Request, estimate_tokens
from frlm_protocol.checks import CHECKER, Audit, Check, Function
from frlm_protocol.codec import encode
from frlm_traces.tracing import Span

_CANCELLED = Failure(Kind.CANCELLED, "no longer needed")
# What a validator adds around the texts when it has a model grade them.
_GRADING_BYTES = 1200


@dataclass(eq=False, slots=True)
class Vote:
    """A worker's answer, and what the checks have made of it."""

    answer: str
    attempt: Attempt
    passed: bool | None = None
    refuted: str | None = None  # how its own model showed it to be wrong

    @property
    def lane(self) -> Lane:
        return self.attempt.lane

    @property
    def operator(self) -> str:
        return self.attempt.lane.worker.operator


_Tray = trio.MemorySendChannel[Vote | Failure]


class Bench:
    def __init__(
        self, court: Court, request: Request, digest: bytes, purse: Purse, audited: Vote | None
    ) -> None:
        self.purse = purse
        self._court = court
        self._request = request
        self._digest = digest
        self._votes: list[Vote] = [audited] if audited else []
        self._jobs: set[Job] = set()
        self._send, self._receive = trio.open_memory_channel[Vote | Failure](math.inf)

    def ask(self, route: Route, span: Span, rivals: Rivals, *, urgent: bool) -> None:
        """No two jobs with the same `rivals` are answered by one operator."""
        self._submit(route, span, rivals, self._send, urgent=urgent)

    def _submit(
        self,
        route: Route,
        span: Span,
        rivals: Rivals,
        tray: _Tray,
        *,
        urgent: bool,
        check: Check | None = None,
    ) -> None:
        court, size_bytes = self._court, self._request.size_bytes()
        tokens = estimate_tokens(size_bytes)
        if check:
            size_bytes += len(encode(check)) + _GRADING_BYTES
        job = Job(route, self._request, tokens, court.timeout_s, size_bytes, self.purse)
        job.rivals, job.urgent, job.passes = rivals, urgent, 2 if isinstance(check, Audit) else 1
        job.optional = self.purse is court.account.audit_purse
        self._jobs.add(job)
        settled = partial(self._settled, job, tray)
        court.dispatcher.submit(
            job, Errand(self._digest, span, court.account, court.abandon, settled, check)
        )

    async def next(self) -> Vote | Failure:
        return await self._receive.receive()

    def recall(self) -> None:
        """Withdraws every job that is out. Nothing more comes of them."""
        jobs, self._jobs = self._jobs, set()
        for job in jobs:
            self._court.dispatcher.cancel(job, _CANCELLED)
        self._send, self._receive = trio.open_memory_channel[Vote | Failure](math.inf)

    async def validate(
        self, check: Check, lane: Lane, author: Lane | None, span: Span
    ) -> Finding | Failure:
        """Puts a check to the validators that have `lane`'s model."""
        model = CHECKER if isinstance(check, Function) else lane.info.identity
        own = author is not None and author.info.identity == model
        rivals: Rivals = {author.worker.operator: None} if author and own else {}
        # Replicas may still be out, and no worker's answer may be read as the finding.
        tray, findings = trio.open_memory_channel[Vote | Failure](1)
        route = self._court.routes.validators(model)
        self._submit(route, span, rivals, tray, urgent=True, check=check)
        got = await findings.receive()
        if isinstance(got, Failure):
            return got
        got.passed = True
        finding = msgspec.json.decode(got.answer, type=Attestation).finding
        span.payloads.update(attestation=got.answer.encode(), check=encode(check))
        span.set({"frlm.status": finding.status, "frlm.method": finding.method})
        if finding.divergence is not None:
            span.set({"frlm.divergence": finding.divergence})
        return finding

    def close(self, accepted: Vote | None) -> None:
        """Issues a receipt for each answer. Only one that stood is payable."""
        self.recall()
        for vote in self._votes:
            payable = vote.passed is True or (vote is accepted and vote.passed is None)
            self._court.account.issue(vote.attempt, payable=payable, checked=bool(vote.passed))
        self._votes.clear()

    def _settled(self, job: Job, tray: _Tray, outcome: Outcome, attempt: Attempt | None) -> None:
        if job in self._jobs:
            self._jobs.remove(job)
            if isinstance(outcome, Failure):
                tray.send_nowait(outcome)
            elif attempt:
                self._votes.append(Vote(outcome.text, attempt))
                tray.send_nowait(self._votes[-1])
        elif isinstance(outcome, Reply) and attempt:
            self._court.account.issue(attempt, payable=False)
