"""A request's sender as a client of the conductor, and the one way in which it starts a run.

The conductor holds that client to its own runs, uploads and quotas, as it does an invited one.
"""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import trio
from msgspec import structs

from frlm import settings
from frlm.client.client import Client
from frlm.client.events import ignore
from frlm.client.files import fetch_files
from frlm.client.orders import Where, exchange, give, new_run_id, open_line
from frlm.client.programs import named
from frlm.client.specifying import Specifier
from frlm.home import Home
from frlm.http.bodies import Bodies
from frlm.http.replies import Problem, busy, invalid
from frlm.http.uploaded import Uploads
from frlm.nodes.access import Access
from frlm.programs import NAMES
from frlm_conductor.people.sign_ins import Holder
from frlm_conductor.runs.registry import MAX_LIVE_RUNS, RunRegistry
from frlm_conductor.scheduling.fleet import OWNER
from frlm_protocol import control
from frlm_protocol.contexts import Manifest
from frlm_protocol.errors import LinkClosed, StorageError, UsageError
from frlm_protocol.options import all_options
from frlm_protocol.runs import Program, RunSpec
from frlm_traces.blobs import Blobs
from frlm_traces.catalog import Entry
from frlm_traces.receipt_totals import ReceiptTotals
from frlm_traces.staging import Staging
from frlm_traces.store import Store
from frlm_traces.viewer.server import ColumnCache

T = TypeVar("T")
Answer = TypeVar("Answer", bound=control.ToClient)
Stage = Callable[[Blobs], Manifest]  # puts a run's text there, and blocks

MAX_READING = 2  # uploads at once
_RECEIPTS_WAIT_S = 0.2
_LIMITS = [
    row.name
    for row in all_options()
    if row.flag.group == "limits" and row.flag.http and row.name != "finish_within"
]
# The conductor already serves the models in its settings. A run that took them as its own would
# open them again, and end with the request.
_NO_MODELS = {"model": [], "root": "", "price": []}


@dataclass(frozen=True)
class Front:
    """What all requests share."""

    home: Home
    registry: RunRegistry
    access: Access  # the owner's
    confined: bool
    bodies: Bodies = field(default_factory=Bodies)
    starting: set[str] = field(default_factory=set)  # runs that the conductor may not count yet
    reading: trio.Semaphore = field(default_factory=lambda: trio.Semaphore(MAX_READING))

    @property
    def store(self) -> Store:
        return self.registry.services.store

    @cached_property
    def uploads(self) -> Uploads:
        return Uploads(self.store)

    @cached_property
    def columns(self) -> ColumnCache:
        return ColumnCache(self.store)

    @cached_property
    def _totals(self) -> ReceiptTotals:
        return ReceiptTotals(self.store, self.access.conductor)

    async def receipt_totals(self) -> ReceiptTotals:
        """Up to date, unless there is much to read. That reading goes on for the next request."""
        with trio.move_on_after(_RECEIPTS_WAIT_S):
            await trio.to_thread.run_sync(self._totals.refresh, abandon_on_cancel=True)
        return self._totals


class Caller:
    def __init__(self, front: Front, secret: bytes, holder: Holder) -> None:
        """The conductor checks a user's `secret` again on each link."""
        assert secret, "with no secret, the conductor's key is the owner's"
        self.front = front
        self.user, self.token = holder
        self.is_owner = self.user == OWNER
        self.only_user = None if self.is_owner else self.user  # whose runs it sees; None for all
        self._access = front.access if self.is_owner else replace(front.access, secret=secret)
        self.store = front.store
        self.client = Client(front.home, self.store, self._access, Where.ELSEWHERE)

    async def in_thread(self, act: Callable[..., T], *arguments: Any) -> T:
        with self.store.explained():
            return await trio.to_thread.run_sync(act, *arguments)

    async def manage(self, change: Callable[..., T], *arguments: Any) -> T:
        """Has `change` alter the store's users or machines, and the conductor act on that."""
        changed = await self.in_thread(change, self.store, *arguments)
        await self.give(control.Reload(), control.Done)
        return changed

    async def give(self, order: control.FromClient, expected: type[Answer]) -> Answer:
        return await give(self._access, order, expected)

    async def saved_files(self, entry: Entry) -> dict[str, bytes]:
        return await fetch_files(self._access, entry.result) if entry.result else {}

    @asynccontextmanager
    async def noticing_revocation(self) -> AsyncIterator[None]:
        """Reports a link that closed because the token was revoked as a refusal, not an outage."""
        try:
            yield
        except LinkClosed:
            async with open_line(self._access):  # refused, if the token was revoked
                raise

    async def start(
        self,
        query: str,
        program: Program | None,
        texts: Mapping[str, str],
        options: Mapping[str, Any],
        *,
        transient: bool = False,
        follows: str | None = None,
        stage: Stage | None = None,
    ) -> str:
        """Gives the run's id once it is in the journal."""
        async with self.specify(query, program, texts, options, follows, stage) as (run, spec):
            await self.detached(control.Start(run, structs.replace(spec, transient=transient)))
        return run

    async def detached(self, order: control.Start | control.Resume) -> None:
        """Follows the run until it is detached, or a busy conductor could take it for abandoned."""
        async with open_line(self._access) as line:
            await exchange(line, order, control.Progress)
            await self.give(control.Detach(order.run), control.Done)

    @asynccontextmanager
    async def specify(
        self,
        query: str,
        program: Program | None,
        texts: Mapping[str, str],
        options: Mapping[str, Any],
        follows: str | None,
        stage: Stage | None,
    ) -> AsyncIterator[tuple[str, RunSpec]]:
        """A new run's id and spec, whose text is kept only if it starts within the block."""
        self.check_limits(options)
        if self.front.registry.count_live() + len(self.front.starting) >= MAX_LIVE_RUNS:
            raise busy(f"{MAX_LIVE_RUNS} runs")
        specifier = Specifier(self.front.home, self.store, self._access, Where.ELSEWHERE)
        given = {**options, **_NO_MODELS, "text": texts}
        if not self.is_owner:
            given["mask_terms"] = []  # the conductor applies its own, and shows them to nobody
        run, follows = new_run_id(), follows and self.entry(follows).run

        def staged(read: Manifest) -> Manifest:
            if stage is None:
                return read
            with Staging(self.store, OWNER, run) as staging:  # which the specifier has open
                return stage(staging.blobs)

        self.front.starting.add(run)
        try:
            async with specifier.specify(run, query, program, (), given, ignore, staged) as spec:
                yield run, structs.replace(spec, follows=follows or None)
        finally:
            self.front.starting.remove(run)

    async def program(self, name: str) -> Program:
        """A built-in or published one. Raises UsageError."""
        return await named(self._access, name)

    async def program_names(self) -> list[str]:
        published = await give(self._access, control.ListPrograms(), control.ProgramNames)
        return [*NAMES, *published.names]

    async def rows(self, run: str, after: int) -> control.Rows:
        return await give(self._access, control.GetRows(run, after), control.Rows)

    def entry(self, name: str) -> Entry:
        try:
            return self.front.registry.find(self.user, name)
        except UsageError:
            message = f"this token has no run {name!r:.80}, or several; GET /v1/runs lists them"
            raise Problem(404, "run_not_found", message) from None

    def check_limits(self, options: Mapping[str, Any]) -> None:
        if self.is_owner:
            return
        try:
            allowed = settings.resolve(self.front.home, {})
        except UsageError as error:
            raise StorageError(str(error)) from None  # the owner's to mend, not the caller's
        for name in _LIMITS:
            asked, most = options.get(name), getattr(allowed, name)
            if asked is not None and most is not None and asked > most:
                message = f"{name} is at most {most:,} here; only the conductor's settings raise it"
                raise invalid(message, f"options.{name}")
