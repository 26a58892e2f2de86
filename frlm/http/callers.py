"""A token's holder as a client of the conductor, and the one way in which a request starts a run.

The conductor holds that client to its own runs, uploads and quotas, as it does an invited one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from frlm import settings
from frlm.client.client import Client
from frlm.client.events import Event, Started
from frlm.client.orders import Where
from frlm.home import Home
from frlm.http.bodies import Bodies
from frlm.http.replies import Problem, busy, invalid
from frlm.nodes.access import Access
from frlm_conductor.runs.office import MAX_LIVE_RUNS, Office
from frlm_protocol.errors import StorageError, UsageError
from frlm_protocol.runs import Program

LIMITS = ("max_cost", "max_total_tokens", "max_calls", "max_depth", "max_turns", "timeout")
# The conductor already serves the models in its settings. A run that took them as its own would
# open them again, and end with the request.
_NO_MODELS = {"model": [], "root": "", "price": []}


@dataclass(frozen=True)
class Front:
    """What all requests share."""

    home: Home
    office: Office
    access: Access  # the owner's
    confined: bool
    bodies: Bodies = field(default_factory=Bodies)


class _Detach(Exception):
    pass


class Caller:
    def __init__(self, front: Front, token: bytes) -> None:
        assert token, "with no secret, the conductor's key is the owner's"
        self.front = front
        access = replace(front.access, secret=token)
        self.client = Client(front.home, front.office.services.store, access, Where.ELSEWHERE)

    async def start(
        self,
        query: str,
        program: str | Program | None,
        texts: Mapping[str, str],
        options: Mapping[str, Any],
    ) -> str:
        """Gives the run's id once it is in the journal. A `str` program is a built-in's name."""
        self._check_limits(options)
        if self.front.office.count_live() >= MAX_LIVE_RUNS:
            raise busy(f"{MAX_LIVE_RUNS} runs")

        def leave(event: Event) -> None:
            if isinstance(event, Started):
                raise _Detach(event.run)

        given: dict[str, Any] = {**options, **_NO_MODELS, "text": texts, "on_event": leave}
        try:
            if isinstance(program, Program):
                return (await self.client.run(program, query=query, **given)).run
            return (await self.client.ask(query, program=program, **given)).run
        except _Detach as started:
            return str(started)

    async def find(self, name: str) -> str:
        try:
            return (await self.client.describe(name)).run
        except UsageError:
            message = f"this token has no one run {name!r:.80}; GET /v1/runs lists them"
            raise Problem(404, "run_not_found", message) from None

    def _check_limits(self, options: Mapping[str, Any]) -> None:
        try:
            allowed = settings.resolve(self.front.home, {})
        except UsageError as error:
            raise StorageError(str(error)) from None  # the operator's to mend, not the caller's
        for name in LIMITS:
            asked, most = options.get(name), getattr(allowed, name)
            if asked is not None and most is not None and asked > most:
                message = f"{name} is at most {most:,} here; only the conductor's settings raise it"
                raise invalid(message, f"options.{name}")
