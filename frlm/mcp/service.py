"""Carries out the tools through a `Client`, within what the user allowed."""

from pathlib import Path
from typing import Any

from frlm.client.connecting import connect
from frlm.client.inputs import parse_program
from frlm.client.keywords import Options
from frlm.home import Home
from frlm.mcp.allowed import Allowed
from frlm.mcp.progress import Listener, Report
from frlm.mcp.tools import Ask, Run, Trace
from frlm.mcp.traces import read_trace
from frlm.result import remarks
from frlm_protocol.errors import UsageError
from frlm_protocol.tasks import background
from frlm_traces.catalog import MAX_LISTED

MAX_CALLS_AT_ONCE = 8


class Service:
    def __init__(self, home: Home, allowed: Allowed, flags: Options) -> None:
        self._home = home
        self._allowed = allowed
        self._flags = flags
        self._going = 0
        # Only these can be read. The journal does not say where another run's text came from:
        # it keeps a path as it was typed, and a question or a program may hold anything.
        self._runs: list[str] = []

    async def call(self, asked: Ask | Run | Trace, report: Report) -> dict[str, Any]:
        if self._going >= MAX_CALLS_AT_ONCE:
            raise UsageError(f"{MAX_CALLS_AT_ONCE} calls are going, the limit; wait for one to end")
        self._going += 1
        try:
            if isinstance(asked, Trace):
                return await read_trace(self._home, self._own(asked.run), asked)
            return await self._start(asked, report)
        finally:
            self._going -= 1

    async def _start(self, asked: Ask | Run, report: Report) -> dict[str, Any]:
        paths, listener = self._allowed.resolve(asked.paths), Listener(self._remember)
        options = self._flags.copy()
        options.update({"include": asked.include, "exclude": asked.exclude, "on_event": listener})
        # A connection for each call, since a conductor may start or stop while the agent works.
        async with background() as nursery, connect(home=self._home.path) as client:
            self._check_confined()
            nursery.start_soon(listener.keep_reporting, report)
            if isinstance(asked, Run):
                program = parse_program(Path("program.py"), asked.source)
                result = await client.run(program, *paths, query=asked.query, **options)
            else:
                options["labels"] = asked.labels or None
                options["column"] = asked.column or None
                options["schema"] = asked.schema or None
                result = await client.ask(asked.question, *paths, program=asked.program, **options)
        notices = [*remarks(result), *listener.notices]
        return result.to_dict() | {"printed": listener.printed, "notices": notices}

    def _check_confined(self) -> None:
        """`ask` too, since a question can steer a root model's code."""
        listening = self._home.listening() if self._home.has_conductor() else None
        if listening and not listening.confined:
            raise UsageError(
                "the conductor has --no-sandbox, so a run could read outside the folders. "
                "Ask the user to start it without that, or to give this server another FRLM_HOME."
            )

    def _remember(self, run: str) -> None:
        self._runs.append(run)
        del self._runs[:-MAX_LISTED]

    def _own(self, run: str) -> str:
        if run == "last" and self._runs:
            return self._runs[-1]
        if run not in self._runs:
            raise UsageError(
                f"{run[:40]!r} is not a run that this server started. Give the `run` from a reply "
                "of `ask` or `run`; the user can read any other with `frlm trace show`."
            )
        return run
