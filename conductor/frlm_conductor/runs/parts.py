"""The parts of one run put together, and the few things that need several of them at once."""

import copy
import hashlib
import random
from collections.abc import Callable, Sequence

import trio
from msgspec.structs import replace

from frlm_conductor.money.account import Account
from frlm_conductor.money.prices import parse_prices
from frlm_conductor.nodes.dispatcher import TICK_S
from frlm_conductor.people.users import cache_owner
from frlm_conductor.runs.ahead.early_calls import EarlyCalls
from frlm_conductor.runs.breakpoints import BreakpointPrompt
from frlm_conductor.runs.cache import cache_key
from frlm_conductor.runs.caller_tools import CallerTools
from frlm_conductor.runs.calls import Caller, Record
from frlm_conductor.runs.executor import Executor, TracedCall
from frlm_conductor.runs.policy import at_least, terms_to_mask
from frlm_conductor.runs.recorded import earlier_answers, value_of
from frlm_conductor.runs.recorder import Recorder
from frlm_conductor.runs.replay import Action, Mode, Replay, Step
from frlm_conductor.runs.rows import Rows
from frlm_conductor.runs.services import Services
from frlm_conductor.runs.state import Phase, RunState
from frlm_conductor.scheduling.fleet import OWNER, Route
from frlm_conductor.scheduling.jobs import Job
from frlm_conductor.scheduling.routes import Routes
from frlm_conductor.scheduling.routing import waiting_for
from frlm_conductor.trust.verifiers import VerifierPool
from frlm_protocol import sessions
from frlm_protocol.calls import (
    DEFAULT_WINDOW_TOKENS,
    MAX_PROMPT_BYTES,
    Failure,
    Kind,
    Request,
    estimate_tokens,
)
from frlm_protocol.checks import Policy
from frlm_protocol.codec import encode
from frlm_protocol.names import NAMES
from frlm_protocol.runs import RunSpec
from frlm_traces.journal import Journal
from frlm_traces.recording import REFUSED, Recording
from frlm_traces.span_schema import Attributes
from frlm_traces.spans import StoredSpan, split_key
from frlm_traces.tracing import Span

_PRICED_CALLS = 64
_PRICED_LANES = 16
_UNATTENDED_S = 2.0
_LONGEST_PAUSE_S = 1.0  # between two looks at something that is awaited


class RunParts:
    def __init__(
        self,
        services: Services,
        executor: Executor,
        spec: RunSpec,
        route: Route,
        journal: Journal,
        replay: Replay,
        abandon: Callable[[str], None],
        recording: Recording | None = None,
        earlier: Recording | None = None,
    ) -> None:
        """`earlier` is the recording of the run whose program this one's is an edit of."""
        options, fleet = spec.options, services.dispatcher.scheduler.fleet
        self.services, self.executor, self.spec, self.journal = services, executor, spec, journal
        self.replay, self.recording, self.earlier = replay, recording, earlier
        self.state = state = RunState(spec)
        self.routes = Routes(route, spec.root_model, resumed=recording is not None)
        self.account = Account(
            options,
            route.client,
            parse_prices(spec.prices),
            services.quotas,
            state.note_limit,
            sets_prices=route.client == OWNER,
        )
        if recording:
            state.carry_over(recording.sub_queries, recording.last_order)
            self.account.carry_over(recording)
        self.recorder = Recorder(journal, self.account, services.key, route.run)
        self.rows = Rows(journal, recording.emitted.rows() if recording else None)
        self.pool = VerifierPool(
            fleet,
            self.routes,
            services.reputations,
            options.audit,
            trio.current_time,
            random.SystemRandom(),
        )
        unserved = Failure(Kind.NO_WORKER, spec.unserved) if spec.unserved else None
        self.caller = Caller(self.pool, self.account.budget, options.query_timeout, unserved)
        self.is_hosted = spec.hosted and not replay.is_replay  # on invited workers' sandboxes
        self.prompt = BreakpointPrompt()
        self.superseded = set(recording.forgotten if recording else ())  # keys
        self.tools = CallerTools(spec.tools)
        self.followers = 0  # clients that are following the run
        self.embedding_turn = trio.Lock()  # so that no two sessions pay for the same vectors
        self.masker = None
        self._masking = b""  # an answer to masked text is reused only under the same terms
        if route.masks:
            from frlm_conductor.runs.masking import Masker  # its recognisers are slow to import

            terms = terms_to_mask(options, {} if replay.is_replay else services.settings())
            self.masker = Masker(services.dispatcher, terms)
            self._masking = hashlib.sha256(encode(terms)).digest()
        looks_ahead = options.look_ahead and not (replay.is_replay or unserved)
        self.early_calls = EarlyCalls[TracedCall]() if looks_ahead else None
        self.is_throwaway = False
        self._abandon = abandon
        self._cache_owner = cache_owner(services.store, route.client)
        self._usual_policy = options.policy()
        self._asking = trio.Lock()
        self._answered = trio.Event()

    # The journal.

    def recorded(self, keys: Sequence[str]) -> list[StoredSpan | None]:
        return self.recording.at(keys) if self.recording else [None] * len(keys)

    def decide(self, step: Step, path: str, key: str, span: StoredSpan | None) -> Action | Failure:
        """`span` is what the journal holds under `key`."""
        if span and self.recording and span.name == REFUSED:
            refusal = value_of(self.recording, span)
            assert isinstance(refusal, Failure)
            return self.replay.decide(step, path, key, recorded=False, refusal=refusal)
        return self.replay.decide(step, path, key, recorded=span is not None)

    def admit(
        self, step: Step, path: str, key: str, refusal: Failure | None, parent: Span
    ) -> Failure | None:
        """Passes on the limits' word on a LIVE step, and keeps what a replay needs of it."""
        is_new = self.replay.admitted(step, path, refusal)
        # Children start in no set order, so the first one's refusal cannot answer for the rest.
        # And under a superseded key, a replay would find the result that this run set aside.
        if refusal and (is_new or step is Step.CHILD or key in self.superseded):
            self.recorder.refused(parent, key, refusal)
        return refusal

    async def reread_journal(self, span: Span) -> None:
        """Lets a session that starts over be answered by what the run has done so far."""
        if not self.replay.is_replay:
            await self.journal.durable()
            store, number = self.services.store, split_key(span.key)[0]
            self.recording = await trio.to_thread.run_sync(
                Recording, store, number, [Kind.CANCELLED], self.pool.objection
            )
            self.superseded |= self.recording.forgotten

    # Calls.

    def policy(self, asked: Policy | None, *, is_verdict: bool = False) -> Policy | None:
        """A call's policy, with the run's options where it is silent.

        The conductor's least holds for each answer, and so not for a verdict on one.
        """
        usual = self._usual_policy
        if asked is None:
            return None if usual.tier == "best-effort" else usual
        tier = asked.tier or ("redundant" if asked.agree else usual.tier)
        judge = usual.judge if asked.judge is None else asked.judge
        policy = replace(asked, tier=tier, agree=asked.agree or usual.agree, judge=judge)
        least = self.spec.least_checks
        return at_least(policy, least) if least and not is_verdict else policy

    def refusal(self, asked: sessions.Call) -> Failure | None:
        """Why a sub-query cannot be sent, whatever the limits."""
        return _malformed(asked) or self.routes.refusal(asked.venue)

    def terms(self, asked: sessions.Call) -> tuple[Route, Policy | None, bool]:
        """A sub-query's route and policy, and whether the answer to an identical one will do."""
        request = asked.request
        route = self.routes.workers(request.model, (asked.venue,) if asked.venue else ())
        if asked.claimed is not None:
            return route, self.policy(_for_verify(asked.policy), is_verdict=True), False
        # To ask at a temperature above 0 is to ask for a new sample.
        fresh = self.spec.options.no_cache or request.temperature or asked.replaces is not None
        return route, self.policy(asked.policy), not fresh

    def new_call(
        self,
        request: Request,
        digest: bytes,
        route: Route,
        span: Span,
        on_end: Callable[[TracedCall, Record], None],
        policy: Policy | None = None,
        *,
        shareable: bool = False,
    ) -> TracedCall:
        """If it is `shareable`, the answer to an identical call will do."""
        key = cache_key(self._cache_owner, digest + self._masking, policy) if shareable else None
        return TracedCall(
            self.caller,
            request,
            route.with_picture if request.picture else route,
            span.key,
            policy,
            cache_key=key,
            digest=digest,
            span=span,
            recorder=self.recorder,
            abandon=self._abandon,
            on_end=on_end,
            masker=self.masker,
        )

    def start(self, calls: list[TracedCall]) -> None:
        """Those that the earlier run answers go first, in the order in which it got the answers."""
        if self.earlier:
            keyed = {call.span: call for call in calls if "frlm.place" in call.span.figures}
            answers = earlier_answers(self.earlier, list(keyed), self.pool.objection)
            for span, answer in answers.items():
                keyed[span].earlier = answer
            calls = [*map(keyed.__getitem__, answers), *(c for c in calls if not c.earlier)]
        if self.early_calls and self.early_calls.waiting:
            for call in calls:
                call.early_call = self.early_calls.claim(
                    str(call.span.figures.get("frlm.place")), call
                )
        self.executor.start(calls)

    async def ask(self, request: Request, route: Route, span: Span) -> Record:
        """For a call that a task waits on. Cancelling the task cancels the call."""
        records: list[Record] = []
        ended = trio.Event()

        def on_end(_call: TracedCall, record: Record) -> None:
            records.append(record)
            ended.set()

        self.start([call := self.new_call(request, request.digest(), route, span, on_end)])
        try:
            await ended.wait()
        finally:
            self.executor.cancel(call)
        return records[0]

    async def keep_masking(self, span: Span) -> None:
        """Names are found by calls of the run, wherever its own sub-queries must go."""
        usual = self.routes.usual
        route = Route(usual.client, usual.run, usual.started, NAMES, patient=False, masks=True)

        async def ask(request: Request) -> str | Failure:
            if halted := self.state.admit_turn():
                return halted
            asked: Attributes = {"gen_ai.request.model": NAMES, "gen_ai.request.max_tokens": 1}
            call = self.recorder.open_call(span, "SubQuery.Submit", asked, request)
            value = (await self.ask(request, route, call)).value
            return value if isinstance(value, Failure) else value.text

        assert self.masker
        await self.masker.keep_masking(ask)

    def halt(self, flag: str) -> None:
        """Fails every call, open or still to come, so that the program ends with what it has."""
        self.executor.cancel_all(self.caller, self.state.halt(flag))
        self._answered.set()

    async def window_tokens(self, route: Route) -> int:
        """The narrowest window on a route, so that what is sized by it fits every worker."""
        fleet = self.pool.fleet
        may_wait = route.patient and not (self.replay.is_replay or self.spec.unserved)
        pause_s = TICK_S
        try:
            while may_wait and not fleet.serving(route):
                self.state.waiting = waiting_for(route)
                await trio.sleep(pause_s)
                pause_s = min(1.5 * pause_s, _LONGEST_PAUSE_S)
        finally:
            self.state.waiting = None
        lanes = fleet.serving(route)
        return lanes[-1].info.window_tokens if lanes else DEFAULT_WINDOW_TOKENS

    # --look-ahead.

    def may_ask_early(self, request: Request | None = None, policy: Policy | None = None) -> bool:
        """Whether a call may be asked ahead. The ledger has its own say, about each attempt."""
        assert self.early_calls
        likely = self.account.cost_nanos
        if request and self.spec.options.confirm_above is not None:
            likely += (self.caller.open_calls + 1) * jobs_for(policy) * self._likely_cost(request)
        return self.early_calls.has_room and self.state.admits_early_call(
            self.early_calls.unclaimed, likely
        )

    def throwaway(self, executor: Executor) -> "RunParts":
        """A copy in which nothing is kept or counted, and no tool of the caller's is called."""
        run, journal = copy.copy(self), Journal(None)
        run.executor, run.journal, run.early_calls, run.is_throwaway = executor, journal, None, True
        run.spec = replace(self.spec, options=replace(self.spec.options, confirm_above=None))
        run.state, run.replay, run.tools = RunState(run.spec), Replay(Mode.LIVE), CallerTools()
        run.recorder = Recorder(journal, self.account, self.services.key, self.routes.usual.run)
        run.rows, run.superseded = Rows(journal, None), set()
        return run

    # --confirm-above.

    async def confirm(self, sample: Sequence[Request], policy: Policy | None, until: int) -> None:
        """Halts the run if calls like the sample, up to its `until`-th, need a yes and get none."""
        state = self.state
        async with self._asking:
            if not state.needs_approval(until):
                return
            some, calls = sample[:_PRICED_CALLS], until - state.total("done")
            likely = jobs_for(policy) * calls * sum(map(self._likely_cost, some)) // len(some)
            state.propose(calls, until, self.account.cost_nanos, likely)
            attended, self._answered = trio.current_time(), trio.Event()
            while state.phase is Phase.ASKING:
                with trio.move_on_after(_LONGEST_PAUSE_S):
                    await self._answered.wait()
                attended = trio.current_time() if self.followers else attended
                if trio.current_time() - attended > _UNATTENDED_S:
                    self.answer_question(go_on=False)

    def answer_question(self, *, go_on: bool) -> None:
        if go_on:
            self.state.approve()
            self._answered.set()
        elif self.state.phase is Phase.ASKING:
            self.halt("confirm-above")

    def _likely_cost(self, request: Request) -> int:
        """On the dearest lane that might get it."""
        route, size_bytes = self.routes.workers(request.model), request.size_bytes()
        budget, timeout_s = self.account.budget(), self.caller.timeout_s
        job = Job(route, request, estimate_tokens(size_bytes), timeout_s, size_bytes, budget)
        lanes = self.pool.fleet.serving(job.route)[:_PRICED_LANES]
        return max((budget.likely_cost(job, lane) for lane in lanes), default=0)


def _for_verify(policy: Policy | None) -> Policy:
    """`verify` makes the checks that it is asked for, whatever the run's tier."""
    policy = policy or Policy()
    return policy if policy.tier or policy.agree else replace(policy, tier="best-effort")


def _malformed(call: sessions.Call) -> Failure | None:
    """The runtime sends no such request, but a program can write to the runtime's socket."""
    request, agree = call.request, call.policy and call.policy.agree
    if agree and not agree[1] / 2 < agree[0] <= agree[1]:
        return Failure(Kind.REFUSED, "N of M must be more than half, and at most all")
    if request.history:
        return Failure(Kind.REFUSED, "a sub-query has no history")
    if len(request.prompt) + len(request.fragment or "") > MAX_PROMPT_BYTES:
        return Failure(Kind.TOO_LONG, f"a prompt is at most {MAX_PROMPT_BYTES:,} bytes")
    return None


def jobs_for(policy: Policy | None) -> int:
    """How many jobs a call takes if all goes well."""
    if policy and policy.tier == "redundant" and policy.agree:
        return policy.agree[0]
    return 1 + bool(policy and policy.tier == "attested")
