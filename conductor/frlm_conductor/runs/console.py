"""The conversation with one sandbox: run a cell, and serve what it asks for until it is done."""

from collections.abc import Awaitable, Callable

import trio

from frlm_conductor.nodes.hosts import HostedSandbox, SandboxDied
from frlm_conductor.runs.caller import CANCELLED
from frlm_conductor.runs.lookups import Lookups
from frlm_conductor.runs.places import Places
from frlm_conductor.runs.shared import Diverged, Shared
from frlm_conductor.runs.subqueries import SubQueries
from frlm_protocol import sessions
from frlm_protocol.calls import Failure
from frlm_traces.tracing import Span

_MAX_OPEN_CHILDREN = 256
# A large `Submit` is taken in slices, so that heartbeats and other runs get their turn.
_SLICE_CALLS = 64

Value = str | Failure
Recurse = Callable[[sessions.Recurse, Span], Callable[[], Awaitable[Value]]]


class Console:
    def __init__(
        self,
        shared: Shared,
        sandbox: HostedSandbox,
        places: Places,
        lookups: Lookups,
        recurse: Recurse,
        nursery: trio.Nursery,
    ) -> None:
        self.sub_queries = SubQueries(shared, places, sandbox)
        self._shared = shared
        self._sandbox = sandbox
        self._lookups = lookups
        self._recurse = recurse
        self._nursery = nursery
        self._children: dict[int, trio.CancelScope] = {}

    async def execute(self, cell: sessions.Exec, span: Span) -> sessions.CellDone:
        """Raises SandboxDied, SandboxError or Diverged."""
        self._sandbox.post(cell)
        while True:
            match message := await self._sandbox.receive():
                case sessions.Submit(calls, held):
                    self.sub_queries.expect(held)
                    await self.sub_queries.confirm(calls)
                    for start in range(0, len(calls), _SLICE_CALLS):
                        self.sub_queries.submit(calls[start : start + _SLICE_CALLS], span)
                        await trio.lowlevel.checkpoint()
                case sessions.Cancel(ids):
                    for each in ids:
                        self.sub_queries.cancel(each)
                        if each in self._children:
                            self._children[each].cancel()
                case sessions.BatchStarted():
                    self.sub_queries.start_batch(message, span)
                case sessions.BatchEnded(batch):
                    self.sub_queries.end_batch(batch)
                case sessions.Recurse():
                    self._start_child(message, span)
                case sessions.Lookup():
                    self._sandbox.post(await self._lookups.answer(message, span))
                case sessions.Buffer(key, preview):
                    note = span.child("Env.SetContext", {})
                    note.payloads.update(key=key.encode(), value=preview.encode())
                    note.end()
                case sessions.Emit(row, orders):
                    self._shared.output.add(row, orders, span)
                case sessions.Diverged(why):
                    raise Diverged(why)
                case sessions.CellDone():
                    return message

    def _start_child(self, asked: sessions.Recurse, cell: Span) -> None:
        if len(self._children) >= _MAX_OPEN_CHILDREN or asked.id in self._children:
            raise SandboxDied("the sandbox was ended: it had too many child runs open")
        self._children[asked.id] = trio.CancelScope()
        # The child takes its place now, since trio starts tasks in no set order.
        child = self._recurse(asked, self.sub_queries.parent_of(asked.batch, cell))
        self._nursery.start_soon(self._await_child, asked.id, child)

    async def _await_child(self, child_id: int, child: Callable[[], Awaitable[Value]]) -> None:
        value: Value = CANCELLED
        with self._children[child_id]:
            value = await child()
        del self._children[child_id]
        order = self._shared.next_order()
        self._sandbox.post(sessions.Results([sessions.Result(child_id, order, value)]))
