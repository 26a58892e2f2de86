"""The bridge between trio's tasks and the one thread that loads, runs and closes an engine.

An MLX stream belongs to the thread that made it, so none of this work may go to a pool.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from queue import SimpleQueue
from typing import Generic, Protocol, TypeVar

import trio
from msgspec import Struct, field

from frlm_protocol.calls import Failure, Kind, Outcome, Request
from frlm_protocol.errors import FrlmError, ModelError
from frlm_worker.models.backend import Score

Finish = Callable[[Outcome | Score], None]
Wanted = Callable[[], bool]


class Steppable(Protocol):
    @property
    def busy(self) -> bool: ...

    def submit(self, request: Request, finish: Finish, wanted: Wanted) -> None:
        """`finish` is called once, unless `wanted` turns false first."""

    def advance(self) -> None:
        """Does a bounded round of work."""


EngineT = TypeVar("EngineT", bound=Steppable)


class _Call(Struct, Generic[EngineT], eq=False):
    submit: Callable[[EngineT, Finish, Wanted], None]
    done: trio.Event = field(default_factory=trio.Event)
    outcome: Outcome | Score | None = None

    def finish(self, outcome: Outcome | Score) -> None:
        self.outcome = self.outcome or outcome
        self.done.set()


_Inbox = SimpleQueue[_Call[EngineT] | None]  # None in it tells the thread to end


class ThreadedBackend(ABC, Generic[EngineT]):
    """If the thread dies, its calls fail at once, and the next call loads the model on another."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._token = trio.lowlevel.current_trio_token()
        self._pending: set[_Call[EngineT]] = set()  # the thread drops a call that is not here
        self._inbox: _Inbox[EngineT] | None = None
        self._settled = trio.Event()  # the first thread has loaded the model, or died
        self._stopped = trio.Event()
        self._error: FrlmError | None = None
        self._closed = False

    @abstractmethod
    def _open_engine(self) -> AbstractContextManager[EngineT]:
        """Runs on the thread, so the heavy imports belong here."""

    @abstractmethod
    def _describe_crash(self, cause: str) -> str:
        """What follows the model's name in the message."""

    async def start(self) -> None:
        """Loads the model now, which the first call would otherwise do."""
        self._spawn()
        await self._settled.wait()
        if self._error:
            raise self._error

    async def complete(self, request: Request) -> Outcome:
        outcome = await self._call(
            lambda engine, finish, wanted: engine.submit(request, finish, wanted)
        )
        assert not isinstance(outcome, Score)
        return outcome

    async def aclose(self) -> None:
        """Waits for the round in progress: a process that exits in the middle of one can crash."""
        self._closed = True
        if self._inbox is not None:
            self._inbox.put(None)
            with trio.CancelScope(shield=True):
                await self._stopped.wait()

    async def _call(self, submit: Callable[[EngineT, Finish, Wanted], None]) -> Outcome | Score:
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._closed:
            return Failure(Kind.BROKEN, f"{self._name} was closed")
        call = _Call(submit)
        self._pending.add(call)
        try:
            (self._inbox or self._spawn()).put(call)
            await call.done.wait()
        finally:
            self._pending.remove(call)
        assert call.outcome is not None
        return call.outcome

    def _spawn(self) -> _Inbox[EngineT]:
        inbox: _Inbox[EngineT] = SimpleQueue()
        threading.Thread(target=self._run, args=(inbox,), name="frlm-engine").start()
        self._inbox, self._stopped = inbox, trio.Event()
        return inbox

    def _run(self, inbox: _Inbox[EngineT]) -> None:
        error: FrlmError = ModelError(f"{self._name} was closed")
        try:
            with self._open_engine() as engine:
                self._token.run_sync_soon(self._settled.set)
                self._serve(engine, inbox)
        except FrlmError as explained:
            error = type(explained)(*explained.args)  # its traceback would keep the weights alive
        except BaseException as crash:  # a panic in a Rust library is not an Exception
            cause = " ".join(f"{type(crash).__name__}: {crash}".split())
            error = ModelError(f"{self._name} {self._describe_crash(f'{cause:.300}')}")
        self._token.run_sync_soon(self._on_stop, error)

    def _serve(self, engine: EngineT, inbox: _Inbox[EngineT]) -> None:
        while True:
            while not (engine.busy and inbox.empty()):
                if (call := inbox.get()) is None:
                    return
                if call in self._pending:
                    finish = partial(self._hand_back, call)
                    call.submit(engine, finish, partial(self._pending.__contains__, call))
            engine.advance()

    def _hand_back(self, call: _Call[EngineT], outcome: Outcome | Score) -> None:
        self._token.run_sync_soon(call.finish, outcome)

    def _on_stop(self, error: FrlmError) -> None:
        self._inbox, self._error = None, error
        self._settled.set()
        self._stopped.set()
        for call in self._pending:
            call.finish(Failure(Kind.BROKEN, str(error)))
