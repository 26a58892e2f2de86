"""A dry run: the real program in its sandbox, with each call counted and none sent or kept."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import trio

from frlm_conductor.contexts.context import Context
from frlm_conductor.estimates.forecast import MAX_DRY_RUN_S, Forecast
from frlm_conductor.estimates.speeds import Speeds
from frlm_conductor.estimates.stand_ins import stand_in
from frlm_conductor.runs.calls import CANCELLED, NOBODY, Caller, Calls, Record
from frlm_conductor.runs.executor import TracedCall, find_cached
from frlm_conductor.runs.parts import RunParts
from frlm_conductor.runs.replay import Mode, Replay
from frlm_conductor.runs.services import Services
from frlm_conductor.runs.session import Session
from frlm_conductor.runs.state import Answer
from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.routing import waiting_for
from frlm_protocol.answers import check_request
from frlm_protocol.calls import MARKET, Failure, Kind, estimate_tokens
from frlm_protocol.checks import Verdict
from frlm_protocol.contexts import Manifest
from frlm_protocol.errors import FrlmError, UsageError
from frlm_protocol.runs import Estimate, RunSpec
from frlm_protocol.tasks import background
from frlm_traces.blobs import Blobs
from frlm_traces.journal import Journal
from frlm_traces.store import Store
from frlm_traces.tracing import Trace

_PASSED = msgspec.json.encode(Verdict("passed", "")).decode()


async def dry_run(services: Services, spec: RunSpec, route: Route, staging: Store) -> Estimate:
    route = replace(route, patient=False)
    if not services.dispatcher.scheduler.fleet.serving(route):
        raise UsageError(f"a run would be {waiting_for(route)}; name a --model to estimate for")
    options = msgspec.structs.replace(spec.options, confirm_above=None, look_ahead=False)
    spec = msgspec.structs.replace(spec, options=options)
    journal = Journal(None)
    executor = _StandInExecutor(services.store)
    run = RunParts(services, executor, spec, route, journal, Replay(Mode.LIVE), lambda reason: None)
    speeds = await trio.to_thread.run_sync(Speeds, services.store)
    executor.forecast = forecast = Forecast(run, speeds)
    span = Trace(0, journal).start("Run.Init", {})
    context = await trio.to_thread.run_sync(_context, spec.manifest, services.store, staging)
    session = Session(run, "", spec.query, context, staging, span)
    ending = None
    try:
        with trio.move_on_after(MAX_DRY_RUN_S):
            async with background() as nursery:
                nursery.start_soon(journal.keep_committing)
                ending = await session.answer(spec.program)
    except FrlmError as error:
        raise UsageError(str(error)) from error
    finally:
        services.dispatcher.forget(route.run)
    return msgspec.structs.replace(forecast.estimate(ending), seen_by=tuple(run.account.readers))


def _context(manifest: Manifest, store: Store, staging: Store) -> Context:
    """The lasting search index, with its vectors, is used only for text that is kept already."""
    is_kept = all(each.blob and Blobs(store).has(each.blob) for each in manifest.stored())
    return Context(manifest, store if is_kept else staging)


class _StandInExecutor:
    """Looks in the cache as a run's executor does, and answers the rest at once with stand-ins."""

    def __init__(self, store: Store) -> None:
        self.calls = Calls[TracedCall]()  # none is ever open
        self.forecast: Forecast
        self._store = store
        self._given: dict[bytes, int] = {}  # by cache key, the number of its stand-in
        self._turn: Counter[tuple[str, ...] | None] = Counter()

    def start(self, calls: Sequence[TracedCall]) -> None:
        cached = find_cached(self._store, calls)
        for call in calls:
            value = cached.get(call) or check_request(call.request) or self._stand_in(call)
            call.on_end(call, Record(value))
            call.span.end()

    def cancel(self, call: TracedCall) -> None:
        pass

    def cancel_all(self, caller: Caller, failure: Failure = CANCELLED) -> None:
        pass

    def _stand_in(self, call: TracedCall) -> Answer | Failure:
        request, lanes = call.request, call.caller.pool.fleet.serving(call.route)
        if call.cache_key in self._given:
            return Answer(stand_in(request, self._given[call.cache_key]), NOBODY, call.span_key)
        if request.model == MARKET:
            why = "an estimate publishes nothing, so it cannot ask the swarm; run without one"
            return Failure(Kind.NO_WORKER, why)
        if not lanes:
            return Failure(Kind.NO_WORKER, f"no worker serves {request.model}")
        if estimate_tokens(request.size_bytes()) >= lanes[0].info.window_tokens:
            self.forecast.too_long += 1
            return Failure(Kind.TOO_LONG, "the prompt is longer than any window")
        self.forecast.count(call, lanes)
        number = self._turn[request.labels]
        self._turn[request.labels] += 1
        if call.cache_key:
            self._given[call.cache_key] = number
        return Answer(stand_in(request, number) if call.claimed is None else _PASSED, NOBODY)
