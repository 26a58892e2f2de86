"""Turns what a verification finds into marks on its votes, and into operators' reputations."""

from collections.abc import Callable, Iterable, Sequence

from frlm_conductor.scheduling.fleet import Lane
from frlm_conductor.scheduling.reputation import Evidence, Measure
from frlm_conductor.trust.commands import Command, NoteVerdict, Review, TrustChanged, Vote
from frlm_conductor.trust.reputations import ACCUSERS_NEEDED, Reputations
from frlm_conductor.trust.verifiers import VerifierPool
from frlm_protocol.calls import Request


class Findings:
    def __init__(
        self, pool: VerifierPool, request: Request, command: Callable[[Command], None]
    ) -> None:
        self._pool = pool
        self._request = request
        self._command = command

    def reviewed(self, vote: Vote, review: Review, upheld: Sequence[Vote] = ()) -> None:
        """A validator was asked about the vote's answer."""
        if (found := review.finding) and review.validator and found.status != "unchecked":
            passed, prefill = found.status == "passed", found.method == "prefill"
            self.ruled(vote, passed, found.reason, review.validator, upheld, prefill=prefill)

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
        """The majority gave the vote's answer, or contradicted it.

        Unless it is `binding`, being outvoted can lead to a dispute but not to quarantine.
        """
        others = self._credible(each for each in majority if each is not vote)
        evidence = self._evidence(vote, [each.lane for each in others])
        is_decided = passed or len(others) >= ACCUSERS_NEEDED
        if is_decided:
            self._mark(vote, evidence, passed, "other operators outvoted it")
        if not (passed or (is_decided and binding)):
            self.unsettled(vote, others)
        elif strangers := [each.operator for each in others]:
            for book in self._books(vote):
                self._announce(book, book.note_vote(vote.operator, strangers, evidence, passed))

    def unsettled(self, vote: Vote, opponents: Iterable[Vote]) -> None:
        """They contradict it, and nobody could say which is right."""
        if opponents := self._credible(opponents):
            self.disputed(vote, "another worker contradicted it, and nobody could settle that")
            evidence = self._evidence(vote, [each.lane for each in opponents])
            names = [each.operator for each in opponents]
            for book in self._books(vote):
                self._announce(book, book.note_contradiction(vote.operator, names, evidence))

    def disputed(self, vote: Vote, why: str) -> None:
        self._command(NoteVerdict(vote.attempt, "disputed", why))

    def decided(self, vote: Vote, passed: bool, why: str = "") -> None:
        """Gives the vote its verdict. That alone is no evidence about its operator."""
        vote.passed = passed
        self._command(NoteVerdict(vote.attempt, "upheld" if passed else "rejected", why))

    def note(self, vote: Vote, measure: Measure, good: bool) -> None:
        """Bears on the operator's score, and proves no cheating."""
        if self._pool.is_impartial and not self._request.temperature:
            vote.lane.worker.reputation.note(measure, good)

    def _credible(self, votes: Iterable[Vote]) -> list[Vote]:
        """An operator may have been caught since it voted."""
        return [vote for vote in votes if not self._pool.is_quarantined(vote.operator)]

    def _books(self, vote: Vote) -> list[Reputations]:
        """Samples differ by design, so they are no evidence. A quarantine closes the case."""
        books = [] if self._request.temperature else self._pool.books(vote.lane)
        return [book for book in books if not book.is_quarantined(vote.operator)]

    def _evidence(self, vote: Vote, witnesses: Iterable[Lane]) -> Evidence:
        """A hosted model samples unless it is told not to, so it differs even from itself."""
        greedy = self._request.temperature == 0
        steady = {lane.info.identity for lane in witnesses if greedy or not lane.info.hosted}
        return "same model" if vote.lane.info.identity in steady else "other model"

    def _mark(self, vote: Vote, evidence: Evidence, passed: bool, why: str) -> None:
        vote.audited = True
        self.decided(vote, passed, why)
        if not passed and evidence != "other model" and not self._request.temperature:
            vote.refuted = why

    def _announce(self, book: Reputations, changed: list[str]) -> None:
        if changed and book is self._pool.own:
            self._pool.bar_quarantined()
        for operator in changed:
            self._command(TrustChanged(operator, lasting=book is self._pool.lasting))
