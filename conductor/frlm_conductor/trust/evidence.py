"""Turns what a verification finds into marks on its votes, and into operators' reputations."""

from collections.abc import Callable, Iterable, Sequence

from frlm_conductor.scheduling.fleet import Lane
from frlm_conductor.scheduling.reputation import Evidence, Measure
from frlm_conductor.trust.commands import Command, TrustChanged, Vote
from frlm_conductor.trust.reputations import Reputations
from frlm_conductor.trust.verifiers import VerifierPool
from frlm_protocol.calls import Request


class Findings:
    def __init__(
        self, pool: VerifierPool, request: Request, command: Callable[[Command], None]
    ) -> None:
        self._pool = pool
        self._request = request
        self._command = command

    def ruled(
        self,
        vote: Vote,
        passed: bool,
        why: str,
        arbiter: Lane,
        supporters: Sequence[Vote] = (),
        *,
        prefill: bool = False,
    ) -> None:
        """An arbiter upheld the vote, or else rejected it, perhaps for the `supporters`' answer."""
        witnesses = [arbiter, *(each.lane for each in supporters if each is not vote)]
        evidence = "prefill" if prefill else self._evidence(vote, witnesses)
        same_model = prefill or self._evidence(vote, [arbiter]) == "same model"
        model = vote.lane.info.identity if same_model else None
        self._mark(vote, evidence, passed, why)
        vote.confirmed = passed
        for book in self._books(vote):
            self._announce(book, book.note_ruling(vote.operator, model, evidence, passed, why))

    def voted(self, vote: Vote, passed: bool, majority: Sequence[Vote], *, binding: bool) -> None:
        """The majority gave the vote's answer, or contradicted it."""
        others = [each for each in majority if each is not vote]
        evidence = self._evidence(vote, [each.lane for each in others])
        self._mark(vote, evidence, passed, "other operators outvoted it")
        if others and (passed or binding):
            strangers = [each.operator for each in others]
            for book in self._books(vote):
                self._announce(book, book.note_vote(vote.operator, strangers, evidence, passed))

    def unsettled(self, vote: Vote, opponent: Vote) -> None:
        """The two contradict each other, and nobody could say which is right."""
        evidence = self._evidence(vote, [opponent.lane])
        for book in self._books(vote):
            self._announce(
                book, book.note_contradiction(vote.operator, opponent.operator, evidence)
            )

    def note(self, vote: Vote, measure: Measure, good: bool) -> None:
        """Bears on the operator's score, and proves no cheating."""
        if self._pool.is_impartial and not self._request.temperature:
            vote.lane.worker.reputation.note(measure, good)

    def _books(self, vote: Vote) -> list[Reputations]:
        """Samples differ by design, so they are no evidence."""
        return [] if self._request.temperature else self._pool.books(vote.lane)

    def _evidence(self, vote: Vote, witnesses: Iterable[Lane]) -> Evidence:
        """A hosted model samples unless it is told not to, so it differs even from itself."""
        greedy = self._request.temperature == 0
        steady = {lane.info.identity for lane in witnesses if greedy or not lane.info.hosted}
        return "same model" if vote.lane.info.identity in steady else "other model"

    def _mark(self, vote: Vote, evidence: Evidence, passed: bool, why: str) -> None:
        vote.passed = passed
        if not passed and evidence != "other model" and not self._request.temperature:
            vote.refuted = why

    def _announce(self, book: Reputations, changed: list[str]) -> None:
        if changed and book is self._pool.own:
            self._pool.bar_quarantined()
        for operator in changed:
            self._command(TrustChanged(operator, lasting=book is self._pool.lasting))
