"""Opens runs for clients, resumes them, and keeps those that are live."""

import logging
from contextlib import ExitStack, suppress
from dataclasses import replace

import msgspec
import trio

from frlm_conductor.contexts import extractions
from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.search.index import disown
from frlm_conductor.money.account import check_providers, parse_provider_limits
from frlm_conductor.money.ledger import unpriced
from frlm_conductor.money.prices import parse_prices, price_of
from frlm_conductor.people.credentials import users_with_access
from frlm_conductor.runs.cache import evict, evict_from_run
from frlm_conductor.runs.executor import JobExecutor, TracedCall
from frlm_conductor.runs.monitor import MARKER_S, RunMonitor
from frlm_conductor.runs.policy import bind
from frlm_conductor.runs.run import Run
from frlm_conductor.runs.services import Services
from frlm_conductor.runs.suspects import mark_finished_runs
from frlm_conductor.scheduling.fleet import OWNER, NamedModels, Route, Worker
from frlm_protocol.calls import TOOL_PREFIX, Kind
from frlm_protocol.codec import Decoder
from frlm_protocol.control import Progress, Rerun
from frlm_protocol.errors import FrlmError, StorageError, UsageError
from frlm_protocol.runs import Options, RunResult, RunSpec
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.origins import Origins
from frlm_traces.otlp import Export
from frlm_traces.pins import Pin
from frlm_traces.recording import Recording
from frlm_traces.run_lock import RunLock
from frlm_traces.seals import seal_run
from frlm_traces.spans import split_key
from frlm_traces.staging import Staging
from frlm_traces.totals import RUN_CANCELLED

log = logging.getLogger("frlm.conductor")

MAX_LIVE_RUNS = 256
# For this long after a restart no call fails for want of a worker, such as one with a wider window.
REGATHER_S = 30.0
# A client whose link closes has this long to come back, or to cancel or detach its run.
FOLLOWER_WAIT_S = 5.0
_OWN_WORKER_WAIT_S = 30
# These say nothing of the request itself, so a resumed run asks again.
_PASSING = (Kind.CANCELLED, Kind.LIMIT, Kind.ACCOUNT, Kind.NO_WORKER)
_PROGRESS = Decoder(Progress)


class RunRegistry:
    def __init__(self, services: Services, nursery: trio.Nursery, export: Export) -> None:
        self.services = services
        self.catalog = Catalog(services.store)
        self._nursery = nursery
        self._export = export
        self._fleet = services.dispatcher.scheduler.fleet
        self._live: dict[str, Run] = {}
        self.monitor = RunMonitor(services.store)
        nursery.start_soon(self.monitor.keep_progress)
        nursery.start_soon(self.monitor.keep_markers)
        self._executor = JobExecutor(
            services.store,
            services.dispatcher,
            lambda *caught: nursery.start_soon(self._purge, *caught),
        )
        self._opening = trio.Lock()  # so that two clients never open the same run

    def find(self, client: str, name: str) -> Entry:
        return self.catalog.find(name, None if client == OWNER else client)

    def entries(self, client: str, *, unfinished: bool = False) -> list[Entry]:
        return self.catalog.newest_first(None if client == OWNER else client, unfinished=unfinished)

    def live(self, entry: Entry) -> Run | None:
        return self._live.get(entry.run)

    def count_live(self) -> int:
        return len(self._live)

    def wanted_models(self) -> set[str | None]:
        """The models for which work is waiting. None stands for any."""
        waiting = (run for run in self._live.values() if run.parts.state.waiting)
        queued = self.services.dispatcher.scheduler.wanted_models()
        return queued or {run.spec.options.only_model for run in waiting}

    def progress(self, entry: Entry) -> Progress | None:
        """How a run is going, here or in another process. None if it is not going."""
        if run := self.live(entry):
            return run.progress()
        run_lock = RunLock(self.services.store, entry.run)
        if not run_lock.is_held():
            return None
        return _PROGRESS.decode(news) if (news := run_lock.news()) else Progress(entry.run)

    async def plan(self, client: str, run_id: str, spec: RunSpec) -> tuple[RunSpec, Route]:
        """Settles who would serve a new run. Raises UsageError."""
        self._check_room()
        check_options(spec.options)
        spec = self._bound(client, spec)
        if self.catalog.has(run_id):
            raise UsageError(f"there is already a run {run_id}")
        spec = msgspec.structs.replace(spec, prices=tuple(self.services.prices))
        spec = await self._with_models(client, run_id, spec)
        if spec.manifest.workspace and not (spec.program or spec.root_model):
            raise UsageError("--workspace needs a --root, or a program that calls shell()")
        check_providers(
            spec.options,
            [lane for lane in self._fleet.lanes() if lane.worker.run in (None, run_id)],
            () if client == OWNER else self.services.settings().get("max_provider_cost", ()),
        )
        hosted = self.services.hosts.suit(Route(client, run_id, 0, venues=spec.options.venue))
        if hosted and spec.options.masks:
            self.services.hosts.check_private()
        return msgspec.structs.replace(spec, hosted=hosted), self._route(client, run_id, spec)

    async def start(
        self,
        client: str,
        run_id: str,
        spec: RunSpec,
        earlier: Recording | None = None,
        *,
        staging: Staging | None = None,
    ) -> Run:
        spec, route = await self.plan(client, run_id, spec)
        with ExitStack() as held:
            held.enter_context(RunLock(self.services.store, run_id).hold())
            entry = await trio.to_thread.run_sync(self._add, run_id, client, spec, staging)
            run = Run(self.services, self._executor, entry, spec, route, earlier=earlier)
            return self._launch(run, held)

    def _add(self, run_id: str, client: str, spec: RunSpec, staging: Staging | None) -> Entry:
        """Nothing refuses a run after this, so only now does its text enter the journal."""
        store = self.services.store
        if not spec.has_own_worker:
            RunLock(store, run_id).tie()
        with Pin(store):
            if staging:
                staging.keep({each.blob for each in spec.manifest.stored() if each.blob})
                extractions.keep(staging.home, store.home)
            return self.catalog.add(run_id, client, spec)

    def note_unfollowed(self, run: Run) -> None:
        """Only a detached run goes on alone: a client that cannot be heard may have stopped it."""

        async def wait_for_follower() -> None:
            with trio.move_on_after(FOLLOWER_WAIT_S):
                await run.ended.wait()
            if not run.parts.followers and RunLock(self.services.store, run.id).is_tied():
                run.interrupt()

        if run.spec.has_own_worker:
            run.interrupt()  # that worker goes with its client, and no other can take its place
        elif self._live.get(run.id) is run:
            self._nursery.start_soon(wait_for_follower)

    async def rerun(self, client: str, order: Rerun) -> Run:
        store, objection = self.services.store, self.services.reputations.objection
        async with Pin(store):
            entry = self.find(client, order.earlier)
            self.check_paths(entry, allowed=order.allow_paths)
            earlier = await trio.to_thread.run_sync(
                Recording, store, entry.number, tuple(Kind), objection
            )
            recorded = self.catalog.spec(entry.run)
            spec = msgspec.structs.replace(
                recorded,
                program=order.program,
                options=order.options,
                unserved=order.unserved,
            )
            spec = self._bound(client, spec, recorded.options)
            is_alike = _model_names(spec.options) <= _model_names(recorded.options)
            return await self.start(client, order.run, spec, earlier if is_alike else None)

    def is_imported(self, entry: Entry) -> bool:
        return bool(Origins(self.services.store).of_run(entry.number))

    def check_paths(self, entry: Entry, *, allowed: bool) -> None:
        """A run file can name any path, and its program would be given what lies there."""
        if allowed or not self.is_imported(entry):
            return
        documents = self.catalog.spec(entry.run).manifest.documents
        if paths := [repr(each.path) for each in documents if not each.blob]:
            raise UsageError(
                f"run {entry.run} was imported, and reads in place {', '.join(paths)}. "
                "If it may open that here, add --allow-paths."
            )

    async def resume(
        self,
        entry: Entry,
        options: Options | None = None,
        *,
        retry_failed: bool = False,
        detached: bool = False,
        client: str = OWNER,
    ) -> Run:
        """With no options, a run that is already live is left as it is. `client` gave them."""
        spec = self.catalog.spec(entry.run)
        kept = () if self.is_imported(entry) else spec.prices  # the later of two rules holds
        prices = [rule for rule in self.services.prices if rule not in kept]
        spec = msgspec.structs.replace(spec, prices=(*prices, *kept))
        if options:
            check_options(options)
            asked = msgspec.structs.replace(spec, options=options, unserved=None)
            spec = self._bound(client, asked, spec.options)
        else:  # the settings may have been tightened since it stopped
            spec = self._bound(entry.client, spec, spec.options)
        if entry.result:
            context = Context(spec.manifest, self.services.store)
            await trio.to_thread.run_sync(_check_inputs, context, entry.result)
        if spec.has_own_worker:
            spec = await self._with_models(entry.client, entry.run, spec)
        async with self._opening:
            if options is None and (run := self.live(entry)):
                return run
            self._check_room()
            with ExitStack() as held:
                held.enter_context((run_lock := RunLock(self.services.store, entry.run)).hold())
                if not (detached or spec.has_own_worker):
                    await trio.to_thread.run_sync(run_lock.tie)
                await trio.to_thread.run_sync(self.catalog.reopen, entry.run, spec)
                recording = await trio.to_thread.run_sync(
                    Recording,
                    self.services.store,
                    entry.number,
                    tuple(Kind) if retry_failed else _PASSING,
                    self.services.reputations.objection,
                )
                route = self._route(entry.client, entry.run, spec)
                run = Run(self.services, self._executor, entry, spec, route, recording)
                return self._launch(run, held)

    async def resume_unfinished(self) -> None:
        """Resumes detached runs. Any other, or one with its own worker, waits for its client."""
        remaining = {OWNER, *users_with_access(self.services.store)}
        for entry in reversed(self.entries(OWNER, unfinished=True)):
            if self.is_imported(entry):
                continue
            if entry.client not in remaining:
                await self.cancel(entry)
                log.info("cancelled run %s, whose user has been shut out", entry.run)
                continue
            self._fleet.regathering_until = trio.current_time() + REGATHER_S
            if self.progress(entry) or (spec := self.catalog.spec(entry.run)).has_own_worker:
                continue
            if RunLock(self.services.store, entry.run).is_tied() and not spec.transient:
                continue
            try:
                await (self.cancel(entry) if spec.transient else self.resume(entry, detached=True))
                log.info("%s run %s", "cancelled" if spec.transient else "resumed", entry.run)
            except FrlmError as error:
                log.info("cannot resume run %s: %s", entry.run, error)

    async def replay(self, entry: Entry) -> Run:
        if entry.result is None:
            raise UsageError(f"run {entry.run} has not ended; `frlm resume` it, or wait for it")
        spec, store = self.catalog.spec(entry.run), self.services.store
        recording = await trio.to_thread.run_sync(Recording, store, entry.number, [Kind.CANCELLED])
        route = self._route(entry.client, entry.run, spec)
        return Run(self.services, self._executor, entry, spec, route, recording, replaying=True)

    async def cancel(self, entry: Entry) -> None:
        """Returns once the run has ended."""
        run_lock = RunLock(self.services.store, entry.run)
        if run := self.live(entry):
            run.stop(RUN_CANCELLED)
            await run.ended.wait()
        elif run_lock.is_held():
            run_lock.ask_to_stop()
            while run_lock.is_held():
                await trio.sleep(MARKER_S / 10)
        elif self.catalog.find(entry.run).result is None:  # it may have ended since `entry`
            store, key = self.services.store, self.services.key
            readers = (await trio.to_thread.run_sync(Recording, store, entry.number, ())).readers
            result = RunResult(entry.run, "failed", error=RUN_CANCELLED, seen_by=tuple(readers))
            await trio.to_thread.run_sync(seal_run, store, key, entry.number, result)
            await trio.to_thread.run_sync(self.catalog.finish, result)

    async def evict(self, operator: str) -> None:
        """Drops an operator's cache entries, with those that are still on their way to the disk."""
        await self._flush()
        await trio.to_thread.run_sync(evict, self.services.store, operator)
        await trio.to_thread.run_sync(disown, self.services.store.home, operator)

    async def _flush(self) -> None:
        for run in list(self._live.values()):
            await run.flush()

    async def _purge(self, operator: str, call: TracedCall, lasting: bool) -> None:
        """That call's checks put the operator in quarantine or dispute, perhaps for one run."""
        store, key, reputations = self.services.store, self.services.key, self.services.reputations
        # What is cached is passed over anyway while there is an objection to it.
        with suppress(StorageError), trio.CancelScope(shield=True):
            if not lasting:
                await self._flush()
                number, pool = split_key(call.span_key)[0], call.caller.pool
                await trio.to_thread.run_sync(evict_from_run, store, operator, number, pool)
                return
            log.info("%s", reputations.objection([operator]) or f"{operator} was in doubt")
            await reputations.save()
            await self.evict(operator)
            for run in await trio.to_thread.run_sync(
                mark_finished_runs, store, key, operator, reputations.objection
            ):
                log.info("run %s relied on it; `frlm resume %s` asks again", run, run)

    def _bound(self, client: str, spec: RunSpec, before: Options | None = None) -> RunSpec:
        if before:
            spec = msgspec.structs.replace(spec, held_to=())
        return spec if client == OWNER else bind(spec, self.services.settings(), before)

    def _check_room(self) -> None:
        if len(self._live) >= MAX_LIVE_RUNS:
            raise UsageError(f"the conductor is at its limit of {MAX_LIVE_RUNS} runs; try later")

    async def _with_models(self, client: str, run_id: str, spec: RunSpec) -> RunSpec:
        """Settles which model is the root, once the caller's own worker has joined."""
        with trio.move_on_after(_OWN_WORKER_WAIT_S) as wait:
            while spec.has_own_worker and len(own := self._own_workers(run_id)) < 2:
                await trio.sleep(0.001)
        if wait.cancelled_caught:
            raise UsageError(
                "the run's own worker and validator did not join the conductor; try `frlm doctor`"
            )
        if spec.has_own_worker and spec.options.max_total_tokens is None:
            prices = parse_prices((*spec.prices, *spec.options.price))
            for lane in own[0].lanes:
                if price_of(lane, prices) is None:
                    raise UsageError(unpriced(lane))
        anyone = Route(client, run_id, trio.current_time())
        # A root model is usually the dear one, so it reads fragments only if no other can.
        root_serves = not self._fleet.serving(anyone)
        roots = self._fleet.serving(replace(anyone, root=True))
        root = max(roots, key=lambda lane: lane.worker.run is not None, default=None)
        root_model = root.info.name if root else spec.root_model
        return msgspec.structs.replace(spec, root_model=root_model, root_serves=root_serves)

    def _own_workers(self, run_id: str) -> list[Worker]:
        workers = self._fleet.workers.values()
        return [each for each in workers if each.run == run_id and each.lanes and not each.buyer]

    def _route(self, client: str, run_id: str, spec: RunSpec) -> Route:
        options = spec.options
        named = [
            lane
            for worker in self._own_workers(run_id)
            for lane in worker.lanes
            if not (worker.validator or lane.root or lane.info.name.startswith(TOOL_PREFIX))
            and not (options.any_model or options.only_model)
        ]
        return Route(
            client,
            run_id,
            trio.current_time(),
            model=options.only_model,
            root_serves=spec.root_serves,
            venues=options.venue,
            trusted_only=options.trusted_only,
            masks=options.masks,
            is_rationed=options.finish_within is not None,
            has_own_worker=spec.has_own_worker,
            named=NamedModels(
                frozenset(lane.info.identity for lane in named),
                frozenset(lane.origin for lane in named),
            ),
        )

    def _launch(self, run: Run, held: ExitStack) -> Run:
        self._live[run.id] = run
        self._nursery.start_soon(self._perform, run, held.pop_all())
        return run

    async def _perform(self, run: Run, held: ExitStack) -> None:
        try:
            with held, self._export.following(run.id, run.number, run.first_span_id):
                with self.monitor.watching(run):
                    await run.perform()
                with suppress(StorageError):
                    if self.catalog.find(run.id).ended:
                        RunLock(self.services.store, run.id).untie()
        finally:
            del self._live[run.id]
            run.ended.set()


def _model_names(options: Options) -> set[tuple[str, bool]]:
    """Each spec without its server, and whether it is the root's."""
    named = [(spec, False) for spec in options.model] + [(options.root or "", True)]
    return {(spec.partition("@")[0], is_root) for spec, is_root in named if spec}


def _check_inputs(context: Context, result: RunResult) -> None:
    """A resume that could only do worse must not cost a finished run the result that it has."""
    kept = f"Run {result.run} keeps its result, which `frlm attach {result.run}` shows."
    try:
        for number, document in enumerate(context.manifest.documents):
            if not document.blob:
                context.read(number, 0, min(1, document.size_bytes))
    except UsageError as error:
        raise UsageError(f"{error} {kept}") from None
    if context.grown and result.status == "complete":
        raise UsageError(
            f"{min(context.grown)!r} has grown, and only a new run reads the rest. {kept}"
        )


def check_options(options: Options) -> None:
    options.policy()
    options.finish_within_s()
    parse_prices(options.price)
    parse_provider_limits(options.max_provider_cost)
