"""One session's look-ahead: it hears of the program's steps, and runs scouts while it waits."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

import trio
from msgspec.structs import replace

from frlm_conductor.contexts.context import Context
from frlm_conductor.nodes.hosts import HostedSandbox, SandboxDied, SandboxLost
from frlm_conductor.runs.ahead.asking import Asking, EarlyExecutor
from frlm_conductor.runs.ahead.early_calls import only_asks
from frlm_conductor.runs.ahead.history import MAX_BYTES, History
from frlm_conductor.runs.ahead.reach import Reach
from frlm_conductor.runs.ahead.scout import Scout, Step
from frlm_conductor.runs.lookups import Lookups
from frlm_conductor.runs.parts import RunParts
from frlm_conductor.runs.state import Answer
from frlm_protocol import sessions
from frlm_protocol.errors import FrlmError, SandboxError
from frlm_protocol.tasks import background
from frlm_traces.spans import split_key
from frlm_traces.staging import Staging
from frlm_traces.store import Store
from frlm_traces.tracing import Span, Trace

_AFTER_ALL = 2**62  # the order of a result that the program has yet to get

OpenSandbox = Callable[[Span], AbstractAsyncContextManager[HostedSandbox]]
# Given the run that it is to be a child of, and the store for its text.
TryChild = Callable[[RunParts, Store, sessions.Recurse, str, Span], Awaitable[object]]


@dataclass
class _Cell:
    code: sessions.Exec
    span: Span
    asking: Asking
    reach: Reach = field(default_factory=Reach)
    scout: trio.CancelScope = field(default_factory=trio.CancelScope)
    scout_started: float | None = None  # None once it has caught up
    trials: dict[str, tuple[trio.CancelScope, EarlyExecutor]] = field(default_factory=dict)
    missed: tuple[str, float] | None = None  # the step that the program waits for, and since when


class LookAhead:
    def __init__(
        self,
        run: RunParts,
        path: str,
        context: Context,
        opened: sessions.Open,
        open_sandbox: OpenSandbox,
        try_child: TryChild,
        nursery: trio.Nursery,
        cleanup: AsyncExitStack,
    ) -> None:
        """`cleanup` must outlast the nursery's tasks."""
        self._run = run
        self._path = path
        self._context = context
        self._opened = replace(opened, is_scout=True, journalled=True, saves_written=False)
        self._open_sandbox = open_sandbox
        self._try_child = try_child
        self._nursery = nursery
        self._cleanup = cleanup
        self._history: History | None = History()  # None: it is off
        self._cell: _Cell | None = None
        self._stepped = trio.lowlevel.ParkingLot()

    # What the program does.

    def start_cell(self, code: sessions.Exec, span: Span) -> None:
        self._cell = _Cell(code, span, Asking(self._run, span))

    def end_cell(self, done: sessions.CellDone | None = None) -> None:
        cell, self._cell = self._cell, None
        if cell:
            cell.scout.cancel()
            for key in list(cell.trials):
                _end_trial(cell, key)
            cell.asking.close()
            if done and self._history:
                self._history.add_cell(cell.code, done)

    def asked(self, key: str) -> bool:
        """Call it before the step is started. Gives whether it was foreseen."""
        if not (self._history and (cell := self._cell)):
            return True
        self._history.results[key] = None
        self._stepped.unpark_all()
        _end_trial(cell, key)
        return cell.reach.asked(key) or key in cell.asking.early_calls.waiting

    def waits_for(self, key: str) -> None:
        """That step was not foreseen, and the program has no other under way."""
        run, cell = self._run, self._cell
        if not (self._history and cell and run.may_ask_early()) or run.replay.is_rebuilding:
            return
        if self._nursery.cancel_scope.cancel_called:
            return  # the session is ending, and its nursery may have closed
        cell.missed = key, trio.current_time()
        if cell.reach.missed():
            cell.scout.cancel()
            cell.scout = trio.CancelScope()
            self._nursery.start_soon(self._scout, cell, self._history, cell.scout)

    def answered(self, key: str, result: sessions.Result) -> None:
        if (cell := self._cell) and cell.missed and cell.missed[0] == key:
            cell.reach.waited(trio.current_time() - cell.missed[1])
        if self._history:
            self._history.add_result(key, result)
            self._check_size(self._history)

    def found(self, question: sessions.Question, found: sessions.Found) -> None:
        if self._history:
            self._history.add_found(question, found)
            self._check_size(self._history)

    # Scouts.

    async def _scout(self, cell: _Cell, history: History, scope: trio.CancelScope) -> None:
        run, span = self._throwaway(EarlyExecutor(cell.asking), cell)
        lookups = Lookups(run, self._path, self._context)
        with scope:
            cell.scout_started = trio.current_time()
            try:
                async with self._open_sandbox(cell.span) as sandbox:
                    sandbox.post(self._opened)
                    scout = Scout(sandbox, self._path, history, lookups, span)
                    for earlier in history.cells:
                        await scout.execute(earlier, None)
                    await scout.execute(cell.code, partial(self._foresee, cell, history))
            except (SandboxDied, SandboxError) as error:
                self._turn_off(f"its second sandbox failed: {error}")
            except (SandboxLost, FrlmError):
                pass  # the program meets the same, if it matters
            if not scope.cancel_called:
                cell.reach.scout_ended()

    async def _foresee(
        self, cell: _Cell, history: History, step: Step, key: str, in_doubt: bool
    ) -> sessions.Result | None:
        """Sends the step ahead once the reach allows. Gives its result if that is in already."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if cell.scout_started is not None:
            cell.reach.caught_up(trio.current_time() - cell.scout_started)
            cell.scout_started = None
        run = self._run
        if early_call := cell.asking.early_calls.waiting.get(key):
            if early_call.ahead and isinstance(value := early_call.ahead.value, Answer):
                worker = value.provenance.worker
                return sessions.Result(0, _AFTER_ALL, value.text, worker, value.confidence)
            return None
        if cell.reach.has_sent(key) or not self._is_worth_asking(step, key):
            return None
        while key not in history.results:
            if isinstance(step, sessions.Recurse):
                has_room = run.may_ask_early()
            else:
                has_room = run.may_ask_early(step.request, run.policy(step.policy))
            if cell.reach.may_send(key, in_doubt=in_doubt, has_room=has_room):
                self._send(cell, step, key)
                return None
            await self._stepped.park()
            await trio.lowlevel.checkpoint_if_cancelled()
        return history.results[key]

    def _is_worth_asking(self, step: Step, key: str) -> bool:
        run = self._run
        if isinstance(step, sessions.Recurse):
            return True
        if step.claimed is not None or not only_asks(step.request) or run.refusal(step):
            return False
        return not any(each and each.at([key])[0] for each in (run.recording, run.earlier))

    def _send(self, cell: _Cell, step: Step, key: str) -> None:
        if isinstance(step, sessions.Recurse):
            cell.trials[key] = trial = trio.CancelScope(), EarlyExecutor(cell.asking)
            self._nursery.start_soon(self._try, cell, step, key, *trial)
        else:
            route, policy, shareable = self._run.terms(step)
            cell.asking.ask(key, step.request, route, policy, shareable=shareable)

    async def _try(
        self,
        cell: _Cell,
        asked: sessions.Recurse,
        key: str,
        scope: trio.CancelScope,
        executor: EarlyExecutor,
    ) -> None:
        run, span = self._throwaway(executor, cell)
        with scope, suppress(FrlmError):
            async with background() as nursery:
                nursery.start_soon(run.journal.keep_committing)
                await self._try_child(run, self._texts, asked, key, span)

    def _throwaway(self, executor: EarlyExecutor, cell: _Cell) -> tuple[RunParts, Span]:
        run = self._run.throwaway(executor)
        trace = Trace(split_key(cell.span.key)[0], run.journal)
        return run, trace.start("Run.Init", {})

    @cached_property
    def _texts(self) -> Store:
        """The text of a child that is only tried stays out of the journal."""
        route = self._run.routes.usual
        staging = Staging(self._run.services.store, route.client, f"{route.run} ahead")
        return self._cleanup.enter_context(staging)

    def _check_size(self, history: History) -> None:
        if history.is_full:
            self._turn_off(f"the program's answers came to over {MAX_BYTES >> 20} MiB")

    def _turn_off(self, why: str) -> None:
        self._history, self._run.state.look_ahead_off = None, why
        if self._cell:
            self._cell.scout.cancel()


def _end_trial(cell: _Cell, key: str) -> None:
    if trial := cell.trials.pop(key, None):
        scope, executor = trial
        scope.cancel()
        executor.is_over = True
