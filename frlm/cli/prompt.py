"""The Python prompt of a stopped replay. Lines are gathered here, and run in the sandbox."""

import codeop
import sys
import warnings
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from frlm.cli.terminal import say, show
from frlm_protocol.control import Evaluated

_LEAVING = ("exit", "quit", "exit()", "quit()")


async def converse(where: str, evaluate: Callable[[str], Awaitable[Evaluated]]) -> None:
    say(f"Stopped {where}. This is Python, in the run's sandbox; try SHOW_VARS(). Ctrl-D leaves.")
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 - it gives `input` its editing keys
    while (code := await trio.to_thread.run_sync(_statement, abandon_on_cancel=True)) is not None:
        if code.strip() in _LEAVING:
            return
        done = await evaluate(code.encode(errors="replace").decode())
        if done.output:
            show(done.output.removesuffix("\n"))
        if done.error:
            say(done.error.rstrip())


def _statement() -> str | None:
    """None at the end of the input."""
    lines: list[str] = []
    while not lines or not _is_whole("\n".join(lines)):
        try:
            lines.append(input(("... " if lines else ">>> ") if sys.stdin.isatty() else ""))
        except EOFError:
            return "\n".join(lines) or None
    return "\n".join(lines)


def _is_whole(source: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return codeop.compile_command(source) is not None
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        return True  # the sandbox says what is wrong with it
