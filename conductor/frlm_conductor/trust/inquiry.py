"""An inquiry: gets one call an answer that meets its policy, or says why there is none."""

from dataclasses import dataclass

import msgspec

from frlm_conductor.scheduling.fleet import Lane, Route
from frlm_conductor.scheduling.jobs import Rivals
from frlm_conductor.scheduling.standing import Evidence
from frlm_conductor.trust.ballot import Ballot
from frlm_conductor.trust.bench import Bench, Vote
from frlm_conductor.trust.court import Court
from frlm_protocol.agreement import compare
from frlm_protocol.answers import read_answer
from frlm_protocol.calls import TOOL_PREFIX, Failure, Kind, Request
from frlm_protocol.checks import CHECKER, Audit, Function, Grade, Policy, Verdict
from frlm_protocol.objective import check_objectively
from frlm_traces.tracing import Span

MAX_ROUNDS = 3  # operators asked in turn, while each one's answer fails its checks
_PASSED = Verdict("passed", "")
_NO_VALIDATOR = (
    "no validator can check it, and nobody validates their own work; start `frlm validator`, "
    "or name another model with --root or --model"
)


@dataclass(frozen=True)
class Accepted:
    vote: Vote
    voters: tuple[Lane, ...]  # all that vouch for it
    attested: bool = False
    checked: bool = True

    @property
    def unchecked(self) -> str | None:
        """The untrusted operator on whose word alone it rests."""
        return None if self.checked or self.vote.lane.worker.trusted else self.vote.operator


class Inquiry:
    def __init__(
        self, court: Court, bench: Bench, request: Request, policy: Policy, route: Route, span: Span
    ) -> None:
        self._court = court
        self._bench = bench
        self._request = request
        self._policy = policy
        self._route = route
        self._missed: list[Vote] = []  # those that failed an objective check
        self._span = span
        # Whether the outcome bears on reputations. Samples differ by design.
        self._on_record = court.is_impartial and not request.temperature

    async def answer(self) -> Accepted | Failure:
        if self._policy.tier == "redundant":
            return await self._by_agreement()
        rivals: Rivals = {}
        if self._policy.tier == "attested":
            await self._court.regathered()
            if not self._spare_uncheckable(rivals):
                return Failure(Kind.UNVERIFIED, f"unchecked: {_NO_VALIDATOR}")
        failure: Failure | None = None
        for _ in range(MAX_ROUNDS):
            self._bench.ask(self._route, self._span, rivals, urgent=failure is not None)
            vote = await self._bench.next()
            if isinstance(vote, Failure):
                return vote if failure is None or vote.kind is Kind.LIMIT else failure
            verdict = await self._objectively(vote.answer, vote)
            if verdict.status == "passed":
                if self._policy.tier != "attested":
                    return await self._if_sampled(vote)
                verdict = await self._attest(vote.answer, vote)
                if verdict.status == "passed":
                    return Accepted(vote, (vote.lane,), attested=True)
            failure = _unverified(verdict)
            if verdict.status == "unchecked":
                break
        assert failure
        return failure

    async def judge(self, claimed: str) -> str:
        """A program's `verify`. Gives a Verdict as JSON text."""
        answer = read_answer(self._request, claimed)
        if isinstance(answer, Failure):
            verdict = Verdict("failed", answer.message)
        else:
            verdict = await self._objectively(answer, None)
            if verdict.status == "passed" and self._policy.tier == "attested":
                verdict = await self._attest(answer, None)
            elif verdict.status == "passed" and self._policy.tier == "redundant":
                verdict = self._against(answer, await self._elect(self._route, {}, None))
        return msgspec.json.encode(verdict).decode()

    async def audit(self, vote: Vote) -> Accepted | Failure:
        """Checks again elsewhere an answer that `draws_audit` chose. If nobody can, it stands."""
        bench, standing = self._bench, vote.lane.worker.standing
        purse, bench.purse = bench.purse, self._court.account.audit_purse
        try:
            better = await self._second_opinion(vote)
        finally:
            bench.purse = purse
            standing.awaiting -= 1
        if better:
            return better
        if vote.passed is False or standing.quarantined:
            bench.ask(self._route, self._span, {vote.operator: None}, urgent=True)
            other = await bench.next()
            if isinstance(other, Vote):
                verdict = await self._objectively(other.answer, other)
                if verdict.status == "passed":
                    return Accepted(other, (other.lane,), checked=False)
            if vote.refuted:
                return Failure(Kind.UNVERIFIED, f"it failed its audit: {vote.refuted}")
            if standing.quarantined:
                return Failure(
                    Kind.UNVERIFIED, f"its worker is quarantined: {standing.quarantined}"
                )
        return Accepted(vote, (vote.lane,), checked=bool(vote.passed))

    async def _if_sampled(self, vote: Vote) -> Accepted | Failure:
        if self._court.draws_audit(vote.lane, self._request):
            return await self.audit(vote)
        return Accepted(vote, (vote.lane,), checked=False)

    async def _second_opinion(self, vote: Vote) -> Accepted | None:
        """By a validator with the same model, else peers with it, else any validator."""
        identity = vote.lane.info.identity
        if not self._court.validators(identity, vote.lane):
            peers = self._court.routes.workers(identity, self._route.venues)
            elected = await self._elect(peers, {vote.operator: None}, vote)
            if isinstance(elected, Accepted):
                if vote.passed:
                    return Accepted(vote, (vote.lane,))
                verdict = await self._objectively(elected.vote.answer, elected.vote)
                return elected if verdict.status == "passed" else None
        if self._court.validators(None, vote.lane):
            await self._attest(vote.answer, vote)
        return None

    # Agreement.

    async def _by_agreement(self) -> Accepted | Failure:
        elected = await self._elect(self._route, {}, None)
        if isinstance(elected, Failure):
            return elected
        verdict = await self._objectively(elected.vote.answer, elected.vote)
        return elected if verdict.status == "passed" else _unverified(verdict)

    async def _elect(
        self, route: Route, rivals: Rivals, audited: Vote | None
    ) -> Accepted | Failure:
        needed, most = (2, 3) if audited else self._policy.agree or (2, 3)
        ballot = Ballot[Vote](needed, most, lambda a, b: self._agree(a.answer, b.answer))
        span = self._span.child("Verify.Redundant", {"frlm.needed": needed, "frlm.most": most})
        failures: list[Failure] = []
        try:
            if audited:
                span.set({"frlm.audit": True})
                ballot.seed(audited)
            elif 0 < (operators := self._court.operators(route)) < needed:
                why = f"{needed} operators must agree, and this run has {operators}; invite more"
                return Failure(Kind.UNVERIFIED, why)
            while not (winners := ballot.winners) and not ballot.lost:
                for _ in range(ballot.ask()):
                    self._bench.ask(route, span, rivals, urgent=bool(ballot.votes or failures))
                vote = await self._bench.next()
                if isinstance(vote, Failure):
                    failures.append(vote)
                    ballot.abstain()
                    continue
                ballot.cast(vote)
                if audited and vote.lane.worker.trusted and not ballot.winners:
                    winners = [len(ballot.votes) - 1]
                    break
                if self._policy.judge and not ballot.winners and not audited:
                    await self._reconcile(ballot, span)
            self._bench.recall()
            span.set({"frlm.votes": len(ballot.votes)})
            if not audited or len(ballot.votes) > 1:  # or there was nobody to disagree
                span.set({"frlm.agreed": bool(winners)})
            return self._declare(ballot, winners) if winners else _no_agreement(ballot, failures)
        finally:
            span.end()

    async def _reconcile(self, ballot: Ballot[Vote], parent: Span) -> None:
        """Asks a validator's model whether the newest answer means what an earlier one does."""
        *earlier, newest = ballot.votes
        judges = self._court.validators(None, None)
        if self._request.labels or self._request.schema or not judges:
            return
        for index, other in enumerate(earlier):
            if other not in ballot.supporters(len(earlier)):
                with parent.child("Verify.Attest", {}) as span:
                    grade = Grade(newest.answer, other.answer)
                    finding = await self._bench.validate(grade, judges[0], None, span)
                if not isinstance(finding, Failure) and finding.status == "passed":
                    ballot.reconcile(index, len(earlier))

    def _declare(self, ballot: Ballot[Vote], winners: list[int]) -> Accepted:
        best = max(winners, key=lambda index: ballot.votes[index].lane.worker.standing.score)
        winner, supporters = ballot.votes[best], ballot.supporters(best)
        for vote in ballot.votes:
            agreed = vote in supporters
            if self._on_record:
                vote.lane.worker.standing.note("agreed", agreed)
            if agreed or compare(self._request, vote.answer, winner.answer).contradict:
                evidence = self._evidence(vote, [each.lane for each in supporters])
                self._weigh(vote, evidence, agreed, "other operators outvoted it")
        return Accepted(winner, tuple(vote.lane for vote in supporters))

    def _against(self, answer: str, elected: Accepted | Failure) -> Verdict:
        if isinstance(elected, Failure):
            return Verdict("unchecked", elected.message)
        if self._agree(answer, elected.vote.answer):
            return _PASSED
        return Verdict("failed", f"the operators agree on {elected.vote.answer[:200]!r}")

    def _agree(self, first: str, second: str) -> bool:
        return first == second or compare(self._request, first, second).agree

    # Validators.

    def _spare_uncheckable(self, rivals: Rivals) -> bool:
        """Keeps a job from the workers whose work no validator may check. False if that is all."""
        court, operators = self._court, self._court.fleet.roster(self._route).operators
        validators = court.validators(None, None)
        if not validators:
            return False
        # Only an operator that runs every validator can lack one.
        operator = validators[0].worker.operator
        own = (lane for lane in operators.get(operator, ()) if lane.worker.trusted)
        if any(not court.validators(None, lane) for lane in own):
            rivals[operator] = None
            return len(operators) > 1
        return True

    async def _attest(self, answer: str, vote: Vote | None) -> Verdict:
        author = vote.lane if vote else None
        identity = author.info.identity if author else None
        lanes = self._court.validators(identity, author) or self._court.validators(None, author)
        if not lanes or (self._request.model or "").startswith(TOOL_PREFIX):
            return Verdict("unchecked", _NO_VALIDATOR)
        with self._span.child("Verify.Attest", {}, vote.attempt.span_id if vote else None) as span:
            finding = await self._bench.validate(Audit(answer, identity), lanes[0], author, span)
        if isinstance(finding, Failure):
            return Verdict("unchecked", finding.message)
        if vote and finding.status != "unchecked":
            evidence = self._evidence(vote, lanes[:1])
            if finding.method == "prefill":
                evidence = "prefill"
            self._weigh(vote, evidence, finding.status == "passed", finding.reason)
        return Verdict(finding.status, finding.reason)

    async def _objectively(self, answer: str, vote: Vote | None) -> Verdict:
        policy = self._policy
        if not (policy.sha256 or policy.quote or policy.function):
            return _PASSED
        span = self._span.child("Verify.Objective", {}, vote.attempt.span_id if vote else None)
        with span:
            if reason := check_objectively(self._request, policy, answer):
                verdict = Verdict("failed", reason)
            elif not policy.function:
                verdict = _PASSED
            elif not (lanes := self._court.validators(CHECKER, None)):
                verdict = Verdict("unchecked", "no validator replays check functions")
            else:
                check = Function(answer, policy.function)
                found = await self._bench.validate(check, lanes[0], None, span)
                verdict = (
                    Verdict("unchecked", found.message)
                    if isinstance(found, Failure)
                    else Verdict(found.status, found.reason)
                )
            span.set({"frlm.status": verdict.status})
            span.payloads["reason"] = verdict.reason.encode()
        if vote and verdict.status == "failed":
            vote.passed = False
            self._missed.append(vote)
        elif vote and verdict.status == "passed" and self._on_record:
            # A miss counts once another shows that the check can be met. It proves no cheating.
            for each in (*self._missed, vote):
                each.lane.worker.standing.note("passed", each is vote)
            self._missed.clear()
        return verdict

    def _evidence(self, vote: Vote, witnesses: list[Lane]) -> Evidence:
        """A hosted model samples unless it is told not to, so it differs even from itself."""
        greedy = self._request.temperature == 0
        steady = {lane.info.identity for lane in witnesses if greedy or not lane.info.hosted}
        return "same model" if vote.lane.info.identity in steady else "other model"

    def _weigh(self, vote: Vote, evidence: Evidence, passed: bool, why: str) -> None:
        vote.passed = passed
        if not passed and evidence != "other model":
            vote.refuted = why
        if not self._on_record:
            return
        reason = f"it failed too many audits; in the last, {why}"
        if vote.lane.worker.standing.weigh(evidence, passed, reason):
            self._court.convict(vote.operator)


def _unverified(verdict: Verdict) -> Failure:
    what = "unchecked" if verdict.status == "unchecked" else "it failed its check"
    return Failure(Kind.UNVERIFIED, f"{what}: {verdict.reason}")


def _no_agreement(ballot: Ballot[Vote], failures: list[Failure]) -> Failure:
    limit = next((failure for failure in failures if failure.kind is Kind.LIMIT), None)
    if limit or (failures and not ballot.votes):
        return limit or failures[0]
    cause = f"; {failures[-1].message}" if failures else ""
    return Failure(Kind.UNVERIFIED, f"no agreement among {len(ballot.votes)} answers{cause}")
