"""The conductor's side of one client's link."""

from collections.abc import Awaitable, Callable
from contextlib import closing

import trio

from frlm_conductor.nodes.admission import OWNER
from frlm_conductor.nodes.status import status
from frlm_conductor.nodes.uploads import Uploads
from frlm_conductor.runs.office import Office
from frlm_conductor.runs.run import Run
from frlm_protocol import control
from frlm_protocol.channel import Channel
from frlm_protocol.errors import StorageError, UsageError
from frlm_protocol.tasks import background
from frlm_traces.catalog import Entry
from frlm_traces.emitted import Emitted

PROGRESS_S = 0.2

ClientChannel = Channel[control.FromClient, control.ToClient]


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

    async def attend(self) -> None:
        """Orders are served beside the reading, so that a client who leaves is noticed at once."""
        send, orders = trio.open_memory_channel[control.FromClient](0)
        with closing(self._uploads):
            async with background() as nursery:
                nursery.start_soon(self._serve, orders)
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
                if client != OWNER:
                    await in_thread(self._uploads.check, spec.manifest)
                return await self._follow(await office.start(client, run, spec))
            case control.DryRun(run, spec):
                if client != OWNER:
                    await in_thread(self._uploads.check, spec.manifest)
                return control.Estimated(await office.estimate(client, run, spec))
            case control.Resume(run, options, retry_failed):
                entry = office.find(client, run)
                if entry.client != client and (options.model or options.root):
                    raise UsageError("only the client that started that run can serve its models")
                resumed = await office.resume(entry, options, retry_failed=retry_failed)
                return await self._follow(resumed)
            case control.Attach(run, revive):
                return await self._attach(office.find(client, run), revive=revive)
            case control.Replay(run):
                return await self._replay(await office.replay(office.find(client, run)))
            case control.Cancel(run):
                await office.cancel(office.find(client, run))
            case control.Confirm(run, go_on):
                if asking := office.live(office.find(client, run)):
                    asking.confirmation.answer(go_on)
            case control.Describe(name):
                entry = office.find(client, name)
                spec = office.catalog.spec(entry.run)
                files = spec.manifest.files()
                return control.Described(office.catalog.describe(entry), spec.options, files)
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
            case control.Have(blobs):
                return control.Missing(await in_thread(self._uploads.missing, blobs))
            case control.Put(blobs):
                await in_thread(self._uploads.put, blobs)
            case control.PutPiece(data):
                await in_thread(self._uploads.put_piece, data)
        return control.Done()

    async def _attach(self, entry: Entry, *, revive: bool) -> control.Finished:
        office = self._office
        while not (run := office.live(entry)) and (progress := office.progress(entry)):
            self._channel.post(progress)
            await trio.sleep(PROGRESS_S)
        if run is None:
            if result := office.catalog.find(entry.run).result:
                return control.Finished(result)
            if not revive:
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
            # The client's own worker goes with it, and nobody else can take its place.
            if run.spec.has_own_worker and not run.followers:
                run.interrupt()
        self._channel.post(run.progress())
        if run.printed:
            self._channel.post(control.Printed(run.printed))
        return control.Finished(run.result)
