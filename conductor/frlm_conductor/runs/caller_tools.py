"""Passes a program's calls of the caller's own functions to the client that serves them."""

import math
from collections.abc import Sequence

import trio
from msgspec import Struct, field

from frlm_protocol import control
from frlm_protocol.errors import FrlmError, UsageError
from frlm_protocol.runs import Tool
from frlm_protocol.sessions import CallTool

CALLER_WAIT_S = 10.0


class _OpenCall(Struct):
    asked: CallTool
    outcome: str | None = None
    ended: trio.Event = field(default_factory=trio.Event)


class CallerTools:
    """One run's calls of the caller's functions."""

    def __init__(self, tools: Sequence[Tool] = ()) -> None:
        self._gone = {tool.name for tool in tools if tool.is_gone}
        self.servers = 0  # clients that are taking them
        self._send, self.calls = trio.open_memory_channel[_OpenCall](math.inf)

    async def call(self, asked: CallTool) -> str:
        """Raises FrlmError, which ends the run, if the caller has gone."""
        if asked.name in self._gone:
            raise UsageError(f"the tool {asked.name} was not given for this question")
        self._send.send_nowait(call := _OpenCall(asked))
        try:
            while not call.ended.is_set():
                with trio.move_on_after(CALLER_WAIT_S):
                    await call.ended.wait()
                if not self.servers:
                    break
        finally:
            call.ended.set()
        if call.outcome is None:
            raise FrlmError(
                f"the caller that has the tool {asked.name} has gone; "
                "resume the run from Python, with the same tools="
            )
        return call.outcome


class ToolServer:
    """One client's link, which takes a run's calls one at a time."""

    def __init__(self) -> None:
        self._tools: CallerTools | None = None
        self._call: _OpenCall | None = None

    async def next_call(self, tools: CallerTools) -> control.ToolCall:
        self._tools = tools
        tools.servers += 1
        while self._call is None or self._call.ended.is_set():
            self._call = await tools.calls.receive()
        return control.ToolCall(self._call.asked.name, self._call.asked.arguments)

    def close(self, outcome: str | None = None) -> None:
        """Ends the call that it took last, which has no outcome if the link has closed."""
        if self._call:
            self._call.outcome = outcome
            self._call.ended.set()
        if self._tools:
            self._tools.servers -= 1
        self._tools = self._call = None
