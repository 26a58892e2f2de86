"""`ask` and `run` as plain calls. Each has a thread of its own, so a running event loop is fine."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from typing import Any

import trio

from frlm.client.client import Client
from frlm.client.connecting import connect
from frlm.client.inputs import PathLike
from frlm.result import Result


def ask(question: str, *paths: PathLike, no_sandbox: bool = False, **options: Any) -> Result:
    """Answers a question about files and folders, or about `text=`.

    Options have the names of `frlm ask`'s flags, as in `root="openai:gpt-5"` or `max_calls=100`.
    """
    return _block(lambda client: client.ask(question, *paths, **options), no_sandbox)


def run(program: PathLike, *paths: PathLike, no_sandbox: bool = False, **options: Any) -> Result:
    """Runs the program in a file. It takes the options of `ask`, and `query=`."""
    return _block(lambda client: client.run(program, *paths, **options), no_sandbox)


def _block(act: Callable[[Client], Awaitable[Result]], no_sandbox: bool) -> Result:
    scope = trio.CancelScope()
    token: Future[trio.lowlevel.TrioToken] = Future()
    result: Future[Result] = Future()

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
