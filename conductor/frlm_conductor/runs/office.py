"""Opens runs for clients, and keeps those that are live."""

import logging
from contextlib import ExitStack
from dataclasses import replace

import msgspec
import trio

from frlm_conductor.nodes.admission import OWNER
from frlm_conductor.runs.run import Run
from frlm_conductor.runs.shared import Services
from frlm_conductor.scheduling.fleet import Route
from frlm_protocol.calls import Kind
from frlm_protocol.errors import UsageError
from frlm_protocol.runs import RunResult, RunSpec
from frlm_traces.catalog import Catalog
from frlm_traces.recording import Recording

log = logging.getLogger("frlm.conductor")

MAX_LIVE_RUNS = 256
_OWN_WORKER_WAIT_S = 30


class Office:
    def __init__(self, services: Services, nursery: trio.Nursery) -> None:
        self.services = services
        self._nursery = nursery
        self._catalog = Catalog(services.store)
        self._fleet = services.dispatcher.scheduler.fleet
        self._live: list[Run] = []

    def live(self, client: str) -> list[Run]:
        return [run for run in self._live if client in (OWNER, run.client)]

    async def start(self, client: str, run_id: str, spec: RunSpec) -> Run:
        if len(self._live) >= MAX_LIVE_RUNS:
            raise UsageError(f"the conductor is at its limit of {MAX_LIVE_RUNS} runs; try later")
        if client != OWNER and any(document.path for document in spec.manifest.documents):
            raise UsageError("a client cannot name a path on the conductor's machine")
        route = await self._route(client, run_id, spec)
        roots = self._fleet.serving(replace(route, root=True, model=None))
        root = max(roots, key=lambda lane: lane.worker.run is not None, default=None)
        spec = msgspec.structs.replace(spec, root_model=root.info.name if root else None)
        with ExitStack() as held:
            held.enter_context(self._catalog.running(run_id))
            entry = await trio.to_thread.run_sync(self._catalog.add, run_id, client, spec)
            return self._launch(Run(self.services, entry, spec, route), held.pop_all())

    async def replay(self, client: str, run_id: str) -> Run:
        entry = self._catalog.find(run_id, None if client == OWNER else client)
        recording = await trio.to_thread.run_sync(
            Recording, self.services.store, entry.number, [Kind.CANCELLED]
        )
        route = Route(client, entry.run, trio.current_time())
        spec = self._catalog.spec(entry.run)
        run = Run(self.services, entry, spec, route, recording, replaying=True)
        return self._launch(run, ExitStack())

    def cancel(self, client: str, run_id: str) -> None:
        for run in self.live(client):
            if run.id == run_id:
                run.stop("the run was cancelled")

    async def _route(self, client: str, run_id: str, spec: RunSpec) -> Route:
        options = spec.options
        with trio.move_on_after(_OWN_WORKER_WAIT_S) as wait:
            while spec.has_own_worker and not any(
                lane.worker.run == run_id for lane in self._fleet.lanes()
            ):
                await trio.sleep(0.001)
        if wait.cancelled_caught:
            raise UsageError("the run's own worker did not join the conductor")
        anyone = Route(client, run_id, trio.current_time())
        return replace(
            anyone,
            model=options.only_model,
            # A root model is usually the dear one, so it reads fragments only if no other can.
            root_serves=not self._fleet.serving(anyone),
            venues=options.venue,
            trusted_only=options.trusted_only,
            has_own_worker=spec.has_own_worker,
        )

    def _launch(self, run: Run, held: ExitStack) -> Run:
        async def perform() -> None:
            try:
                with held:
                    await run.perform()
            except Exception:
                # A fault of frlm's own in one run must not end the others.
                log.exception("run %s met a fault in frlm itself", run.id)
                error = "frlm itself failed; the conductor's log has the traceback"
                run.result = RunResult(run.id, "failed", error=error)
            finally:
                self._live.remove(run)
                run.ended.set()

        self._live.append(run)
        self._nursery.start_soon(perform)
        return run
