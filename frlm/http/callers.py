"""A token's holder as a client of the conductor, and the one way in which a request starts a run.

The conductor holds that client to its own runs, uploads and quotas, as it does an invited one.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import structs

from frlm import settings
from frlm.client.client import Client
from frlm.client.events import ignore
from frlm.client.orders import Where, give, new_run_id, open_line
from frlm.client.specifying import Specifier
from frlm.home import Home
from frlm.http.bodies import Bodies
from frlm.http.replies import Problem, busy, invalid
from frlm.nodes.access import Access
from frlm_conductor.runs.registry import MAX_LIVE_RUNS, RunRegistry
from frlm_protocol import control
from frlm_protocol.errors import LinkClosed, StorageError, UsageError
from frlm_protocol.options import all_options
from frlm_protocol.runs import Program

_LIMITS = [row.name for row in all_options() if row.flag.group == "limits" and row.flag.http]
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


class Caller:
    def __init__(self, front: Front, token: bytes) -> None:
        assert token, "with no secret, the conductor's key is the owner's"
        self.front = front
        self._access = replace(front.access, secret=token)
        self._store = front.registry.services.store
        self.client = Client(front.home, self._store, self._access, Where.ELSEWHERE)

    @asynccontextmanager
    async def noticing_revocation(self) -> AsyncIterator[None]:
        """Revoking a token closes its links, which must not pass for a conductor that is away."""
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
    ) -> str:
        """Gives the run's id once it is in the journal."""
        self._check_limits(options)
        if self.front.registry.count_live() + len(self.front.starting) >= MAX_LIVE_RUNS:
            raise busy(f"{MAX_LIVE_RUNS} runs")
        specifier = Specifier(self.front.home, self._store, self._access, Where.ELSEWHERE)
        given = {**options, **_NO_MODELS, "text": texts}
        run, follows = new_run_id(), follows and await self.find(follows)
        self.front.starting.add(run)
        try:
            async with specifier.specify(run, query, program, (), given, ignore) as spec:
                order = control.Start(
                    run, structs.replace(spec, transient=transient, follows=follows or None)
                )
                await give(self._access, order, control.Progress)
        finally:
            self.front.starting.remove(run)
        await give(self._access, control.Detach(run), control.Done)
        return run

    async def rows(self, run: str, after: int) -> control.Rows:
        return await give(self._access, control.GetRows(run, after), control.Rows)

    async def find(self, name: str) -> str:
        try:
            return (await self.client.describe(name)).run
        except UsageError:
            message = f"this token has no run {name!r:.80}, or several; GET /v1/runs lists them"
            raise Problem(404, "run_not_found", message) from None

    def _check_limits(self, options: Mapping[str, Any]) -> None:
        try:
            allowed = settings.resolve(self.front.home, {})
        except UsageError as error:
            raise StorageError(str(error)) from None  # the operator's to mend, not the caller's
        for name in _LIMITS:
            asked, most = options.get(name), getattr(allowed, name)
            if asked is not None and most is not None and asked > most:
                message = f"{name} is at most {most:,} here; only the conductor's settings raise it"
                raise invalid(message, f"options.{name}")
