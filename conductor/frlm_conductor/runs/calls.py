"""The calls that are open in all of a conductor's runs. It does no I/O.

A call is answered by the cache, by an identical call that is in flight, or by a `Verification`
of its own. Call the event methods, then carry out what is in `commands`.

    NEW
    FOLLOWING    it waits for an identical call, perhaps of another run
    CLAIMING     it waits for its early call, which --look-ahead asked, and ends as that one does
    VERIFYING    its jobs are with workers or validators
    COMMITTING   it has its answer, which identical calls get from it until the cache has it
    ENDED
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from enum import Enum, auto
from functools import cache, partial
from typing import Generic, Self, TypeVar, cast

from msgspec import Struct, field
from msgspec.structs import replace

from frlm_conductor.runs.state import Answer, Provenance
from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.jobs import Attempt, Budget, Job, State, Tally
from frlm_conductor.trust import commands as trust
from frlm_conductor.trust.commands import Accepted
from frlm_conductor.trust.evidence import Findings
from frlm_conductor.trust.refusals import FalseRefusals
from frlm_conductor.trust.verification import Verification
from frlm_conductor.trust.verifiers import VerifierPool
from frlm_protocol.answers import check_request
from frlm_protocol.calls import Failure, Kind, Outcome, Request
from frlm_protocol.checks import Policy

CANCELLED = Failure(Kind.CANCELLED, "cancelled")
# Older unchecked results cannot be taken back from a sandbox, and are reported as suspect.
MAX_RETRACTABLE = 100_000
NOBODY = Provenance(None, None)


class Phase(Enum):
    NEW = auto()
    FOLLOWING = auto()
    CLAIMING = auto()
    VERIFYING = auto()
    COMMITTING = auto()
    ENDED = auto()


_NEXT = {
    Phase.NEW: (Phase.FOLLOWING, Phase.CLAIMING, Phase.VERIFYING, Phase.ENDED),
    Phase.CLAIMING: (Phase.ENDED,),
    Phase.FOLLOWING: (Phase.FOLLOWING, Phase.VERIFYING, Phase.ENDED),
    Phase.VERIFYING: (Phase.COMMITTING, Phase.ENDED),
    Phase.COMMITTING: (Phase.ENDED,),
    Phase.ENDED: (),
}


class Caller(Struct, eq=False):
    """A run, as its calls need it."""

    pool: VerifierPool
    new_budget: Callable[[], Budget]
    timeout_s: float
    refusal: Failure | None = None  # of every call that would need a model
    open_calls: int = 0


class Ahead(Struct, eq=False):
    """What only an early call has. Such a call is budgeted, but has no journal key."""

    is_needed: bool = False  # a program waits for it, so its jobs no longer give way
    jobs: list[Job] = field(default_factory=list)  # that gave way
    tally: Tally = field(default_factory=Tally)
    value: Answer | Failure | None = None
    claimant: "Call | None" = None


class Call(Struct, eq=False):
    caller: Caller
    request: Request
    route: Route
    span_key: int
    policy: Policy | None = None  # None: best effort, with no objective check
    claimed: str | None = None  # an answer to give a verdict on
    cache_key: bytes | None = None  # None: no other call's answer will do
    phase: Phase = Phase.NEW
    verification: Verification | None = None
    ahead: Ahead | None = None  # if it is an early call
    early_call: Self | None = None  # the one that it claims

    def become(self, phase: Phase) -> None:
        assert phase in _NEXT[self.phase], f"{self.phase} cannot become {phase}"
        self.phase = phase


C = TypeVar("C", bound=Call)


class CoalescedRequest(Struct, Generic[C], eq=False):
    """A call on its way to a model, and the identical ones that wait for its answer."""

    leader: C
    followers: dict[C, None] = field(default_factory=dict)
    answer: Answer | None = None


class Unchecked(Struct, eq=False):
    """The answers that a sandbox was given on strangers' word, with their journal keys, by id."""

    pool: VerifierPool
    on_retract: Callable[[list[int]], None]
    given: OrderedDict[int, tuple[Provenance, str]] = field(default_factory=OrderedDict)
    retracted: dict[int, tuple[Provenance, str]] = field(default_factory=dict)

    def note(self, call_id: int, key: str, provenance: Provenance) -> None:
        self.given[call_id] = provenance, key
        if len(self.given) > MAX_RETRACTABLE:
            self.given.popitem(last=False)


class Record(Struct):
    """Each call has one. With `accepted`, its own jobs got the answer."""

    value: Answer | Failure
    accepted: Accepted | None = None


class Retract(Struct):
    """The sandbox is to ask again for each of these that its program has not yet seen."""

    unchecked: Unchecked
    ids: list[int]


class Promote(Struct):
    """The job is no longer to give way."""

    job: Job


Command = trust.Command | Record | Retract | Promote


class Calls(Generic[C]):
    def __init__(self) -> None:
        self.commands: deque[tuple[C, Command]] = deque()
        self.sandboxes: set[Unchecked] = set()
        self._open: dict[C, None] = {}
        self._refusals = FalseRefusals()
        self._coalesced: dict[Hashable, CoalescedRequest[C]] = {}

    def start(self, call: C, cached: Answer | None = None) -> None:
        self._open[call] = None
        call.caller.open_calls += 1
        if call.early_call:
            self._claim(call, call.early_call)
        elif cached:
            self._end(call, cached)
        elif failure := check_request(call.request) or call.caller.refusal:
            self._end(call, failure)
        else:
            self._send(call)

    def settled(
        self, call: C, job: Job, outcome: Outcome, attempt: Attempt | None, by: Verification
    ) -> None:
        """`by` is the verification that asked for the job, which may have ended since."""
        if job.blames and attempt and not isinstance(outcome, Failure):
            self._refusals.answered(attempt)
        by.settled(job, outcome, attempt)
        self._end_if_verified(call)

    def committed(self, call: C) -> None:
        """The cache now has the answer of a call that was COMMITTING, or never will."""
        if call.phase is Phase.COMMITTING:
            call.become(Phase.ENDED)
            del self._coalesced[_identity(call)]

    def cancel(self, call: C, failure: Failure = CANCELLED) -> None:
        if call.verification:
            call.verification.cancel(failure)
            self._end_if_verified(call)
        elif call.phase is Phase.FOLLOWING:
            del self._coalesced[_identity(call)].followers[call]
            self._end(call, failure)
        elif call.phase is Phase.CLAIMING and call.early_call:
            self.cancel(call.early_call, failure)

    def cancel_all(self, caller: Caller, failure: Failure = CANCELLED) -> None:
        calls = [call for call in self._open if call.caller is caller]
        # Followers first, or each would take its leader's place.
        for call in sorted(calls, key=lambda call: call.phase is not Phase.FOLLOWING):
            self.cancel(call, failure)

    def journal_failed(self, caller: Caller) -> None:
        for request in list(self._coalesced.values()):
            if request.leader.caller is caller:
                self.committed(request.leader)

    def _claim(self, call: C, early_call: C) -> None:
        assert early_call.ahead
        call.become(Phase.CLAIMING)
        self._need(early_call)
        if early_call.ahead.value is None:
            early_call.ahead.claimant = call
        else:
            self._end(call, _as_claimed(early_call.ahead.value, early_call))

    def _need(self, call: C) -> None:
        if call.ahead and not call.ahead.is_needed:
            call.ahead.is_needed = True
            call.ahead.tally.note_needed()
            jobs = (job for job in call.ahead.jobs if job.state is not State.SETTLED)
            self.commands += ((call, Promote(job)) for job in jobs)
            if call.phase is Phase.FOLLOWING:
                self._need(self._coalesced[_identity(call)].leader)

    def _send(self, call: C) -> None:
        caller = call.caller
        if call.cache_key:
            request = self._coalesced.get(identity := _identity(call))
            if request is None:
                self._coalesced[identity] = CoalescedRequest(call)
            elif request.answer is None:
                call.become(Phase.FOLLOWING)
                request.followers[call] = None
                if not call.ahead or call.ahead.is_needed:
                    self._need(request.leader)
                return
            elif not caller.pool.objection(request.answer.provenance.rests_on):
                self._end(call, request.answer)
                return
            else:
                call.cache_key = None
        call.become(Phase.VERIFYING)
        call.verification = Verification(
            caller.pool,
            call.request,
            call.route,
            call.policy,
            caller.new_budget(),
            caller.timeout_s,
            partial(self._pass_on, call),
        )
        call.verification.start(call.claimed)
        self._end_if_verified(call)

    def _pass_on(self, call: C, command: trust.Command) -> None:
        self.commands.append((call, command))
        if call.ahead and isinstance(command, trust.Submit) and not call.ahead.is_needed:
            command.job.gives_way, command.job.tally = True, call.ahead.tally
            call.ahead.jobs.append(command.job)
        if isinstance(command, trust.TrustChanged):
            for sandbox in self.sandboxes:
                objection = cache(sandbox.pool.objection)
                ids = [id for id, (by, _) in sandbox.given.items() if objection(by.rests_on)]
                if ids:
                    sandbox.retracted |= {id: sandbox.given.pop(id) for id in ids}
                    self.commands.append((call, Retract(sandbox, ids)))

    def _end_if_verified(self, call: C) -> None:
        if not call.verification or (result := call.verification.result) is None:
            return
        call.verification = None
        request = self._coalesced[_identity(call)] if call.cache_key else None
        if isinstance(result, Accepted):
            if any(vote.attempt.job.blames for vote in result.voters):
                findings = Findings(call.caller.pool, call.request, partial(self._pass_on, call))
                self._refusals.accepted(result, call.route, call.caller.pool, findings)
            lane = result.vote.lane
            unaudited = result.unaudited and bool(call.caller.pool.audit_rate)
            by = Provenance(lane.worker.name, lane.info.identity, result.rests_on, unaudited)
            text, confidence = result.vote.answer, result.vote.confidence
            self._end(call, Answer(text, by, None, confidence), result, commits=bool(request))
            if request:
                request.answer = Answer(text, by, call.span_key, confidence)
        else:
            self._end(call, Answer(result, NOBODY) if isinstance(result, str) else result)
            if request:
                del self._coalesced[_identity(call)]
        if request and request.followers:
            followers, request.followers = request.followers, {}
            for follower in followers:
                # Another run has other limits, and a cancellation is meant for one call alone.
                shares_fate = follower.caller is call.caller and result is not CANCELLED
                if isinstance(result, Failure) and shares_fate:
                    self._end(follower, result)
                else:
                    self._send(follower)

    def _end(
        self,
        call: C,
        value: Answer | Failure,
        accepted: Accepted | None = None,
        *,
        commits: bool = False,
    ) -> None:
        call.become(Phase.COMMITTING if commits else Phase.ENDED)
        del self._open[call]
        call.caller.open_calls -= 1
        self.commands.append((call, Record(value, accepted)))
        if call.ahead:
            call.ahead.value = value
            if claimant := call.ahead.claimant:
                self._end(cast(C, claimant), _as_claimed(value, call))


def _as_claimed(value: Answer | Failure, early_call: Call) -> Answer | Failure:
    if isinstance(value, Answer) and value.reused_from is None:
        return replace(value, asked_early_in=early_call.span_key)
    return value


def _identity(call: Call) -> Hashable:
    return call.cache_key, call.route.audience, call.policy
