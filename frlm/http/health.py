"""`/healthz`: whether the store takes a write and the scheduler is being run."""

import logging
import math
import shutil

import trio
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from frlm_conductor.nodes.dispatcher import TICK_S
from frlm_conductor.runs.services import Services
from frlm_protocol.errors import StorageError

log = logging.getLogger("frlm.conductor")

CHECK_TIMEOUT_S = 4.0  # for each of the two
# Anyone may ask, and a check writes to the disk, so one finding serves for this long.
FRESH_S = 1.0
# A small write can fit in room that SQLite already has, on a disk too full for any run.
MIN_FREE_BYTES = 2**20


class Health:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._checking = trio.Lock()
        self._checked = -math.inf
        self._found: dict[str, str] = {}
        self._writing = False  # a thread that the disk holds up must not be joined by more

    async def respond(self, request: Request) -> Response:
        async with self._checking:
            if trio.current_time() - self._checked > FRESH_S:
                self._found = {"store": await self._store(), "scheduler": await self._scheduler()}
                self._checked = trio.current_time()
        well = set(self._found.values()) == {"ok"}
        body = {"status": "ok" if well else "failing", **self._found}
        return JSONResponse(body, 200 if well else 503)

    async def _store(self) -> str:
        store = self._services.store

        def write() -> str:
            self._writing = True
            try:
                with store.explained():
                    store.check()
                    return "ok" if shutil.disk_usage(store.home).free >= MIN_FREE_BYTES else "full"
            finally:
                self._writing = False

        if not self._writing:
            with trio.move_on_after(CHECK_TIMEOUT_S):
                try:
                    return await trio.to_thread.run_sync(write, abandon_on_cancel=True)
                except StorageError as error:
                    log.warning("%s", error)  # it names a path, which is not for just anyone
                    return "failing"
        return "stalled"

    async def _scheduler(self) -> str:
        dispatcher = self._services.dispatcher
        before = dispatcher.ticks
        with trio.move_on_after(CHECK_TIMEOUT_S):
            while dispatcher.ticks == before:
                await trio.sleep(TICK_S / 2)
        return "stalled" if dispatcher.ticks == before else "ok"
