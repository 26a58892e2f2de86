"""A dry run: the real program in its sandbox, with each call counted and none sent or kept."""

from collections import Counter
from dataclasses import replace

import msgspec
import trio

from frlm_conductor.contexts.context import Context
from frlm_conductor.estimates.forecast import MAX_DRY_RUN_S, Forecast
from frlm_conductor.estimates.speeds import Speeds
from frlm_conductor.estimates.stand_ins import stand_in
from frlm_conductor.runs.cache import Cache
from frlm_conductor.runs.caller import Call, Caller
from frlm_conductor.runs.services import Services
from frlm_conductor.runs.session import Session
from frlm_conductor.runs.shared import Shared
from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.routing import waiting_for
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
    options = msgspec.structs.replace(spec.options, confirm_above=None)
    spec = msgspec.structs.replace(spec, options=options)
    journal = Journal(None)
    shared = Shared(services, spec, route, journal, None, lambda reason: None, replaying=False)
    shared.texts = staging
    speeds = await trio.to_thread.run_sync(Speeds, services.store)
    forecast = Forecast(shared, speeds)
    shared.caller = _StandInCaller(shared, forecast)
    span = Trace(route.run, 0, journal).start("Run.Init", {})
    context = await trio.to_thread.run_sync(_context, spec.manifest, services.store, staging)
    session = Session(shared, "", 0, spec.query, context, span)
    ending = None
    try:
        with trio.move_on_after(MAX_DRY_RUN_S):
            async with background() as nursery:
                nursery.start_soon(journal.keep_committing)
                ending = await session.answer(spec.program)
    except FrlmError as error:
        raise UsageError(str(error)) from error
    finally:
        services.dispatcher.scheduler.forget(route.run)
    return msgspec.structs.replace(forecast.estimate(ending), seen_by=tuple(shared.account.readers))


def _context(manifest: Manifest, store: Store, staging: Store) -> Context:
    """The lasting search index, with its vectors, is used only for text that is kept already."""
    is_kept = all(each.blob and Blobs(store).has(each.blob) for each in manifest.documents)
    return Context(manifest, store if is_kept else staging)


class _StandInCaller(Caller):
    """Looks in the cache as any caller does, and answers the rest with stand-ins."""

    def __init__(self, shared: Shared, forecast: Forecast) -> None:
        cache = Cache(shared.services.store, shared.services.reputations)
        super().__init__(shared.court, cache, {}, shared.journal)
        self._forecast = forecast
        self._given: dict[bytes, int] = {}  # by cache key, the number of its stand-in
        self._turn: Counter[tuple[str, ...] | None] = Counter()

    def _share(self, call: Call, key: bytes) -> None:
        if key in self._given:
            call.cached = True
            self._finish(call, stand_in(call.request, self._given[key]))
        else:
            self._send(call, key)

    def _send(self, call: Call, key: bytes | None = None) -> None:
        request, lanes = call.request, self._court.fleet.serving(call.route)
        if request.model == MARKET:
            why = "an estimate publishes nothing, so it cannot ask the swarm; run without one"
            self._finish(call, Failure(Kind.NO_WORKER, why))
        elif not lanes:
            self._finish(call, Failure(Kind.NO_WORKER, f"no worker serves {request.model}"))
        elif estimate_tokens(request.size_bytes()) >= lanes[0].info.window_tokens:
            self._forecast.too_long += 1
            self._finish(call, Failure(Kind.TOO_LONG, "the prompt is longer than any window"))
        else:
            self._forecast.count(call, lanes)
            number = self._turn[request.labels]
            self._turn[request.labels] += 1
            if key:
                self._given[key] = number
            self._finish(call, stand_in(request, number) if call.claimed is None else _PASSED)
