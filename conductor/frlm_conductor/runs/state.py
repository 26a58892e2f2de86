"""How far a run has come, and whether it may go on. It does no I/O.

RUNNING   calls are admitted, up to the run's limits
ASKING    it waits for its user's yes to `--confirm-above`
HALTED    every call fails, so that the program ends with what it has
STOPPED   it was cancelled, or cannot go on, and has failed
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct, field

from frlm_conductor.money.ledger import AHEAD_SHARE
from frlm_protocol.calls import TOOL_PREFIX, Failure, Kind
from frlm_protocol.contexts import Gap, Source
from frlm_protocol.control import Indexing
from frlm_protocol.money import dollars, nanos
from frlm_protocol.runs import Options, RunResult, RunSpec, SavedFile

MAX_GAPS = 1000
MAX_SOURCES = 100_000
SUSPECT = "suspect"  # how the reason of a gap starts, if it is for answers that came into doubt
# A run is told of --look-ahead if it spent this much on steps in series.
_LEAST_IN_SERIES, _LEAST_IN_SERIES_S, _LEAST_IN_SERIES_SHARE = 10, 1.0, 0.5
# Past one of these no sub-query can be made, so no child run is worth starting.
_RUN_WIDE_LIMITS = ("max-cost", "max-total-tokens", "quota", "team-quota")
_NOT_THE_CALLS_FAULT = (Kind.CANCELLED, Kind.DIVERGED, Kind.NO_WORKER)


class Phase(Enum):
    RUNNING = auto()
    ASKING = auto()
    HALTED = auto()
    STOPPED = auto()


_NEXT = {
    Phase.RUNNING: (Phase.ASKING, Phase.HALTED, Phase.STOPPED),
    Phase.ASKING: (Phase.RUNNING, Phase.HALTED, Phase.STOPPED),
    Phase.HALTED: (Phase.STOPPED,),
    Phase.STOPPED: (),
}


class Provenance(NamedTuple):
    """Where an answer came from."""

    worker: str | None  # its name
    model: str | None
    rests_on: tuple[str, ...] = ()  # untrusted operators whose word it needs
    unaudited: bool = False  # nobody could have audited that worker


class Answer(Struct):
    text: str
    provenance: Provenance
    reused_from: int | None = None  # the key of the span of the call that first got it
    confidence: float | None = None  # of a label that was scored
    asked_early_in: int | None = None  # the key of the span in which it was asked ahead


class SessionCounts(Struct):
    done: int = 0
    failed: int = 0
    cancelled: int = 0  # admitted, but the journal will not answer them
    turns: int = 0
    answers: Counter[Provenance] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)  # by kind
    unsent: int = 0  # of batches that ended while the sandbox still held them back


def limit_failure(flag: str, options: Options) -> Failure:
    value = getattr(options, flag.replace("-", "_"), None)
    amount = f" {value:.10g}" if isinstance(value, int | float) else ""
    return Failure(Kind.LIMIT, f"the run reached --{flag}{amount}")


class RunState:
    def __init__(self, spec: RunSpec) -> None:
        self.phase = Phase.RUNNING
        self.stopped_by: str | None = None  # the last limit that it met
        self.error: str | None = None  # why it was stopped
        self.question: str | None = None
        self.waiting: str | None = None
        self.indexing: Indexing | None = None
        self.asked = 0  # sub-queries, with those of a batch that the sandbox still holds back
        self.admitted = 0  # those that count towards --max-calls
        self.cached = 0
        self.sessions: defaultdict[str, SessionCounts] = defaultdict(SessionCounts)  # by path
        self.gaps: list[Gap] = list(spec.manifest.gaps)
        self.sources: dict[Source, None] = {}
        self.files: dict[str, SavedFile] = {}
        self.look_ahead_off: str | None = None  # why some session went without
        self._in_series, self._in_series_s = 0, 0.0
        self._spec = spec
        self._options = spec.options
        self._order = 0
        self._halted: Failure | None = None
        self._exhausted: str | None = None
        self._approved_calls = self._approved_nanos = 0

    def carry_over(self, admitted: int, last_order: int) -> None:
        """A resumed run goes on from the counts in its journal."""
        self.admitted, self._order = admitted, last_order

    def total(self, count: str) -> int:
        """One of the `SessionCounts`, over all sessions."""
        return sum(getattr(session, count) for session in self.sessions.values())

    def unanswered(self) -> dict[str, int]:
        """By the kind of failure. What a batch never sent counts as cancelled."""
        counts = Counter({Kind.CANCELLED.value: self.total("unsent")})
        for session in self.sessions.values():
            counts.update(session.failures)
        return dict((+counts).most_common())

    # Whether something may start. Each gives the failure with which it is refused.

    def admit_call(self) -> Failure | None:
        """Counts a sub-query that the journal could not answer."""
        if self._halted:
            return self._halted
        if self.admitted >= self._options.max_calls:
            return self._refuse("max-calls")
        self.admitted += 1
        return None

    def admit_turn(self) -> Failure | None:
        return self._halted

    def admit_child(self) -> Failure | None:
        if self._halted:
            return self._halted
        if self.admitted >= self._options.max_calls:
            return self._refuse("max-calls")
        return self._refuse(self._exhausted) if self._exhausted else None

    def admits_early_call(self, unclaimed: int, likely_nanos: int) -> bool:
        """Whether one more call may be asked ahead. It counts only once it is claimed.

        `likely_nanos` is what the run will have spent once its open calls and that one have ended.
        """
        if self.phase is not Phase.RUNNING or self._exhausted:
            return False
        if (above := self._options.confirm_above) is not None and likely_nanos > (
            self._approved_nanos + nanos(above) * AHEAD_SHARE
        ):
            return False
        return self.admitted + unclaimed + 1 <= self._options.max_calls * AHEAD_SHARE

    # What has happened.

    def waited_for_one(self, taken_s: float) -> None:
        """A program had one sub-query or child under way, and nothing beside it."""
        self._in_series, self._in_series_s = self._in_series + 1, self._in_series_s + taken_s

    def next_order(self) -> int:
        self._order += 1
        return self._order

    def finished(self, path: str, value: Answer | Failure) -> None:
        """One of that session's sub-queries has its result."""
        counts = self.sessions[path]
        counts.done += 1
        if isinstance(value, Answer):
            counts.answers[value.provenance] += 1
            self.cached += value.reused_from is not None
        else:
            counts.failures[value.kind.value] += 1
            counts.failed += value.kind not in _NOT_THE_CALLS_FAULT
            counts.cancelled += value.kind is Kind.CANCELLED

    def retracted(self, path: str, provenance: Provenance) -> None:
        """The program never saw that answer, and asks again."""
        self.sessions[path].done -= 1
        self.sessions[path].answers[provenance] -= 1
        self.admitted -= 1

    def restart(self, path: str) -> None:
        """Uncounts a session that has no call open, and its children, before it starts over."""
        for each in [each for each in self.sessions if f"{each}/".startswith(f"{path}/")]:
            counts = self.sessions.pop(each)
            self.asked -= counts.done
            self.admitted -= counts.cancelled

    def note_limit(self, flag: str) -> None:
        if not self._halted:
            self.stopped_by = flag
        if flag in _RUN_WIDE_LIMITS:
            self._exhausted = flag

    def halt(self, flag: str) -> Failure:
        """Gives the failure with which the calls that are open must now be cancelled."""
        if not self._halted:
            self.stopped_by, self._halted = flag, limit_failure(flag, self._options)
        if self.phase is not Phase.STOPPED:
            self._become(Phase.HALTED)
        return self._halted

    def stop(self, reason: str) -> None:
        self.error = self.error or reason
        self._become(Phase.STOPPED)

    # --confirm-above.

    def needs_approval(self, until: int) -> bool:
        """Whether the cost must be weighed before the run's `until`-th sub-query."""
        limited = self._options.confirm_above is not None
        return limited and self.phase is Phase.RUNNING and until > self._approved_calls

    def propose(self, calls: int, until: int, spent_nanos: int, likely_nanos: int) -> None:
        """Starts ASKING if the `calls` that end with the `until`-th would cost too much."""
        above = nanos(self._options.confirm_above or 0)
        # A yes allows as much again, or a loop of single calls would ask before each one.
        if likely_nanos and spent_nanos + likely_nanos > self._approved_nanos + above:
            self._become(Phase.ASKING)
            self._approved_calls, self._approved_nanos = until, spent_nanos + likely_nanos
            self.question = (
                f"Sub-queries {until - calls + 1:,} to {until:,} would cost about "
                f"{dollars(likely_nanos)}, which takes the run past --confirm-above "
                f"{dollars(above)}."
            )

    def approve(self) -> None:
        if self.phase is Phase.ASKING:
            self._become(Phase.RUNNING)

    # The end.

    def about_look_ahead(self, taken_s: float) -> tuple[str, ...]:
        """What the user should know of it, for a run that took so long."""
        if self.look_ahead_off:
            return (f"--look-ahead was off, as {self.look_ahead_off}",)
        if self._options.look_ahead or self._in_series < _LEAST_IN_SERIES:
            return ()
        if self._in_series_s < max(_LEAST_IN_SERIES_S, taken_s * _LEAST_IN_SERIES_SHARE):
            return ()
        return (
            f"most of the run's time went on {self._in_series:,} calls, one after another; "
            "--look-ahead asks together those that do not depend on each other",
        )

    def answers(self) -> Counter[Provenance]:
        return sum((session.answers for session in self.sessions.values()), Counter())

    def mark_suspects(self, objection: Callable[[Sequence[str]], str | None]) -> None:
        """Answers that came into doubt after the program had used them become gaps."""
        relied_on: Counter[tuple[str, ...]] = Counter()
        for source, count in self.answers().items():
            relied_on[source.rests_on] += count
        self.gaps += suspect_gaps(relied_on, objection)

    def conclude(self, run: str, final: str | None, error: str | None) -> RunResult:
        """The result, less what its account and context know. With no final value it failed."""
        models: Counter[str] = Counter()
        unaudited: Counter[str] = Counter()
        for source, count in self.answers().items():
            if source.model and not source.model.startswith(TOOL_PREFIX):
                models[source.model] += count
            if source.unaudited and source.worker:
                unaudited[source.worker] += count
        failed = self.phase is Phase.STOPPED or final is None
        return RunResult(
            run=run,
            status="failed"
            if failed
            else "partial"
            if self.stopped_by or self.gaps
            else "complete",
            answer=final or "null",
            error=error,
            stopped_by=self.stopped_by,
            gaps=bounded(self.gaps),
            sources=tuple(self.sources)[:MAX_SOURCES],
            sample=self._spec.arguments.sample,
            skipped=self._spec.manifest.skips,
            answered_by=dict(models.most_common()),
            unaudited=dict(unaudited.most_common()),
            files=tuple(self.files.values()),
            cached=self.cached,
        )

    def _refuse(self, flag: str) -> Failure:
        self.note_limit(flag)
        return limit_failure(flag, self._options)

    def _become(self, phase: Phase) -> None:
        assert phase is self.phase or phase in _NEXT[self.phase], f"{self.phase} -> {phase}"
        self.phase, self.question = phase, None


def suspect_gaps(
    relied_on: Mapping[tuple[str, ...], int], objection: Callable[[Sequence[str]], str | None]
) -> list[Gap]:
    """For answers that a program used, counted by the operators whose word they rest on."""
    return [
        Gap(
            f"{count:,} results from the operator {' and '.join(operators)}",
            f"{SUSPECT}: the program used them unchecked, and now {why}; "
            "`frlm resume` asks them again",
            count,
        )
        for operators, count in relied_on.items()
        if count > 0 and (why := objection(operators))
    ]


def bounded(gaps: Sequence[Gap]) -> tuple[Gap, ...]:
    if len(gaps) <= MAX_GAPS:
        return tuple(gaps)
    more = sum(gap.count for gap in gaps[MAX_GAPS:])
    return (*gaps[:MAX_GAPS], Gap(f"{more:,} more", f"only {MAX_GAPS:,} gaps are listed", more))
