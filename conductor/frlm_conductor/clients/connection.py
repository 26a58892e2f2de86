"""The conductor's side of one client's link."""

import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing

import trio
from msgspec.structs import replace

from frlm_conductor.clients.downloads import Downloads
from frlm_conductor.clients.status import status
from frlm_conductor.clients.uploads import Uploads
from frlm_conductor.people.programs import find_program, program_names
from frlm_conductor.runs.breakpoints import BreakpointPrompt, breakpoint_at
from frlm_conductor.runs.caller_tools import ToolServer
from frlm_conductor.runs.follow_ups import check_resumable, follow_up
from frlm_conductor.runs.monitor import PROGRESS_S
from frlm_conductor.runs.registry import RunRegistry
from frlm_conductor.runs.run import Run
from frlm_conductor.scheduling.fleet import OWNER
from frlm_protocol import control
from frlm_protocol.channel import Channel
from frlm_protocol.errors import StorageError, UsageError
from frlm_protocol.runs import Options, Reader, RunResult, RunSpec
from frlm_protocol.tasks import background
from frlm_traces.catalog import Entry
from frlm_traces.emitted import Emitted
from frlm_traces.run_lock import RunLock
from frlm_traces.spans import Spans, span_key
from frlm_traces.staging import Staging

_PIECE_BYTES = 4 * 2**20

ClientChannel = Channel[control.FromClient, control.ToClient]


def _as_data(options: Options) -> Options:
    """An imported run chooses no server here, sets no price, and raises no budget."""
    max_cost = min(options.max_cost, Options().max_cost)
    return replace(options, model=(), root=None, price=(), max_cost=max_cost)


class ClientConnection:
    def __init__(
        self,
        channel: ClientChannel,
        client: str,
        registry: RunRegistry,
        revoke: Callable[[str], Awaitable[str]],
        reload: Callable[[], Awaitable[None]],
    ) -> None:
        self._channel = channel
        self._client = client
        self._registry = registry
        self._revoke = revoke
        self._reload = reload
        self._uploads = Uploads(registry.services.store, client)
        self._downloads = Downloads(registry.services)
        self._tools = ToolServer()
        self._prompt: BreakpointPrompt | None = None  # of the replay that it has stopped
        self._nursery: trio.Nursery

    async def attend(self) -> None:
        """Orders are served beside the reading, so that a client who leaves is noticed at once."""
        send, orders = trio.open_memory_channel[control.FromClient](0)
        with closing(self._uploads), closing(self._downloads), closing(self._tools):
            async with background() as self._nursery:
                self._nursery.start_soon(self._serve, orders)
                while True:
                    for order in await self._channel.receive():
                        await send.send(order)

    async def _serve(self, orders: trio.MemoryReceiveChannel[control.FromClient]) -> None:
        async for order in orders:
            try:
                self._channel.post(await self._answer(order))
            except (UsageError, StorageError) as error:
                self._channel.post(control.Rejected(str(error), isinstance(error, UsageError)))

    async def _answer(self, order: control.FromClient) -> control.ToClient:
        registry, client, in_thread = self._registry, self._client, trio.to_thread.run_sync
        match order:
            case control.Start(run, spec):
                if registry.catalog.has(run):
                    return await self._attach(registry.find(client, run), revive=True)
                async with self._staged(run, spec) as staging:
                    spec = await follow_up(registry, client, run, spec)
                    started = await registry.start(client, run, spec, staging=staging)
                return await self._follow(started)
            case control.Rerun():
                return await self._follow(await registry.rerun(client, order))
            case control.DryRun(run, spec):
                from frlm_conductor.estimates.dry_run import dry_run

                async with self._staged(run, spec) as staging:
                    spec = await follow_up(registry, client, run, spec)
                    spec, route = await registry.plan(client, run, spec)
                    estimate = await dry_run(registry.services, spec, route, staging)
                return control.Estimated(replace(estimate, seen_by=self._with_us(estimate.seen_by)))
            case control.Resume(run, options, retry_failed, allow_paths):
                entry = self._runnable(run, allow_paths)
                check_resumable(registry, entry.run)
                had_models = registry.catalog.spec(entry.run).has_own_worker
                if entry.client != client and (had_models or options.model or options.root):
                    raise UsageError("only the client that started that run can serve its models")
                resumed = await registry.resume(
                    entry, options, retry_failed=retry_failed, client=client
                )
                return await self._follow(resumed)
            case control.Attach(run, revive):
                return await self._attach(registry.find(client, run), revive=revive)
            case control.Replay(run, allow_paths):
                return await self._replay(await registry.replay(self._runnable(run, allow_paths)))
            case control.ReplayUntil(run, span, allow_paths):
                return await self._replay_until(self._runnable(run, allow_paths), span)
            case control.Evaluate(code):
                done = await (self._prompt or BreakpointPrompt()).evaluate(code)
                return control.Evaluated(done.output, done.error)
            case control.Export(run):
                await in_thread(self._downloads.prepare, registry.find(client, run))
            case control.GetPiece():
                return control.ExportPiece(await in_thread(self._downloads.next_piece))
            case control.Cancel(run):
                await registry.cancel(registry.find(client, run))
            case control.Detach(run):
                await in_thread(
                    RunLock(registry.services.store, registry.find(client, run).run).untie
                )
            case control.Delete(runs):
                from frlm_conductor.contexts.forgetting import erase_runs

                entries = {each.run: each for each in (registry.find(client, run) for run in runs)}
                await in_thread(erase_runs, registry.services.store, [*entries.values()])
            case control.Confirm(run, go_on):
                if asking := registry.live(registry.find(client, run)):
                    asking.parts.answer_question(go_on=go_on)
            case control.Describe(name):
                entry = registry.find(client, name)
                spec = registry.catalog.spec(entry.run)
                options, files = spec.options, spec.manifest.files()
                if imported := registry.is_imported(entry):
                    options = _as_data(options)
                elif entry.client != client:
                    # The asker would dial that client's servers, with the asker's own keys.
                    options = replace(options, model=(), root=None)
                return control.Described(registry.catalog.describe(entry), options, files, imported)
            case control.GetRows(run, after):
                emitted = Emitted(registry.services.store, registry.find(client, run).number)
                return control.Rows(*await in_thread(emitted.page, after))
            case control.GetFile(run, name, start):
                data = await in_thread(self._saved_file, registry.find(client, run), name)
                return control.ExportPiece(data[start : start + _PIECE_BYTES])
            case control.NextToolCall(run, outcome):
                self._tools.close(outcome)
                if not (live := registry.live(registry.find(client, run))):
                    raise UsageError(f"run {run} is not going")
                return await self._tools.next_call(live.parts.tools)
            case control.ListRuns():
                return control.Runs(
                    [registry.catalog.describe(e) for e in registry.entries(client)]
                )
            case control.ListPrograms():
                return control.ProgramNames(program_names(registry.services.store))
            case control.GetProgram(name):
                return find_program(registry.services.store, name)
            case control.GetStatus():
                return status(registry, client)
            case control.Revoke(target):
                if client != OWNER:
                    raise UsageError("invites can be revoked only on the conductor's machine")
                return control.Done(await self._revoke(target))
            case control.Reload():
                if client != OWNER:
                    raise UsageError("users are managed only on the conductor's machine")
                await self._reload()
            case control.Have(run, blobs):
                return control.Missing(await in_thread(self._uploads.missing, run, blobs))
            case control.Put(blobs):
                await in_thread(self._uploads.put, blobs)
            case control.PutPiece(data):
                await in_thread(self._uploads.put_piece, data)
        return control.Done()

    @asynccontextmanager
    async def _staged(self, run: str, spec: RunSpec) -> AsyncIterator[Staging]:
        """The client's text for this run. What the block does not keep is gone when it ends."""
        with Staging(self._registry.services.store, self._client, run) as staging:
            try:
                if self._client != OWNER:
                    await trio.to_thread.run_sync(self._uploads.check, spec.manifest, staging)
                yield staging
            finally:
                staging.discard()

    def _saved_file(self, entry: Entry, name: str) -> bytes:
        spans, files = (
            Spans(self._registry.services.store),
            entry.result.files if entry.result else (),
        )
        keys = [span_key(entry.number, file.span % 2**32) for file in files if file.name == name]
        for span in spans.get(keys).values():
            if "file" in span.payloads:
                return spans.payload(span, "file")
        raise UsageError(f"run {entry.run} saved no file {name[:80]!r}")

    def _with_us(self, readers: tuple[Reader, ...]) -> tuple[Reader, ...]:
        """To any client but its owner, the conductor is one of the machines that got the text."""
        if self._client == OWNER:
            return readers
        return (Reader(f"the conductor on {socket.gethostname()}", OWNER, None), *readers)

    def _finished(self, result: RunResult) -> control.Finished:
        return control.Finished(replace(result, seen_by=self._with_us(result.seen_by)))

    async def _attach(self, entry: Entry, *, revive: bool) -> control.Finished:
        registry = self._registry
        while not (run := registry.live(entry)) and (progress := registry.progress(entry)):
            self._channel.post(progress)
            await trio.sleep(PROGRESS_S)
        if run is None:
            if result := registry.catalog.find(entry.run).result:
                return self._finished(result)
            if not revive or registry.is_imported(entry):
                raise UsageError(f"run {entry.run} was interrupted; `frlm resume {entry.run}`")
            run = await registry.resume(entry)
        return await self._follow(run)

    async def _replay(self, run: Run) -> control.Finished:
        async def perform() -> None:
            await run.perform()
            run.ended.set()

        async with background() as nursery:
            nursery.start_soon(perform)
            return await self._follow(run)

    async def _replay_until(self, entry: Entry, span: int) -> control.Done:
        if self._prompt:
            raise UsageError("a link holds one stopped replay; open another")
        spans, run = Spans(self._registry.services.store), await self._registry.replay(entry)
        run.parts.replay.breakpoint, where = await trio.to_thread.run_sync(
            breakpoint_at, spans, entry, span
        )
        self._prompt = prompt = run.parts.prompt

        async def perform() -> None:
            await run.perform()
            prompt.settled.set()

        self._nursery.start_soon(perform)
        await prompt.settled.wait()
        if run.result:
            why = run.result.error or "the run's last attempt did not pass through it"
            raise UsageError(f"the replay ended without coming to span {span}: {why}")
        return control.Done(where)

    def _runnable(self, run: str, allow_paths: bool) -> Entry:
        entry = self._registry.find(self._client, run)
        self._registry.check_paths(entry, allowed=allow_paths)
        return entry

    async def _follow(self, run: Run) -> control.Finished:
        run.parts.followers += 1
        try:
            while not (run.ended.is_set() and run.result):
                self._channel.post(run.progress())
                await self._registry.monitor.wait_for_progress(run)
                await self._channel.drained()
        finally:
            run.parts.followers -= 1
            if not run.parts.followers:
                self._registry.note_unfollowed(run)
        self._channel.post(run.progress())
        if run.printed:
            self._channel.post(control.Printed(run.printed))
        return self._finished(run.result)
