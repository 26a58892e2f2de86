"""`ask` and `run` as plain calls, and under asyncio. Each has a thread of its own."""

from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import copy_context
from threading import Thread
from typing import Generic, TypeVar, Unpack, cast

import trio

from frlm.client.client import Client
from frlm.client.connecting import connect
from frlm.client.events import Event, Started, ignore
from frlm.client.inputs import PathLike
from frlm.client.keywords import Options
from frlm.client.rows import Input
from frlm.result import Result
from frlm_protocol.runs import Estimate

T = TypeVar("T")


def ask(
    question: str,
    *paths: Input,
    program: str | None = None,
    no_sandbox: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Answers a question about files, folders and DataFrames, or about `text=`.

    With `root=`, that model writes the program. Otherwise a built-in one runs: `qa`, or the one
    that `program` names. Options have the names of `frlm ask`'s flags, as in `max_calls=100`.

    Bad input raises `UsageError`. A run that fails or has gaps does not raise: see its `status`.
    """
    with _naming_the_run(options):
        return _block(lambda c: c.ask(question, *paths, program=program, **options), no_sandbox)


def run(
    program: PathLike,
    *paths: Input,
    query: str = "",
    no_sandbox: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Runs the program in a file, which sees `query`. In all else it is like `ask`."""
    with _naming_the_run(options):
        return _block(lambda c: c.run(program, *paths, query=query, **options), no_sandbox)


async def aask(
    question: str,
    *paths: Input,
    program: str | None = None,
    no_sandbox: bool = False,
    **options: Unpack[Options],
) -> Result:
    """`ask` under asyncio. Cancelling it stops the run, which can be resumed."""
    return await _await(lambda c: c.ask(question, *paths, program=program, **options), no_sandbox)


async def arun(
    program: PathLike,
    *paths: Input,
    query: str = "",
    no_sandbox: bool = False,
    **options: Unpack[Options],
) -> Result:
    """`run` under asyncio. Cancelling it stops the run, which can be resumed."""
    return await _await(lambda c: c.run(program, *paths, query=query, **options), no_sandbox)


def estimate(
    query: str,
    *paths: Input,
    program: PathLike | None = None,
    no_sandbox: bool = False,
    **options: Unpack[Options],
) -> Estimate:
    """What `ask` would take, or `run` if `program` is a `Path`. No model is called."""
    return _block(lambda c: c.estimate(query, *paths, program=program, **options), no_sandbox)


@contextmanager
def _naming_the_run(options: Options) -> Iterator[None]:
    """Listens in on `options["on_event"]`, so that an interrupt can say how to go on."""
    on_event, notes = options.get("on_event") or ignore, []

    def heard(event: Event) -> None:
        if isinstance(event, Started):
            notes.append(f"The run was stopped. Go on with `frlm resume {event.run}`.")
        on_event(event)

    options["on_event"] = heard
    try:
        yield
    except KeyboardInterrupt as interrupt:
        for note in notes:
            interrupt.add_note(note)
        raise


class _Call(Generic[T]):
    """Runs a client under trio, in a thread of its own."""

    def __init__(self, act: Callable[[Client], Awaitable[T]], no_sandbox: bool) -> None:
        self.ended: Future[T | None] = Future()  # with None if it was cancelled
        self.ended.set_running_or_notify_cancel()
        self._scope = trio.CancelScope()
        self._token: Future[trio.lowlevel.TrioToken] = Future()
        # The caller's context tells a notebook which cell `on_event` prints to.
        arguments = [trio.run, self._main, act, no_sandbox]
        self.thread = Thread(target=copy_context().run, args=arguments, name="frlm")
        self.thread.start()

    def cancel(self) -> None:
        with suppress(trio.RunFinishedError):
            self._token.result().run_sync_soon(self._scope.cancel)

    async def _main(self, act: Callable[[Client], Awaitable[T]], no_sandbox: bool) -> None:
        self._token.set_result(trio.lowlevel.current_trio_token())
        result = None
        try:
            with self._scope:
                async with connect(no_sandbox=no_sandbox) as client:
                    result = await act(client)
            self.ended.set_result(result)
        except BaseException as error:
            self.ended.set_exception(error)


def _block(act: Callable[[Client], Awaitable[T]], no_sandbox: bool) -> T:
    call = _Call(act, no_sandbox)
    try:
        return cast(T, call.ended.result())
    except KeyboardInterrupt:
        call.cancel()
        raise
    finally:
        call.thread.join()


async def _await(act: Callable[[Client], Awaitable[T]], no_sandbox: bool) -> T:
    import asyncio

    loop = asyncio.get_running_loop()  # before a run starts, since it raises under trio
    call = _Call(act, no_sandbox)
    try:
        return cast(T, await asyncio.wrap_future(call.ended))
    except asyncio.CancelledError:
        call.cancel()
        raise
    finally:
        await loop.run_in_executor(None, call.thread.join)
