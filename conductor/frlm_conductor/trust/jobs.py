"""The jobs of one verification: answers from workers, findings from validators, and receipts.

A method that waits is a generator. It yields until `settled` has brought what it waits for.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec

from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.jobs import AntiAffinity, Attempt, Budget, Job
from frlm_conductor.trust.commands import (
    Begin,
    Command,
    End,
    IssueReceipt,
    Review,
    Step,
    Submit,
    Vote,
    Withdraw,
)
from frlm_protocol.attestations import Attestation
from frlm_protocol.calls import Failure, Kind, Outcome, Request, estimate_tokens
from frlm_protocol.checks import Audit, Check, Verdict
from frlm_protocol.codec import encode

T = TypeVar("T")
Waits = Generator[None, None, T]

_NOT_NEEDED = Failure(Kind.CANCELLED, "no longer needed")
# What a validator adds around the texts when it has a model grade them.
_GRADING_BYTES = 1200


class VerificationJobs:
    def __init__(
        self, request: Request, budget: Budget, timeout_s: float, command: Callable[[Command], None]
    ) -> None:
        self.auditing = False  # a job that must wait or cannot be paid for is then skipped
        self.votes: list[Vote] = []  # every reply that came
        self._request = request
        self._command = command
        self._budget = budget
        self._timeout_s = timeout_s
        self._open: dict[Job, None] = {}
        # Apart, since replicas may still be out while a validator is asked.
        self._answers: list[Vote | Failure] = []
        self._findings: list[Vote | Failure] = []

    def ask(
        self,
        route: Route,
        apart: AntiAffinity | None,
        step: Step | None = None,
        check: Check | None = None,
        *,
        urgent: bool = True,
    ) -> None:
        """No two jobs with the same `apart` are answered by one operator."""
        size_bytes = self._request.size_bytes()
        job = Job(
            route,
            self._request,
            estimate_tokens(size_bytes),
            self._timeout_s,
            size_bytes + (len(encode(check)) + _GRADING_BYTES if check else 0),
            self._budget,
            apart,
            urgent,
            self.auditing,
            2 if isinstance(check, Audit) else 1,
        )
        self._open[job] = None
        self._command(Submit(job, step, check))

    @property
    def has_answer(self) -> bool:
        """Whether one came while a validator was being asked."""
        return bool(self._answers)

    def next_answer(self) -> Waits[Vote | Failure]:
        while not self._answers:
            yield
        return self._answers.pop(0)

    def validate(
        self, route: Route, apart: AntiAffinity, review: Review, check: Check
    ) -> Waits[Verdict]:
        """If a validator replies, its finding is also put in `review`."""
        self.ask(route, apart, review, check)
        while not self._findings:
            yield
        reply = self._findings.pop()
        if isinstance(reply, Failure):
            return Verdict("unchecked", reply.message)
        reply.passed = reply.confirmed = True
        review.check, review.attestation, review.validator = check, reply.answer, reply.lane
        review.finding = msgspec.json.decode(reply.answer, type=Attestation).finding
        return Verdict(review.finding.status, review.finding.reason)

    @contextmanager
    def step(self, step: Step) -> Iterator[None]:
        """Shows a check in the trace."""
        self._command(Begin(step))
        try:
            yield
        finally:
            self._command(End(step))

    def settled(self, job: Job, outcome: Outcome, attempt: Attempt | None) -> None:
        is_wanted = self._open.pop(job, False) is None
        arrivals = self._findings if job.route.validator else self._answers
        if isinstance(outcome, Failure):
            if is_wanted:
                arrivals.append(outcome)
            return
        assert attempt
        if is_wanted:
            lane = attempt.lane
            vote = Vote(outcome.text, attempt, lane, lane.worker.operator, outcome.confidence)
            self.votes.append(vote)
            arrivals.append(vote)
        else:
            self._command(IssueReceipt(attempt, payable=False, checked=False))

    def withdraw(self, failure: Failure = _NOT_NEEDED) -> None:
        """Withdraws every job that is out. Nothing more comes of them."""
        for job in self._open:
            self._command(Withdraw(job, failure))
        self._open.clear()
        self._answers.clear()

    def issue_receipts(self, accepted: Vote | None) -> None:
        """Gives each attempt a receipt. It is payable if it passed, or was accepted unchecked."""
        for vote in self.votes:
            payable = vote.passed is True or (vote is accepted and vote.passed is None)
            self._command(IssueReceipt(vote.attempt, payable, vote.confirmed))
