"""Where a replay stops, and the prompt that it then offers in the stopped session's sandbox."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple, NoReturn

import trio

from frlm_conductor.nodes.hosts import SandboxDied
from frlm_conductor.runs.replay import END, START
from frlm_protocol.errors import FrlmError, UsageError
from frlm_protocol.sessions import CellDone, Exec
from frlm_traces.catalog import Entry
from frlm_traces.spans import Spans, StoredSpan, span_key

MAX_OUTPUT_CHARS = 100_000

Execute = Callable[[Exec], Awaitable[CellDone]]


class Breakpoint(NamedTuple):
    key: str
    where: str  # in words


class BreakpointPrompt:
    def __init__(self) -> None:
        self.settled = trio.Event()  # the prompt is open, or the replay has ended
        self._execute: Execute | None = None
        self._scope = trio.CancelScope()
        self._lines = 0

    async def hold(self, execute: Execute) -> NoReturn:
        """The replay goes no further, and ends when its client leaves."""
        self._execute = execute
        self.settled.set()
        try:
            await trio.sleep_forever()
        finally:
            self._execute = None
            self._scope.cancel()

    async def evaluate(self, code: str) -> CellDone:
        self._lines += 1
        why = "its session has ended"
        cell = Exec(code, f"<prompt {self._lines}>", MAX_OUTPUT_CHARS, interactive=True)
        with trio.CancelScope() as self._scope:
            try:
                if self._execute:
                    return await self._execute(cell)
            except (SandboxDied, FrlmError) as error:
                why, self._execute = str(error), None
        raise UsageError(f"the prompt is closed: {why}")


def breakpoint_at(spans: Spans, entry: Entry, span_id: int) -> Breakpoint:
    """A span at which no program can stop stands for the nearest one above it."""

    def load(wanted: int) -> StoredSpan:
        key = span_key(entry.number, wanted)
        if not (found := spans.get([key])):
            raise UsageError(
                f"run {entry.run} has no span {wanted}; `frlm trace show {entry.run}` lists them"
            )
        return found[key]

    span = load(span_id)
    while True:
        key, named = span.attributes.get("frlm.place"), f"span {span.id} ({span.name})"
        if span.name == "Run.Init":
            if span.id == span_id:
                return Breakpoint((key or "") + START, f"at the start of {named}")
            return Breakpoint((key or "") + END, f"at the end of {named}")
        if span.name == "SubQuery.Collect":
            inside = (each for each in spans.of_run(entry.number) if each.parent == span.id)
            key = next(filter(None, (each.attributes.get("frlm.place") for each in inside)), None)
        if key:
            when = "after" if span.name in ("Env.Exec", "Run.Decode") else "at"
            return Breakpoint(key, f"{when} {named}")
        if not 0 < (span.parent or 0) < span.id:
            raise UsageError(f"{named} of run {entry.run} belongs to no session")
        span = load(span.parent or 0)
