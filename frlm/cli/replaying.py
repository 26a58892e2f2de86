"""`frlm trace replay`: to the end, up to a span, or with an edited program."""

import codeop
import sys
import warnings
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import click
import trio

from frlm.cli.running import follow
from frlm.cli.terminal import say, show, until_signalled
from frlm_protocol.control import Evaluated
from frlm_protocol.errors import UsageError

_LEAVING = ("exit", "quit", "exit()", "quit()")


def replay_run(
    run: str,
    *,
    until: int | None,
    program: str | None,
    allow_paths: bool,
    no_sandbox: bool,
    out: str | None,
    overwrite: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    if until and (program or out or as_json):
        raise UsageError("--until opens a prompt, so it goes with none of --program, --out, --json")
    if program:
        return follow(
            lambda client, on_event: client.rerun(
                run,
                program,
                allow_paths=allow_paths,
                out=out,
                overwrite=overwrite,
                on_event=on_event,
                **flags,
            ),
            as_json=as_json,
            no_sandbox=no_sandbox,
            here=_is_here(run),
        )
    if flag := next((name for name, value in flags.items() if value not in (None, ())), None):
        raise UsageError(f"--{flag.replace('_', '-')} needs --program; a replay asks no model")
    if until:
        return _prompt(run, until, allow_paths=allow_paths, no_sandbox=no_sandbox)
    return follow(
        lambda client, on_event: client.replay(
            run, allow_paths=allow_paths, out=out, overwrite=overwrite, on_event=on_event
        ),
        as_json=as_json,
        no_sandbox=no_sandbox,
        then="trace replay",
        replayed=True,
        here=_is_here(run),
    )


def _prompt(run: str, span: int, *, allow_paths: bool, no_sandbox: bool) -> int:
    from frlm.client.connecting import connect

    async def main() -> bool:
        async with (
            connect(no_sandbox=no_sandbox, here=here) as client,
            client._replay_until(run, span, allow_paths=allow_paths) as (where, evaluate),
        ):
            await _python_prompt(where, evaluate)
        return True

    here = _is_here(run)
    if not until_signalled(main):
        raise click.Abort
    return 0


def _is_here(run: str) -> bool:
    """A machine that has joined a conductor may still hold runs, such as those it imported."""
    from frlm.cli.stores import is_elsewhere
    from frlm.home import Home
    from frlm_traces.store import Store

    home = Home()
    if not home.joined():
        return True
    with Store(home.path) as store:
        return not is_elsewhere(home, store, run)


async def _python_prompt(where: str, evaluate: Callable[[str], Awaitable[Evaluated]]) -> None:
    """The Python prompt of a stopped replay. Lines are gathered here, and run in the sandbox."""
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
    """Reads one whole statement from the user. None at the end of the input."""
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
