"""`ask` and `run` as plain calls. Each has a thread of its own, so a running event loop is fine."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from typing import Any, TypeVar

import trio

from frlm.client.client import Client
from frlm.client.connecting import connect
from frlm.client.inputs import PathLike
from frlm.result import Result
from frlm_protocol.runs import Estimate

T = TypeVar("T")


def ask(question: str, *paths: PathLike, no_sandbox: bool = False, **options: Any) -> Result:
    """Answers a question about files and folders, or about `text=`.

    Options have the names of `frlm ask`'s flags, as in `root="openai:gpt-5"` or `max_calls=100`.
    """
    return _block(lambda client: client.ask(question, *paths, **options), no_sandbox)


def run(program: PathLike, *paths: PathLike, no_sandbox: bool = False, **options: Any) -> Result:
    """Runs the program in a file. It takes the options of `ask`, and `query=`."""
    return _block(lambda client: client.run(program, *paths, **options), no_sandbox)


def estimate(query: str, *paths: PathLike, no_sandbox: bool = False, **options: Any) -> Estimate:
    """What `ask` would take, or `run` if `program=` is a `Path`. No model is called."""
    return _block(lambda client: client.estimate(query, *paths, **options), no_sandbox)


def _block(act: Callable[[Client], Awaitable[T]], no_sandbox: bool) -> T:
    scope = trio.CancelScope()
    token: Future[trio.lowlevel.TrioToken] = Future()
    result: Future[T] = Future()

    async def main() -> None:
        token.set_result(trio.lowlevel.current_trio_token())
        try:
            with scope:
                async with connect(sandbox=not no_sandbox) as client:
                    ended = await act(client)
                result.set_result(ended)
        except BaseException as error:
            result.set_exception(error)

    thread = Thread(target=trio.run, args=[main], name="frlm")
    thread.start()
    try:
        return result.result()
    except KeyboardInterrupt:
        with suppress(trio.RunFinishedError):
            token.result().run_sync_soon(scope.cancel)
        raise
    finally:
        thread.join()
