"""`ask` and `run` as plain calls. Each has a thread of its own, so a running event loop is fine."""

from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import copy_context
from threading import Thread
from typing import TypeVar, Unpack

import trio

from frlm.client.client import Client
from frlm.client.connecting import connect
from frlm.client.events import Event, Started, ignore
from frlm.client.inputs import PathLike
from frlm.client.keywords import Options
from frlm.result import Result
from frlm_protocol.runs import Estimate

T = TypeVar("T")


def ask(
    question: str,
    *paths: PathLike,
    program: str | None = None,
    no_sandbox: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Answers a question about files and folders, or about `text=`.

    With `root=`, that model writes the program. Otherwise a built-in one runs: `qa`, or the one
    that `program` names. Options have the names of `frlm ask`'s flags, as in `max_calls=100`.

    Bad input raises `UsageError`. A run that fails or has gaps does not raise: see its `status`.
    """
    with _naming_the_run(options):
        return _block(lambda c: c.ask(question, *paths, program=program, **options), no_sandbox)


def run(
    program: PathLike,
    *paths: PathLike,
    query: str = "",
    no_sandbox: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Runs the program in a file, which sees `query`. In all else it is like `ask`."""
    with _naming_the_run(options):
        return _block(lambda c: c.run(program, *paths, query=query, **options), no_sandbox)


def estimate(
    query: str,
    *paths: PathLike,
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


def _block(act: Callable[[Client], Awaitable[T]], no_sandbox: bool) -> T:
    scope = trio.CancelScope()
    token: Future[trio.lowlevel.TrioToken] = Future()
    result: Future[T] = Future()

    async def main() -> None:
        token.set_result(trio.lowlevel.current_trio_token())
        try:
            with scope:
                async with connect(no_sandbox=no_sandbox) as client:
                    ended = await act(client)
                result.set_result(ended)
        except BaseException as error:
            result.set_exception(error)

    # The caller's context tells a notebook which cell `on_event` prints to.
    thread = Thread(target=copy_context().run, args=[trio.run, main], name="frlm")
    thread.start()
    try:
        return result.result()
    except KeyboardInterrupt:
        with suppress(trio.RunFinishedError):
            token.result().run_sync_soon(scope.cancel)
        raise
    finally:
        thread.join()
