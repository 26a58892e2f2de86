"""Carries out the tools through a `Client`, within what the user allowed."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import trio

from frlm.client.connecting import connect
from frlm.client.inputs import parse_program
from frlm.client.keywords import Options
from frlm.home import Home
from frlm.mcp.allowed import Allowed
from frlm.mcp.progress import Listener, Report
from frlm.mcp.tools import Ask, Run, Trace, Wait
from frlm.mcp.traces import read_trace
from frlm.result import remarks
from frlm_protocol.errors import UsageError
from frlm_protocol.tasks import background
from frlm_traces.catalog import MAX_LISTED

MAX_CALLS_AT_ONCE = 8
MAX_UNCOLLECTED = 64  # results that nobody has waited for; one more drops the oldest


@dataclass
class _Task:
    """A run, which may outlast the call that started it."""

    listener: Listener
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    ended: trio.Event = field(default_factory=trio.Event)
    outcome: dict[str, Any] | Exception | None = None  # None once it has ended: it was stopped


class Service:
    nursery: trio.Nursery  # for the runs; the server sets it before the first call

    def __init__(self, home: Home, allowed: Allowed, flags: Options) -> None:
        self._home = home
        self._allowed = allowed
        self._flags = flags
        self._going = 0
        self._tasks: dict[int, _Task] = {}
        self._tickets = itertools.count(1)
        # Only these can be read. The journal does not say where another run's text came from:
        # it keeps a path as it was typed, and a question or a program may hold anything.
        self._runs: list[str] = []

    async def call(self, asked: Ask | Run | Wait | Trace, report: Report) -> dict[str, Any]:
        if isinstance(asked, Wait):
            if asked.ticket not in self._tasks:
                raise UsageError(f"no run has the ticket {asked.ticket}, or its result was given")
            if asked.stop:
                self._tasks[asked.ticket].scope.cancel()
            return await self._wait(asked.ticket, asked.wait_s, report)
        if self._going >= MAX_CALLS_AT_ONCE:
            raise UsageError(f"{MAX_CALLS_AT_ONCE} calls are going, the limit; wait for one to end")
        self._going += 1
        if isinstance(asked, Trace):
            try:
                return await read_trace(self._home, self._own(asked.run), asked)
            finally:
                self._going -= 1
        ended = [ticket for ticket, task in self._tasks.items() if task.ended.is_set()]
        for ticket in ended[:-MAX_UNCOLLECTED]:
            del self._tasks[ticket]
        ticket = next(self._tickets)
        task = self._tasks[ticket] = _Task(Listener(self._remember))
        self.nursery.start_soon(self._carry_out, asked, task)
        return await self._wait(ticket, asked.wait_s, report)

    async def _wait(self, ticket: int, wait_s: float, report: Report) -> dict[str, Any]:
        task = self._tasks[ticket]
        try:
            async with background() as nursery:
                nursery.start_soon(task.listener.keep_reporting, report)
                with trio.move_on_after(wait_s):
                    await task.ended.wait()
        except BaseException:  # the agent has cancelled its call
            task.scope.cancel()
            raise
        going = {"run": task.listener.run, "progress": task.listener.progress}
        if not task.ended.is_set():
            return {"status": "running", "ticket": ticket, **going, "next": "call `wait`"}
        self._tasks.pop(ticket, None)
        if isinstance(task.outcome, Exception):
            raise task.outcome
        return task.outcome or {"status": "cancelled", **going}

    async def _carry_out(self, asked: Ask | Run, task: _Task) -> None:
        try:
            with task.scope:
                task.outcome = await self._start(asked, task.listener)
        except Exception as error:  # it is for the call that waits, and must not end the server
            task.outcome = error
        finally:
            self._going -= 1
            task.ended.set()

    async def _start(self, asked: Ask | Run, listener: Listener) -> dict[str, Any]:
        options = self._flags.copy()
        if follows := isinstance(asked, Ask) and asked.follows:
            options["follows"] = self._own(follows)
        paths = [] if follows and not asked.paths else self._allowed.resolve(asked.paths)
        options.update({"include": asked.include, "exclude": asked.exclude, "on_event": listener})
        # A connection for each call, since a conductor may start or stop while the agent works.
        async with connect(home=self._home.path) as client:
            client._skip_rows()
            self._check_confined()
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
