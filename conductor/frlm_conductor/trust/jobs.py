"""The jobs of one verification: answers from workers, findings from validators, and receipts.

A method that waits is a generator. It yields until `settled` has brought what it waits for.
"""

from collections.abc import Callable, Generator
from typing import TypeVar

import msgspec

from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.jobs import AntiAffinity, Attempt, Budget, Job
from frlm_conductor.trust.commands import (
    Command,
    IssueReceipt,
    Review,
    Step,
    Submit,
    Vote,
    Withdraw,
)
from frlm_protocol.attestations import Attestation
from frlm_protocol.calls import Failure, Kind, Outcome, Request, estimate_tokens
from frlm_protocol.checks import Audit, Check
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
        self.command = command
        self.auditing = False  # a job that must wait or cannot be paid for is then skipped
        self._request = request
        self._budget = budget
        self._timeout_s = timeout_s
        self._open: dict[Job, None] = {}
        self._votes: list[Vote] = []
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
        self.command(Submit(job, step, check))

    def next_answer(self) -> Waits[Vote | Failure]:
        while not self._answers:
            yield
        return self._answers.pop(0)

    def validate(
        self, route: Route, apart: AntiAffinity, review: Review, check: Check
    ) -> Waits[Vote | Failure]:
        """Gives the validator's own reply. Its finding is then in `review`."""
        self.ask(route, apart, review, check)
        while not self._findings:
            yield
        reply = self._findings.pop()
        if isinstance(reply, Vote):
            reply.passed = reply.confirmed = True
            review.check, review.attestation = check, reply.answer
            review.finding = msgspec.json.decode(reply.answer, type=Attestation).finding
        return reply

    def settled(self, job: Job, outcome: Outcome, attempt: Attempt | None) -> None:
        is_wanted = self._open.pop(job, False) is None
        arrivals = self._findings if job.route.validator else self._answers
        if isinstance(outcome, Failure):
            if is_wanted:
                arrivals.append(outcome)
            return
        assert attempt
        if is_wanted:
            vote = Vote(outcome.text, attempt, attempt.lane, attempt.lane.worker.operator)
            self._votes.append(vote)
            arrivals.append(vote)
        else:
            self.command(IssueReceipt(attempt, payable=False, checked=False))

    def withdraw(self, failure: Failure = _NOT_NEEDED) -> None:
        """Withdraws every job that is out. Nothing more comes of them."""
        for job in self._open:
            self.command(Withdraw(job, failure))
        self._open.clear()
        self._answers.clear()

    def issue_receipts(self, accepted: Vote | None) -> None:
        """Only an answer that stood is payable."""
        for vote in self._votes:
            payable = vote.passed is True or (vote is accepted and vote.passed is None)
            self.command(IssueReceipt(vote.attempt, payable, vote.confirmed))
