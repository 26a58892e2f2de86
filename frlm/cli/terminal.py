"""Writing to a terminal, where text from files, models and peers must stay text."""

import errno
import io
import json
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

import click

from frlm.printable import inert, one_line
from frlm_protocol.errors import Refused, UsageError, WrongVersion

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

    from frlm.client.client import Client

T = TypeVar("T")

_json_shown = threading.Event()

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class _StandardStream(io.FileIO):
    """Drops what cannot be written, and remembers why, so that this harms no run."""

    error: OSError | None = None

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.error = error
            return memoryview(data).nbytes


def guard_streams() -> Callable[[], bool]:
    """Gives a check for the end: whether all reached stdout. If not, it says so on stderr."""
    # One that is closed gets a file that refuses writes, or the journal could get its number.
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdin = sys.stdin or open(0, closefd=False)  # noqa: SIM115
    out, err = (_StandardStream(number, "w", closefd=False) for number in (1, 2))
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            io.BufferedWriter(raw),
            getattr(old, "encoding", "utf-8"),
            getattr(old, "errors", "replace"),
            line_buffering=True,
        )
        for raw, old in ((out, sys.stdout), (err, sys.stderr))
    )

    def is_written() -> bool:
        sys.stdout.flush()
        if out.error and out.error.errno != errno.EPIPE:  # then its reader has had enough
            why = "it is closed" if out.error.errno == errno.EBADF else out.error.strerror
            say(f"frlm: cannot write to stdout: {why}. `frlm attach RUN` prints an answer again.")
        return out.error is None

    return is_written


def show(text: str) -> None:
    """Prints to stdout, which is for a command's result."""
    click.echo(inert(text))


def say(text: str) -> None:
    """Prints to stderr, which is for messages to the person."""
    click.echo(inert(text), file=sys.stderr)


def show_json(value: object) -> None:
    from msgspec import to_builtins

    click.echo(json.dumps(to_builtins(value), indent=2))
    _json_shown.set()


def has_shown_json() -> bool:
    """Whether stdout has its JSON value already. A second one would make it invalid."""
    return _json_shown.is_set()


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [list(header), *([one_line(str(cell), 80) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def until_signalled(main: Callable[[], Awaitable[T]]) -> T | None:
    """Runs `main` under trio. Ctrl-C or SIGTERM cancels it, and then the result is None."""
    import signal

    import trio

    from frlm_protocol.tasks import background

    async def watch(scope: trio.CancelScope) -> None:
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            await anext(signals)
        # A second Ctrl-C does not wait for the tidying up.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        scope.cancel()

    async def both() -> T | None:
        async with background() as nursery:
            nursery.start_soon(watch, nursery.cancel_scope)
            return await main()
        return None

    return trio.run(both)


def serve_node(main: Callable[[], Awaitable[None]]) -> None:
    """Ends in a way that tells a service manager not to start a node again once it is refused."""
    try:
        until_signalled(main)
    except WrongVersion:
        raise  # the conductor may be the one that is upgraded
    except Refused as error:
        # launchd gives an agent its label here, and starts it again after any status but 0.
        if not os.environ.get("XPC_SERVICE_NAME", "").startswith("frlm."):
            raise UsageError(str(error)) from None
        say(f"frlm: {error}")


def with_client(act: Callable[["Client"], Awaitable[T]], *, here: bool = False) -> T:
    from frlm.client.connecting import connect

    async def main() -> list[T]:
        async with connect(here=here) as client:
            return [await act(client)]

    if (done := until_signalled(main)) is None:
        raise click.Abort
    return done[0]


def log_to_stderr(*loggers: str) -> None:
    import logging

    class Inert(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return inert(super().format(record))

    handler = logging.StreamHandler()
    handler.setFormatter(Inert("%(asctime)s %(message)s", "%H:%M:%S"))
    logging.getLogger("frlm").addHandler(handler)
    for name in loggers:
        logging.getLogger(name).setLevel(logging.INFO)
