"""The bridge between trio's tasks and the one thread that runs the engine."""

import threading
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import trio

from frlm_protocol.calls import Failure, Kind, ModelInfo, Outcome, Reply, Request
from frlm_worker.models.backend import Score
from frlm_worker.models.local.manifest import Manifest


@dataclass(eq=False)
class _Call:
    request: Request
    claimed: str | None = None  # an answer to score
    done: trio.Event = field(default_factory=trio.Event)
    outcome: Outcome | Score | None = None

    def finish(self, outcome: Outcome | Score) -> None:
        self.outcome = self.outcome or outcome
        self.done.set()


class LocalBackend:
    """The first call starts the thread. If the thread fails, so do its calls, and the next
    call starts another.
    """

    def __init__(self, info: ModelInfo, folder: Path, manifest: Manifest) -> None:
        self.info = info
        self._folder = folder
        self._manifest = manifest
        self._pending: set[_Call] = set()  # the thread drops a call that is no longer here
        self._inbox: SimpleQueue[_Call | None] | None = None  # None in it tells the thread to end
        self._stopped = trio.Event()
        self._closed = False

    async def complete(self, request: Request) -> Outcome:
        outcome = await self._call(_Call(request))
        assert not isinstance(outcome, Score)
        return outcome

    async def score(self, request: Request, answer: str) -> Score | Failure:
        outcome = await self._call(_Call(request, answer))
        assert not isinstance(outcome, Reply)
        return outcome

    async def _call(self, call: _Call) -> Outcome | Score:
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._closed:
            return Failure(Kind.BROKEN, f"{self.info.name} was closed")
        self._pending.add(call)
        try:
            (self._inbox or self._start()).put(call)
            await call.done.wait()
        finally:
            self._pending.remove(call)
        assert call.outcome is not None
        return call.outcome

    async def aclose(self) -> None:
        """Waits for the pass in progress: a process that exits in the middle of one can crash."""
        self._closed = True
        if self._inbox is not None:
            self._inbox.put(None)
            with trio.CancelScope(shield=True):
                await self._stopped.wait()

    def _start(self) -> SimpleQueue[_Call | None]:
        inbox: SimpleQueue[_Call | None] = SimpleQueue()
        token = trio.lowlevel.current_trio_token()
        threading.Thread(target=self._run, args=(inbox, token), name="frlm-engine").start()
        self._inbox, self._stopped = inbox, trio.Event()
        return inbox

    def _run(self, inbox: SimpleQueue[_Call | None], token: trio.lowlevel.TrioToken) -> None:
        reason = "was closed"
        try:
            self._serve(inbox, token)
        except BaseException as error:  # a panic in a Rust library is not an Exception
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            reason = f"failed ({cause:.300}); if it goes on, delete {self._folder} to rebuild it"
        token.run_sync_soon(self._on_stop, Failure(Kind.BROKEN, f"{self.info.name} {reason}"))

    def _serve(self, inbox: SimpleQueue[_Call | None], token: trio.lowlevel.TrioToken) -> None:
        from frlm_worker.models.local.engine import Engine

        engine = Engine(self._folder, self._manifest, self.info.window_tokens)
        while True:
            while not (engine.busy and inbox.empty()):
                if (call := inbox.get()) is None:
                    return
                if call in self._pending:
                    finish = partial(_hand_back, token, call)
                    wanted = partial(self._pending.__contains__, call)
                    engine.submit(call.request, finish, wanted, call.claimed)
            engine.advance()

    def _on_stop(self, failure: Failure) -> None:
        self._inbox = None
        self._stopped.set()
        for call in self._pending:
            call.finish(failure)


def _hand_back(token: trio.lowlevel.TrioToken, call: _Call, outcome: Outcome | Score) -> None:
    token.run_sync_soon(call.finish, outcome)
