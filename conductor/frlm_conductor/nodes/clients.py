"""The conductor's side of one client's link."""

import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing

import trio
from msgspec.structs import replace

from frlm_conductor.contexts.forgetting import erase_runs
from frlm_conductor.nodes.admission import OWNER
from frlm_conductor.nodes.downloads import Downloads
from frlm_conductor.nodes.status import status
from frlm_conductor.nodes.uploads import Uploads
from frlm_conductor.runs.checkpoints import Checkpoint, checkpoint_at
from frlm_conductor.runs.office import Office
from frlm_conductor.runs.run import Run
from frlm_protocol import control
from frlm_protocol.channel import Channel
from frlm_protocol.errors import StorageError, UsageError
from frlm_protocol.runs import Options, Reader, RunResult, RunSpec
from frlm_protocol.tasks import background
from frlm_traces.catalog import Entry
from frlm_traces.emitted import Emitted
from frlm_traces.marker import Marker
from frlm_traces.spans import Spans
from frlm_traces.staging import Staging

PROGRESS_S = 0.2

ClientChannel = Channel[control.FromClient, control.ToClient]


def _as_data(options: Options) -> Options:
    """An imported run chooses no server here, sets no price, and raises no budget."""
    max_cost = min(options.max_cost, Options().max_cost)
    return replace(options, model=(), root=None, price=(), max_cost=max_cost)


class Desk:
    def __init__(
        self,
        channel: ClientChannel,
        client: str,
        office: Office,
        revoke: Callable[[str], Awaitable[str]],
    ) -> None:
        self._channel = channel
        self._client = client
        self._office = office
        self._revoke = revoke
        self._uploads = Uploads(office.services.store, client)
        self._downloads = Downloads(office.services)
        self._checkpoint = Checkpoint()
        self._nursery: trio.Nursery

    async def attend(self) -> None:
        """Orders are served beside the reading, so that a client who leaves is noticed at once."""
        send, orders = trio.open_memory_channel[control.FromClient](0)
        with closing(self._uploads), closing(self._downloads):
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
        office, client, in_thread = self._office, self._client, trio.to_thread.run_sync
        match order:
            case control.Start(run, spec):
                if office.catalog.has(run):
                    return await self._attach(office.find(client, run), revive=True)
                async with self._staged(run, spec) as staging:
                    started = await office.start(client, run, spec, staging=staging)
                return await self._follow(started)
            case control.Rerun():
                return await self._follow(await office.rerun(client, order))
            case control.DryRun(run, spec):
                async with self._staged(run, spec) as staging:
                    estimate = await office.estimate(client, run, spec, staging)
                return control.Estimated(replace(estimate, seen_by=self._with_us(estimate.seen_by)))
            case control.Resume(run, options, retry_failed, allow_paths):
                entry = self._runnable(run, allow_paths)
                had_models = office.catalog.spec(entry.run).has_own_worker
                if entry.client != client and (had_models or options.model or options.root):
                    raise UsageError("only the client that started that run can serve its models")
                resumed = await office.resume(entry, options, retry_failed=retry_failed)
                return await self._follow(resumed)
            case control.Attach(run, revive):
                return await self._attach(office.find(client, run), revive=revive)
            case control.Replay(run, allow_paths):
                return await self._replay(await office.replay(self._runnable(run, allow_paths)))
            case control.ReplayUntil(run, span, allow_paths):
                return await self._replay_until(self._runnable(run, allow_paths), span)
            case control.Evaluate(code):
                done = await self._checkpoint.evaluate(code)
                return control.Evaluated(done.output, done.error)
            case control.Export(run):
                await in_thread(self._downloads.prepare, office.find(client, run))
            case control.GetPiece():
                return control.Piece(await in_thread(self._downloads.next_piece))
            case control.Cancel(run):
                await office.cancel(office.find(client, run))
            case control.Detach(run):
                await in_thread(Marker(office.services.store, office.find(client, run).run).untie)
            case control.Delete(runs):
                entries = {each.run: each for each in (office.find(client, run) for run in runs)}
                await in_thread(erase_runs, office.services.store, [*entries.values()])
            case control.Confirm(run, go_on):
                if asking := office.live(office.find(client, run)):
                    asking.confirmation.answer(go_on)
            case control.Describe(name):
                entry = office.find(client, name)
                spec = office.catalog.spec(entry.run)
                options, files = spec.options, spec.manifest.files()
                if imported := office.is_imported(entry):
                    options = _as_data(options)
                elif entry.client != client:
                    # The asker would dial that client's servers, with the asker's own keys.
                    options = replace(options, model=(), root=None)
                return control.Described(office.catalog.describe(entry), options, files, imported)
            case control.GetRows(run, after):
                emitted = Emitted(office.services.store, office.find(client, run).number)
                return control.Rows(*await in_thread(emitted.page, after))
            case control.ListRuns():
                return control.Runs([office.catalog.describe(e) for e in office.entries(client)])
            case control.GetStatus():
                return status(office, client)
            case control.Revoke(target):
                if client != OWNER:
                    raise UsageError("invites can be revoked only on the conductor's machine")
                return control.Done(await self._revoke(target))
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
        with Staging(self._office.services.store, self._client, run) as staging:
            try:
                if self._client != OWNER:
                    await trio.to_thread.run_sync(self._uploads.check, spec.manifest, staging)
                yield staging
            finally:
                staging.discard()

    def _with_us(self, readers: tuple[Reader, ...]) -> tuple[Reader, ...]:
        """To any client but its owner, the conductor is one of the machines that got the text."""
        if self._client == OWNER:
            return readers
        return (Reader(f"the conductor on {socket.gethostname()}", OWNER, None), *readers)

    def _finished(self, result: RunResult) -> control.Finished:
        return control.Finished(replace(result, seen_by=self._with_us(result.seen_by)))

    async def _attach(self, entry: Entry, *, revive: bool) -> control.Finished:
        office = self._office
        while not (run := office.live(entry)) and (progress := office.progress(entry)):
            self._channel.post(progress)
            await trio.sleep(PROGRESS_S)
        if run is None:
            if result := office.catalog.find(entry.run).result:
                return self._finished(result)
            if not revive or office.is_imported(entry):
                raise UsageError(f"run {entry.run} was interrupted; `frlm resume {entry.run}`")
            run = await office.resume(entry)
        return await self._follow(run)

    async def _replay(self, run: Run) -> control.Finished:
        async def perform() -> None:
            await run.perform()
            run.ended.set()

        async with background() as nursery:
            nursery.start_soon(perform)
            return await self._follow(run)

    async def _replay_until(self, entry: Entry, span: int) -> control.Done:
        if self._checkpoint.is_set:
            raise UsageError("a link holds one stopped replay; open another")
        spans, run = Spans(self._office.services.store), await self._office.replay(entry)
        self._checkpoint = await trio.to_thread.run_sync(checkpoint_at, spans, entry, span)
        run.stop_at(self._checkpoint)

        async def perform() -> None:
            await run.perform()
            self._checkpoint.settled.set()

        self._nursery.start_soon(perform)
        await self._checkpoint.settled.wait()
        if run.result:
            why = run.result.error or "the run's last attempt did not pass through it"
            raise UsageError(f"the replay ended without coming to span {span}: {why}")
        return control.Done(self._checkpoint.where)

    def _runnable(self, run: str, allow_paths: bool) -> Entry:
        entry = self._office.find(self._client, run)
        self._office.check_paths(entry, allowed=allow_paths)
        return entry

    async def _follow(self, run: Run) -> control.Finished:
        run.followers += 1
        run.confirmation.attended = True
        try:
            while not (run.ended.is_set() and run.result):
                self._channel.post(run.progress())
                with trio.move_on_after(PROGRESS_S):
                    await run.ended.wait()
                await self._channel.drained()
        finally:
            run.followers -= 1
            run.confirmation.attended = run.followers > 0
            if not run.followers:
                self._office.note_unfollowed(run)
        self._channel.post(run.progress())
        if run.printed:
            self._channel.post(control.Printed(run.printed))
        return self._finished(run.result)
