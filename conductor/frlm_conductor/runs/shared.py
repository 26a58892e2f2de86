"""What the sessions of one run share: its limits and counts, its routes, and its journal."""

from collections import Counter
from collections.abc import Callable
from typing import Self

import msgspec
import trio

from frlm_conductor.money.account import Account
from frlm_conductor.nodes.admission import OWNER
from frlm_conductor.nodes.dispatcher import TICK_S
from frlm_conductor.runs.cache import Cache
from frlm_conductor.runs.caller import Caller
from frlm_conductor.runs.checkpoints import Checkpoint
from frlm_conductor.runs.confirmation import Confirmation
from frlm_conductor.runs.output import Output
from frlm_conductor.runs.routes import Routes
from frlm_conductor.runs.services import Services
from frlm_conductor.runs.tally import Tally
from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.routing import waiting_for
from frlm_conductor.trust.court import Court
from frlm_protocol.calls import DEFAULT_WINDOW_TOKENS, Failure, Kind
from frlm_protocol.checks import Policy
from frlm_protocol.contexts import Gap, Source
from frlm_protocol.control import Indexing
from frlm_protocol.errors import FrlmError
from frlm_protocol.runs import Options, RunSpec
from frlm_traces.journal import Journal
from frlm_traces.recording import Recording
from frlm_traces.spans import split_key
from frlm_traces.tracing import Span

SUSPECT = "suspect"
NOT_RECORDED = Failure(
    Kind.NO_WORKER, "the journal has no answer to this, and a replay asks no model"
)
_HALTS = ("timeout", "confirm-above")


class Diverged(FrlmError):
    """A replay's program did something that the journal does not hold."""

    span_id: int | None = None

    def within(self, span_id: int | None) -> Self:
        """Names the recorded span in which it happened, unless a narrower one is named."""
        self.span_id = self.span_id or span_id
        return self


def limit_failure(flag: str, options: Options) -> Failure:
    value = getattr(options, flag.replace("-", "_"), None)
    amount = f" {value:.10g}" if isinstance(value, int | float) else ""
    return Failure(Kind.LIMIT, f"the run reached --{flag}{amount}")


class Shared:
    def __init__(
        self,
        services: Services,
        spec: RunSpec,
        route: Route,
        journal: Journal,
        recording: Recording | None,
        abandon: Callable[[str], None],
        *,
        replaying: bool,
    ) -> None:
        self.services = services
        self.texts = services.store  # where child runs' contexts are stored
        self.spec = spec
        self.options = spec.options
        self.journal = journal
        self.recording = recording
        self.replaying = replaying
        self.earlier: Recording | None = None  # of the run whose program this one's is an edit of
        self.checkpoint = Checkpoint()
        self.hosted = spec.hosted and not replaying
        self.gone_live = False  # something was answered that the recording did not hold
        self.stopped_by: str | None = None
        self.halted: Failure | None = None  # what every further call gets
        self.waiting: str | None = None
        self.indexing: Indexing | None = None
        self.embedding_turn = trio.Lock()  # so that no two sessions pay for the same vectors
        self.gaps: list[Gap] = list(spec.manifest.gaps)
        self.sources: dict[Source, None] = {}
        self.output = Output(journal, recording.emitted.rows() if recording else None)
        self.tally = Tally()
        self.unchecked: Counter[str] = Counter()  # answers in use, by whose word they rest on
        self.routes = Routes(route, spec.root_model, resumed=recording is not None)
        self.account = Account(
            self.options,
            route.client,
            services.prices,
            services.quotas,
            self.note_limit,
            sets_prices=route.client == OWNER,
        )
        self.court = court = Court(
            services.dispatcher,
            self.routes,
            self.account,
            self.options.query_timeout,
            self.options.audit,
            abandon,
            services.convict,
        )
        cache = Cache(services.store, services.reputations)
        self.caller = Caller(court, cache, services.flights, journal)
        if spec.unserved:
            self.caller.refusal = Failure(Kind.NO_WORKER, spec.unserved)
        self.confirmation = Confirmation(court, None if replaying else self.options.confirm_above)
        self.usual_policy = self.options.policy()
        self._order = 0
        if recording:
            self._order = recording.last_order
            self.tally.admitted = recording.sub_queries
            self.account.carry_over(recording)

    def policy(self, asked: Policy | None) -> Policy | None:
        """A call's policy, with the run's options where it is silent."""
        usual = self.usual_policy
        if asked is None:
            return None if usual.tier == "best-effort" else usual
        tier = asked.tier or ("redundant" if asked.agree else usual.tier)
        judge = usual.judge if asked.judge is None else asked.judge
        return msgspec.structs.replace(
            asked, tier=tier, agree=asked.agree or usual.agree, judge=judge
        )

    async def reread_journal(self, span: Span) -> None:
        """Lets a session that starts over be answered by what the run has done so far."""
        if not self.replaying:
            await self.journal.durable()
            store, number = self.services.store, split_key(span.key)[0]
            is_cheat = self.services.reputations.is_quarantined
            self.recording = await trio.to_thread.run_sync(
                Recording, store, number, [Kind.CANCELLED], is_cheat
            )

    def note_limit(self, flag: str) -> None:
        if not self.halted:
            self.stopped_by = flag

    def suspects(self) -> list[Gap]:
        return [
            Gap(
                f"{count:,} results from the operator {operator}",
                f"{SUSPECT}: the program used them unchecked, and the operator has since been "
                "quarantined; `frlm resume` asks them again",
                count,
            )
            for operator, count in self.unchecked.items()
            if count > 0 and self.services.reputations.is_quarantined(operator)
        ]

    def next_order(self) -> int:
        self._order += 1
        return self._order

    def admit_call(self) -> Failure | None:
        """Counts a sub-query that the journal could not answer, or says why it may not be made."""
        if self.checkpoint.is_open:
            return NOT_RECORDED
        if self.replaying:
            # Calls that a limit refused leave no span, or a batch of a million would leave as many.
            if self.stopped_by and self.stopped_by != "max-turns":
                flag = self.stopped_by if self.stopped_by in _HALTS else "max-calls"
                return limit_failure(flag, self.options)
            return Failure(Kind.DIVERGED, "the journal has no answer to this sub-query")
        if self.halted:
            return self.halted
        if self.tally.admitted >= self.options.max_calls:
            self.note_limit("max-calls")
            return limit_failure("max-calls", self.options)
        self.tally.admitted += 1
        self.gone_live = True
        return None

    def halt(self, flag: str) -> None:
        """Fails every call, open or still to come, so that the program ends with what it has."""
        self.stopped_by = flag
        self.halted = limit_failure(flag, self.options)
        self.caller.cancel_all(self.halted)

    async def window_tokens(self, route: Route) -> int:
        """The narrowest window on a route, so that what is sized by it fits every worker."""
        fleet = self.services.dispatcher.scheduler.fleet
        may_wait = route.patient and not (self.replaying or self.spec.unserved)
        try:
            while may_wait and not fleet.serving(route):
                self.waiting = waiting_for(route)
                await trio.sleep(TICK_S)
        finally:
            self.waiting = None
        lanes = fleet.serving(route)
        return lanes[-1].info.window_tokens if lanes else DEFAULT_WINDOW_TOKENS
