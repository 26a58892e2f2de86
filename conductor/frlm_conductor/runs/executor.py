"""Carries out what `Calls` decides: jobs go to the dispatcher, and records to the journal."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol

from frlm_conductor.nodes.dispatcher import Dispatcher, JobContext
from frlm_conductor.runs import cache
from frlm_conductor.runs.calls import (
    CANCELLED,
    Call,
    Caller,
    Calls,
    Phase,
    Promote,
    Record,
    Retract,
)
from frlm_conductor.runs.recorder import Recorder
from frlm_conductor.runs.state import Answer
from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.jobs import Attempt, Job
from frlm_conductor.trust import commands as trust
from frlm_conductor.trust.verification import Verification
from frlm_protocol.calls import Failure, Outcome
from frlm_traces.store import Store
from frlm_traces.tracing import Span
from frlm_traces.verdicts import ReplyVerdict

if TYPE_CHECKING:
    from frlm_conductor.runs.masking import CallMask, Masker


class TracedCall(Call, eq=False, kw_only=True):
    """A call, with what is needed to carry out the commands about it."""

    digest: bytes
    span: Span
    recorder: Recorder
    abandon: Callable[[str], None]  # fails its run
    on_end: Callable[["TracedCall", Record], None]  # told once, just before the span ends
    earlier: Answer | None = None  # from the run whose program this one's is an edit of
    informed: bool = True  # whoever asks it may have read an earlier answer
    masker: "Masker | None" = None  # its run's
    mask: "CallMask | None" = None


class Executor(Protocol):
    """What gets a run's calls answered. An estimate has another, which asks no model."""

    calls: Calls[TracedCall]

    def start(self, calls: Sequence[TracedCall]) -> None: ...
    def cancel(self, call: TracedCall) -> None: ...
    def cancel_all(self, caller: Caller, failure: Failure = CANCELLED) -> None: ...


class JobExecutor:
    def __init__(
        self,
        store: Store,
        dispatcher: Dispatcher,
        on_caught: Callable[[str, TracedCall, bool], None],
    ) -> None:
        """`on_caught` is told of a quarantine or dispute: whose, in which call, and if it lasts."""
        self.calls = Calls[TracedCall]()
        self._store = store
        self._dispatcher = dispatcher
        self._on_caught = on_caught

    def start(self, calls: Sequence[TracedCall]) -> None:
        cached = find_cached(self._store, calls)
        for call in calls:
            self.calls.start(call, call.earlier or cached.get(call))
            if call.cache_key and call.phase is Phase.VERIFYING:
                call.span.event("Memory.CacheMiss")
        self._carry_out()

    def cancel(self, call: TracedCall) -> None:
        self.calls.cancel(call)
        self._carry_out()

    def cancel_all(self, caller: Caller, failure: Failure = CANCELLED) -> None:
        self.calls.cancel_all(caller, failure)
        self._carry_out()
        self._dispatcher.flush()

    def _settled(
        self,
        call: TracedCall,
        job: Job,
        by: Verification,
        outcome: Outcome,
        attempt: Attempt | None,
    ) -> None:
        self.calls.settled(call, job, outcome, attempt, by)
        self._carry_out()

    def _carry_out(self) -> None:
        commands = self.calls.commands
        while commands:
            call, command = commands.popleft()
            recorder = call.recorder
            match command:
                case trust.Submit():
                    self._submit(call, command)
                case trust.IssueReceipt(attempt, payable, checked):
                    recorder.account.issue(attempt, payable=payable, checked=checked)
                case Record():
                    self._record(call, command)
                case trust.NoteVerdict(attempt, status, why):
                    recorder.note_verdict(call.span, attempt, ReplyVerdict(status, why))
                case trust.Withdraw(job, failure):
                    self._dispatcher.cancel(job, failure)
                case Promote(job):
                    self._dispatcher.promote(job)
                case trust.Begin(step):
                    recorder.begin_step(call.span, step)
                case trust.End(step):
                    if call.mask and isinstance(step, trust.Review) and step.check:
                        step.check = call.mask.as_sent(step.check)
                    recorder.end_step(step)
                case Retract(unchecked, ids):
                    unchecked.on_retract(ids)
                case trust.TrustChanged(operator, lasting):
                    pool = call.caller.pool
                    if lasting:
                        self._dispatcher.reconsider(operator)
                    elif pool.own.objection([operator]):
                        recorder.barred(call.span, operator)
                    if (pool.lasting if lasting else pool.own).objection([operator]):
                        self._on_caught(operator, call, lasting)

    def _submit(self, call: TracedCall, command: trust.Submit) -> None:
        assert call.verification
        recorder, job = call.recorder, command.job
        parent = recorder.span_of(command.step) if command.step else call.span
        settled = partial(self._settled, call, job, call.verification)
        context = JobContext(call.digest, parent, recorder, settled, call.abandon, command.check)
        if call.masker:
            call.mask = call.mask or call.masker.plan(call, call.span)
            call.masker.submit(call.mask, job, context)
        else:
            self._dispatcher.submit(job, context)

    def _record(self, call: TracedCall, record: Record) -> None:
        journal = call.recorder.journal
        call.on_end(call, record)
        call.recorder.close_call(call.span, record.value, record.accepted)
        if call.cache_key and record.accepted:
            cache.remember(
                journal, call.cache_key, record.accepted, call.span_key, call.caller.pool
            )
            journal.when_durable(partial(self.calls.committed, call))


def find_cached(store: Store, calls: Sequence[TracedCall]) -> dict[TracedCall, Answer]:
    by_route: defaultdict[Route, dict[TracedCall, bytes]] = defaultdict(dict)
    for call in calls:
        if call.cache_key and not (call.earlier or call.early_call):
            by_route[call.route][call] = call.cache_key
    found: dict[TracedCall, Answer] = {}
    for route, keys in by_route.items():
        wanted = {key: call.policy for call, key in keys.items()}
        if hits := cache.find(store, wanted, route, next(iter(keys)).caller.pool):
            found |= {
                call: hits[key]
                for call, key in keys.items()
                if key in hits and wanted[key] == call.policy
            }
    return found
