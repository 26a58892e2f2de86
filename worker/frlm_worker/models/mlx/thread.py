"""The bridge between trio's tasks and the one thread that imports, loads, runs and closes MLX.

An MLX stream belongs to the thread that made it, so none of this work may go to a pool.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Protocol

import trio

from frlm_protocol.calls import Failure, Kind, ModelInfo, Outcome, Request
from frlm_protocol.errors import FrlmError, ModelError


class Engine(Protocol):
    info: ModelInfo

    @property
    def busy(self) -> bool: ...

    def submit(
        self, request: Request, finish: Callable[[Outcome], None], wanted: Callable[[], bool]
    ) -> None:
        """`finish` is called once, unless `wanted` turns false first."""

    def advance(self) -> None:
        """Does a bounded round of work."""


@dataclass(eq=False)
class _Call:
    request: Request
    done: trio.Event = field(default_factory=trio.Event)
    outcome: Outcome | None = None

    def finish(self, outcome: Outcome) -> None:
        self.outcome = self.outcome or outcome
        self.done.set()


class ThreadedBackend:
    """If the thread dies, its calls fail at once, and the next call loads the model on another."""

    info: ModelInfo

    def __init__(self, name: str, load: Callable[[], AbstractContextManager[Engine]]) -> None:
        self._name = name
        self._load = load
        self._token = trio.lowlevel.current_trio_token()
        self._pending: set[_Call] = set()  # the thread drops a call that is no longer here
        self._inbox: SimpleQueue[_Call | None] | None = None  # None in it tells the thread to end
        self._settled = trio.Event()  # the first thread has loaded the model, or died
        self._stopped = trio.Event()
        self._error: FrlmError | None = None
        self._closed = False

    async def start(self) -> None:
        self._spawn()
        await self._settled.wait()
        if self._error:
            raise self._error

    async def complete(self, request: Request) -> Outcome:
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._closed:
            return Failure(Kind.BROKEN, f"{self._name} was closed")
        call = _Call(request)
        self._pending.add(call)
        try:
            (self._inbox or self._spawn()).put(call)
            await call.done.wait()
        finally:
            self._pending.remove(call)
        assert call.outcome is not None
        return call.outcome

    async def aclose(self) -> None:
        """Waits for the round in progress: a process that exits in the middle of one can crash."""
        self._closed = True
        if self._inbox is not None:
            self._inbox.put(None)
            with trio.CancelScope(shield=True):
                await self._stopped.wait()

    def _spawn(self) -> SimpleQueue[_Call | None]:
        inbox: SimpleQueue[_Call | None] = SimpleQueue()
        threading.Thread(target=self._run, args=(inbox,), name="frlm-mlx").start()
        self._inbox, self._stopped = inbox, trio.Event()
        return inbox

    def _run(self, inbox: SimpleQueue[_Call | None]) -> None:
        error: FrlmError = ModelError(f"{self._name} was closed")
        try:
            with self._load() as engine:
                self.info = engine.info
                self._token.run_sync_soon(self._settled.set)
                self._serve(engine, inbox)
        except FrlmError as explained:
            error = type(explained)(*explained.args)  # its traceback would keep the weights alive
        except BaseException as crash:  # a panic in a Rust library is not an Exception
            cause = " ".join(f"{type(crash).__name__}: {crash}".split())
            error = ModelError(f"{self._name} failed in mlx-lm ({cause:.300})")
        self._token.run_sync_soon(self._on_stop, error)

    def _serve(self, engine: Engine, inbox: SimpleQueue[_Call | None]) -> None:
        while True:
            while not (engine.busy and inbox.empty()):
                if (call := inbox.get()) is None:
                    return
                if call in self._pending:
                    finish = partial(self._hand_back, call)
                    engine.submit(call.request, finish, partial(self._pending.__contains__, call))
            engine.advance()

    def _hand_back(self, call: _Call, outcome: Outcome) -> None:
        self._token.run_sync_soon(call.finish, outcome)

    def _on_stop(self, error: FrlmError) -> None:
        self._inbox, self._error = None, error
        self._settled.set()
        self._stopped.set()
        for call in self._pending:
            call.finish(Failure(Kind.BROKEN, str(error)))
