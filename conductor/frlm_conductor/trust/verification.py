"""Gets one call an answer that meets its policy, or says why there is none.

It does no I/O. Call `start`, then `settled` for each job that ends, until there is a `result`.
Its steps are generators, which yield while they wait for a job. Its phases:

    ANSWERING   one worker is asked. If its answer fails a check, another is
    VOTING      N of M operators must agree: the `redundant` tier
    ATTESTING   a validator examines the answer: the `attested` tier
    COMPARING   an audit with no arbiter for that model, so a second operator is asked
    SETTLING    an arbiter, which is a validator or a trusted worker, says which answer is right
    POLLING     answers contradict and no arbiter has their model, so more strangers are asked
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto

import msgspec

from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.jobs import AntiAffinity, Attempt, Budget, Job
from frlm_conductor.trust.ballot import Ballot
from frlm_conductor.trust.commands import Accepted, Command, Poll, Review, Vote
from frlm_conductor.trust.evidence import Findings
from frlm_conductor.trust.jobs import VerificationJobs, Waits
from frlm_conductor.trust.verifiers import Arbiter, VerifierPool
from frlm_protocol.agreement import compare
from frlm_protocol.answers import read_answer
from frlm_protocol.calls import TOOL_PREFIX, Failure, Kind, Outcome, Request
from frlm_protocol.checks import CHECKER, Audit, Function, Grade, Policy, Verdict
from frlm_protocol.objective import check_objectively

MAX_MISSES = 3  # answers that may fail the checks that the call asked for
MAX_ROUNDS = 8  # answers in all, with those that an audit rejects
MAX_POLLED = 5  # strangers who vote on a contradiction

_BEST_EFFORT = Policy()
_PASSED = Verdict("passed", "")
_ASK_AGAIN = "`frlm resume --retry-failed` asks again"
_NO_VALIDATOR = (
    "no validator can check it, and nobody validates their own work; start `frlm validator` "
    "with the workers' --model, or name another model with --root or --model"
)


class Phase(Enum):
    NEW = auto()
    ANSWERING = auto()
    VOTING = auto()
    ATTESTING = auto()
    COMPARING = auto()
    SETTLING = auto()
    POLLING = auto()
    DONE = auto()


_AGAIN = (Phase.ANSWERING, Phase.VOTING)  # an answer was rejected, and the call starts over
_NEXT = {
    Phase.NEW: (Phase.ANSWERING, Phase.VOTING, Phase.ATTESTING),
    Phase.ANSWERING: (Phase.ANSWERING, Phase.ATTESTING, Phase.COMPARING, Phase.SETTLING),
    Phase.VOTING: (Phase.VOTING, Phase.SETTLING),
    Phase.ATTESTING: (Phase.ANSWERING,),
    Phase.COMPARING: (Phase.SETTLING, Phase.ANSWERING),
    Phase.SETTLING: (Phase.COMPARING, Phase.POLLING, *_AGAIN),
    Phase.POLLING: _AGAIN,
    Phase.DONE: (),
}  # Any phase may be the last.


class Verification:
    def __init__(
        self,
        pool: VerifierPool,
        request: Request,
        route: Route,
        policy: Policy | None,
        budget: Budget,
        timeout_s: float,
        command: Callable[[Command], None],
    ) -> None:
        self.phase = Phase.NEW
        self.result: Accepted | Failure | str | None = None
        self._pool = pool
        self._request = request
        self._route = route
        self._policy = policy or _BEST_EFFORT
        self._jobs = VerificationJobs(request, budget, timeout_s, command)
        self._findings = Findings(pool, request, command)
        self._missed: list[Vote] = []  # those that failed an objective check
        self._steps: Waits[Accepted | Failure | str]

    # Events.

    def start(self, claimed: str | None = None) -> None:
        """With `claimed`, the result is a `Verdict` on that answer, as JSON text."""
        if claimed is not None:
            self._steps = self._judge(claimed)
        else:
            self._steps = self._agree() if self._policy.tier == "redundant" else self._answer()
        self._go_on()

    def settled(self, job: Job, outcome: Outcome, attempt: Attempt | None) -> None:
        self._jobs.settled(job, outcome, attempt)
        if self.phase is not Phase.DONE:
            self._go_on()

    def cancel(self, failure: Failure) -> None:
        self._jobs.withdraw(failure)
        self._steps.close()
        self._finish(failure)

    def _go_on(self) -> None:
        try:
            next(self._steps)
        except StopIteration as stop:
            self._finish(stop.value)

    def _finish(self, result: Accepted | Failure | str) -> None:
        self.phase, self.result = Phase.DONE, result
        self._jobs.withdraw()
        self._jobs.issue_receipts(result.vote if isinstance(result, Accepted) else None)

    def _enter(self, phase: Phase) -> None:
        assert phase in _NEXT[self.phase], f"{self.phase} cannot become {phase}"
        self.phase = phase

    # One worker's answer: the tiers `best-effort` and `attested`.

    def _answer(self) -> Waits[Accepted | Failure]:
        attested = self._policy.tier == "attested"
        apart: AntiAffinity = {}
        if attested and not self._keep_to_checkable(apart):
            return _unverified(Verdict("unchecked", _NO_VALIDATOR))
        failure: Failure | None = None
        fallback: Accepted | None = None  # only another model disagrees with it
        misses = 0
        for _ in range(MAX_ROUNDS):
            self._enter(Phase.ANSWERING)
            self._jobs.ask(self._route, dict(apart) or None, urgent=bool(failure or fallback))
            vote = yield from self._jobs.next_answer()
            if isinstance(vote, Failure):
                failure = failure if failure and vote.kind is not Kind.LIMIT else vote
                break
            apart[vote.operator] = None
            verdict = yield from self._test(vote.answer, vote)
            if verdict.status == "passed" and attested:
                verdict = yield from self._attest(vote.answer, vote)
            if verdict.status != "passed":
                failure, misses = _unverified(verdict), misses + 1
                if verdict.status == "unchecked" or misses == MAX_MISSES:
                    break
                continue
            found = yield from self._audit_if_drawn(vote)
            if doubt := self._doubt(found):
                failure = doubt
                self._findings.disputed(found.vote, doubt.message)
                if not vote.refuted:  # nobody settled it, and nobody would for the other side
                    apart |= dict.fromkeys(self._pool.objected_to(self._route))
            elif found.vote.passed is False and not fallback:
                fallback = found
            else:
                return found
        result = (self._doubt(fallback) or fallback) if fallback else failure
        assert result
        return result

    def _audit_if_drawn(self, vote: Vote) -> Waits[Accepted]:
        pool, found = self._pool, self._accept([vote])
        if not found.rests_on:
            return found
        if not (pool.is_auditable(self._request) and pool.can_audit(vote.lane, self._route)):
            found.unaudited = True
        elif pool.draws_audit(vote.lane):
            with self._auditing([vote]):
                upheld = yield from self._audit(vote)
            if upheld and vote not in upheld:
                verdict = yield from self._test(upheld[0].answer, upheld[0])
                upheld = upheld if verdict.status == "passed" else []
            found = self._accept(upheld or [vote])
            found.unaudited = not vote.audited
        return found

    def _audit(self, vote: Vote) -> Waits[list[Vote]]:
        """Gives the votes for the answer that was upheld, if one was."""
        pool, arbiter = self._pool, self._pool.arbiter(vote.lane, self._route)
        other_model = None if arbiter and arbiter.same_model else arbiter
        if arbiter and not other_model:
            upheld = yield from self._arbitrate(arbiter, [vote])
            if vote.audited:
                return upheld
        ballot = Ballot(2, 2, self._same)
        ballot.seed(vote)
        if peers := pool.peers(vote.lane, self._route, any_model=not other_model):
            self._enter(Phase.COMPARING)
            yield from self._poll(ballot, peers, avoided := pool.recent_witnesses(vote.lane, peers))
            if avoided and len(ballot.votes) == 1:
                ballot.reopen(2, 2)
                yield from self._poll(ballot, peers)
            vote.audited = len(ballot.votes) > 1
        if ballot.winners:
            return self._declare(ballot)
        if self._contradictions(ballot):
            return (yield from self._settle(ballot, arbiter))
        return (yield from self._arbitrate(other_model, [vote])) if other_model else []

    # Several workers' answers: the tier `redundant`.

    def _agree(self) -> Waits[Accepted | Failure]:
        found = yield from self._elect()
        if isinstance(found, Failure):
            return found
        verdict = yield from self._test(found.vote.answer, found.vote)
        return found if verdict.status == "passed" else _unverified(verdict)

    def _elect(self) -> Waits[Accepted | Failure]:
        needed, most = self._policy.agree or (2, 3)
        if 0 < (operators := self._pool.operators(self._route)) < needed:
            why = f"{needed} operators must agree, and this run has {operators}; invite more"
            return Failure(Kind.UNVERIFIED, why)
        rejected: list[str] = []
        failure = None
        for _ in range(MAX_ROUNDS):
            self._enter(Phase.VOTING)
            ballot = Ballot(needed, most, self._same)
            failures = yield from self._poll(ballot, self._route, rejected)
            upheld = yield from self._check_majority(ballot)
            # An arbiter counts as one more of those that must agree.
            if upheld and len(upheld) + upheld[0].confirmed >= needed:
                found = self._accept(upheld)
                if not (failure := self._doubt(found)):
                    return found
            liars = [vote.operator for vote in ballot.votes if self._doubt(self._accept([vote]))]
            in_doubt = self._pool.objection(liars[:1])
            failure = failure or _no_agreement(ballot, failures, in_doubt)
            if not liars:
                break
            rejected += liars
        assert failure
        return failure

    def _check_majority(self, ballot: Ballot[Vote]) -> Waits[list[Vote]]:
        """Strangers may collude, so an arbiter hears each contradiction, and a sample besides."""
        pool, majority = self._pool, self._majority(ballot)
        if not (ballot.votes and pool.is_auditable(self._request)):
            return self._declare(ballot) if majority else []
        arbiter = pool.arbiter((majority or ballot.votes)[0].lane, self._route)
        if self._contradictions(ballot):
            with self._auditing([]):
                upheld = yield from self._settle(ballot, arbiter)
            return upheld if not majority or majority[0].refuted else majority
        if not majority:
            return []
        if arbiter and arbiter.same_model and self._accept(majority).rests_on:
            if any(pool.draws_audit(vote.lane) for vote in majority):
                with self._auditing(majority):
                    upheld = yield from self._arbitrate(arbiter, majority)
                return upheld if majority[0].refuted else majority
            for vote in majority:  # their word for each other would only blunt the arbiter's
                self._findings.decided(vote, True)
            return majority
        return self._declare(ballot)

    def _poll(
        self, ballot: Ballot[Vote], route: Route, avoided: Sequence[str] = ()
    ) -> Waits[list[Failure]]:
        """Asks other operators until the ballot is won or lost. Gives the jobs' failures."""
        apart: AntiAffinity = dict.fromkeys([*avoided, *(vote.operator for vote in ballot.votes)])
        audit = self.phase is not Phase.VOTING
        failures: list[Failure] = []
        with self._jobs.step(poll := Poll(ballot.needed, ballot.most, audit)):
            while not ballot.winners and not ballot.lost:
                for _ in range(0 if self._jobs.has_answer else ballot.ask()):
                    self._jobs.ask(route, apart, poll, urgent=bool(apart or failures))
                vote = yield from self._jobs.next_answer()
                if isinstance(vote, Failure):
                    failures.append(vote)
                    ballot.abstain()
                    continue
                ballot.cast(vote)
                if self._policy.judge and not ballot.winners and not audit:
                    yield from self._reconcile(ballot)
            self._jobs.withdraw()
            poll.votes = len(ballot.votes)
            poll.agreed = bool(ballot.winners) if not audit or poll.votes > 1 else None
        return failures

    def _reconcile(self, ballot: Ballot[Vote]) -> Waits[None]:
        """Asks a validator's model whether the newest answer means what an earlier one does."""
        *earlier, newest = ballot.votes
        judges = self._pool.validators(None, None)
        if self._request.labels or self._request.schema or not judges:
            return
        for index, other in enumerate(earlier):
            if other not in ballot.supporters(len(earlier)):
                with self._jobs.step(review := Review(None)):
                    grade = Grade(newest.answer, other.answer)
                    verdict = yield from self._jobs.validate(judges, {}, review, grade)
                if verdict.status == "passed":
                    ballot.reconcile(index, len(earlier))

    # Answers that contradict each other.

    def _settle(self, ballot: Ballot[Vote], arbiter: Arbiter | None) -> Waits[list[Vote]]:
        """By an arbiter, or else by a majority of strangers. Failing that, all are in doubt."""
        pool, majority = self._pool, self._majority(ballot)
        votes = majority + [vote for vote in ballot.votes if vote not in majority]
        upheld = yield from self._arbitrate(arbiter, votes)
        if upheld or any(vote.refuted for vote in votes):
            return upheld
        # Strangers do not take the place of an arbiter that could tell, or its outage would let
        # colluders win.
        if not (arbiter and arbiter.same_model):
            self._enter(Phase.POLLING)
            peers = pool.peers(votes[0].lane, self._route)
            voters = peers if peers and pool.operators(peers) > len(votes) else self._route
            most = max(min(pool.operators(voters), MAX_POLLED), len(votes))
            ballot.reopen(max(most // 2 + 1, 2), most)
            if not ballot.winners and not ballot.lost:
                yield from self._poll(ballot, voters)
            if ballot.winners:
                # An arbiter that is on its way back from a restart may yet be asked.
                return self._declare(ballot, binding=not arbiter and bool(pool.operators(voters)))
        for vote, opponents in self._contradictions(ballot).items():
            self._findings.unsettled(vote, opponents)
        return []

    def _arbitrate(self, arbiter: Arbiter | None, votes: list[Vote]) -> Waits[list[Vote]]:
        """Gives the votes for the answer that is upheld. Put the likeliest answer first."""
        self._enter(Phase.SETTLING)
        if ruling := next((vote for vote in votes if self._pool.is_trusted(vote.lane)), None):
            return self._rule(votes, ruling)
        if not arbiter:
            return []
        if arbiter.route.validator:
            return (yield from self._arbitrate_by_validator(arbiter.route, votes))
        with self._jobs.step(poll := Poll(2, 2, audit=True, votes=len(votes))):
            self._jobs.ask(arbiter.route, dict.fromkeys(vote.operator for vote in votes), poll)
            reply = yield from self._jobs.next_answer()
            if isinstance(reply, Failure):
                return []
            poll.votes, poll.agreed = len(votes) + 1, self._same(votes[0], reply)
        return self._rule([*votes, reply], reply)

    def _rule(self, votes: list[Vote], ruling: Vote) -> list[Vote]:
        """A trusted worker's answer, which is one of the votes, decides."""
        upheld = [vote for vote in votes if self._same(vote, ruling)]
        why = f"the trusted worker {ruling.lane.worker.name} gave {ruling.answer[:200]!r}"
        for vote in votes:
            vote.audited = True
            if vote in upheld or self._contradict(vote, ruling):
                self._findings.ruled(vote, vote in upheld, why, ruling.lane, upheld)
        # Other wording is no reason to put the arbiter's answer in the place of a single worker's.
        is_decided = any(vote.passed is not None for vote in votes if vote is not ruling)
        return upheld if is_decided else []

    def _arbitrate_by_validator(self, route: Route, votes: list[Vote]) -> Waits[list[Vote]]:
        """A validator gives no answer of its own, so it examines each until one passes."""
        reviews: dict[Vote, Review] = {}
        upheld: list[Vote] = []
        for vote in votes:
            if vote not in reviews and not upheld:
                review, verdict = yield from self._examine(route, vote.answer, vote)
                alike = [other for other in votes if self._same(other, vote)]
                reviews |= dict.fromkeys(alike, review)
                upheld = alike if verdict.status == "passed" else []
        for vote in votes:
            if vote in reviews:
                self._findings.reviewed(vote, reviews[vote], upheld)
            elif self._contradict(vote, upheld[0]) and (by := reviews[upheld[0]].validator):
                why = f"a validator upheld {upheld[0].answer[:200]!r}"
                self._findings.ruled(vote, False, why, by, upheld)
        return upheld

    def _declare(self, ballot: Ballot[Vote], *, binding: bool = True) -> list[Vote]:
        """Gives the majority, and notes who agreed with it and whom it outvoted."""
        majority = self._majority(ballot)
        for vote in ballot.votes:
            agreed = vote in majority
            self._findings.note(vote, "agreed", agreed)
            if agreed or self._contradict(vote, majority[0]):
                self._findings.voted(vote, agreed, majority, binding=binding)
        return majority

    def _majority(self, ballot: Ballot[Vote]) -> list[Vote]:
        """The winning answer's votes, with the most reputable worker's first."""
        if not (winners := ballot.winners):
            return []
        best = max(winners, key=lambda index: ballot.votes[index].lane.worker.reputation.score)
        return sorted(ballot.supporters(best), key=lambda vote: vote is not ballot.votes[best])

    def _contradictions(self, ballot: Ballot[Vote]) -> dict[Vote, list[Vote]]:
        """Each vote that others contradict, with those that do."""
        found: dict[Vote, list[Vote]] = {}
        for index, vote in enumerate(ballot.votes):
            for other in ballot.votes:
                if other not in ballot.supporters(index) and self._contradict(vote, other):
                    found.setdefault(vote, []).append(other)
        return found

    def _same(self, one: Vote, other: Vote) -> bool:
        return compare(self._request, one.answer, other.answer).agree

    def _contradict(self, one: Vote, other: Vote) -> bool:
        return compare(self._request, one.answer, other.answer).contradict

    # The checks that a call asks for.

    def _judge(self, claimed: str) -> Waits[str]:
        """A program's `verify`."""
        answer = read_answer(self._request, claimed)
        if isinstance(answer, Failure):
            verdict = Verdict("failed", answer.message)
        else:
            verdict = yield from self._test(answer, None)
            if verdict.status == "passed" and self._policy.tier == "attested":
                verdict = yield from self._attest(answer, None)
            elif verdict.status == "passed" and self._policy.tier == "redundant":
                elected = yield from self._elect()
                if isinstance(elected, Failure):
                    verdict = Verdict("unchecked", elected.message)
                elif not compare(self._request, answer, agreed := elected.vote.answer).agree:
                    verdict = Verdict("failed", f"the operators agree on {agreed[:200]!r}")
        return msgspec.json.encode(verdict).decode()

    def _keep_to_checkable(self, apart: AntiAffinity) -> bool:
        """Keeps a job from the workers whose work no validator may check. False if that is all."""
        pool, operators = self._pool, self._pool.fleet.roster(self._route).operators
        if not (validators := pool.validators(None, None)):
            return pool.fleet.regathering_until is not None
        # Only an operator that runs every validator can lack one.
        operator = pool.fleet.serving(validators)[0].worker.operator
        own = (lane for lane in operators.get(operator, ()) if lane.worker.trusted)
        if any(not pool.validators(None, lane) for lane in own):
            apart[operator] = None
            return len(operators) > 1
        return True

    def _attest(self, answer: str, vote: Vote | None) -> Waits[Verdict]:
        self._enter(Phase.ATTESTING)
        pool, author = self._pool, vote.lane if vote else None
        route = pool.validators(author.info.identity if author else None, author)
        route = route or pool.validators(None, author)
        if not route and pool.fleet.regathering_until is not None:
            route = pool.routes.validators(None)  # the job waits for one to come back
        if (self._request.model or "").startswith(TOOL_PREFIX):
            return Verdict("unchecked", "no validator can attest a tool's result")
        if not route:
            return Verdict("unchecked", _NO_VALIDATOR)
        review, verdict = yield from self._examine(route, answer, vote)
        if vote:
            self._findings.reviewed(vote, review)
        return verdict

    def _examine(
        self, validators: Route, answer: str, vote: Vote | None
    ) -> Waits[tuple[Review, Verdict]]:
        model = vote.lane.info.identity if vote else None
        # Nobody validates their own work.
        is_own = vote and validators.model in (model, None)
        apart: AntiAffinity = {vote.operator: None} if vote and is_own else {}
        with self._jobs.step(review := Review(vote)):
            check = Audit(answer, model)
            return review, (yield from self._jobs.validate(validators, apart, review, check))

    def _test(self, answer: str, vote: Vote | None) -> Waits[Verdict]:
        """The objective checks: a hash, a quote, or the program's own function."""
        policy = self._policy
        if not (policy.sha256 or policy.quote or policy.function):
            return _PASSED
        with self._jobs.step(review := Review(vote, objective=True)):
            if reason := check_objectively(self._request, policy, answer):
                verdict = Verdict("failed", reason)
            elif not policy.function:
                verdict = _PASSED
            elif not (checkers := self._pool.validators(CHECKER, None)):
                verdict = Verdict("unchecked", "no validator runs check functions")
            else:
                check = Function(answer, policy.function)
                verdict = yield from self._jobs.validate(checkers, {}, review, check)
            review.verdict = verdict
        if vote and verdict.status == "failed":
            self._findings.decided(vote, False, verdict.reason)
            self._missed.append(vote)
        elif vote and verdict.status == "passed" and self._missed:
            # A miss counts once another shows that the check can be met.
            for each in self._missed:
                self._findings.note(each, "passed", False)
            self._missed.clear()
        return verdict

    # Small parts.

    def _accept(self, voters: list[Vote]) -> Accepted:
        for vote in voters:
            if vote.confirmed or self._pool.is_trusted(vote.lane):
                return Accepted(voters[0], voters, self._policy.tier, ())
        operators = tuple([vote.operator for vote in voters])
        return Accepted(voters[0], voters, self._policy.tier, operators)

    def _doubt(self, found: Accepted) -> Failure | None:
        """Why it cannot be given. A refuted answer stays so, whichever stranger repeats it."""
        for vote in self._jobs.votes if found.rests_on else ():
            if vote.refuted and self._same(vote, found.vote):
                return Failure(Kind.UNVERIFIED, f"it failed its audit: {vote.refuted}")
        objection = self._pool.objection(found.rests_on)
        return Failure(Kind.UNVERIFIED, f"{objection}; {_ASK_AGAIN}") if objection else None

    @contextmanager
    def _auditing(self, audited: list[Vote]) -> Iterator[None]:
        self._jobs.auditing = True
        for vote in audited:
            self._pool.begin_audit(vote.lane)
        try:
            yield
        finally:
            self._jobs.auditing = False
            for vote in audited:
                self._pool.end_audit(vote.lane, heard=vote.audited)


def _unverified(verdict: Verdict) -> Failure:
    what = "unchecked" if verdict.status == "unchecked" else "it failed its check"
    return Failure(Kind.UNVERIFIED, f"{what}: {verdict.reason}")


def _no_agreement(ballot: Ballot[Vote], failures: list[Failure], objection: str | None) -> Failure:
    limit = next((failure for failure in failures if failure.kind is Kind.LIMIT), None)
    if limit or (failures and not ballot.votes):
        return limit or failures[0]
    cause = objection or (failures[-1].message if failures else None)
    why = f"no agreement among {len(ballot.votes)} answers"
    return Failure(Kind.UNVERIFIED, f"{why}; {cause}" if cause else why)
