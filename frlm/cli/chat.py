"""`frlm chat`: questions in a row, each a follow-up of the last."""

import sys
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from frlm.cli import completing, options
from frlm.cli.running import NO_ANSWER, follow
from frlm.cli.terminal import json_flag, say
from frlm_protocol.errors import FrlmError

if TYPE_CHECKING:
    from frlm.client.client import Client
    from frlm.client.events import OnEvent
    from frlm.result import Result


@click.command(cls=options.Command)
@click.argument("paths", nargs=-1, shell_complete=completing.paths)
@options.follows
@options.of_a_run("models", "routing", "checks", "limits", "reading", "workspace", "other")
@options.no_sandbox
@json_flag
def chat(
    paths: tuple[str, ...], follows: str | None, as_json: bool, no_sandbox: bool, **given: Any
) -> int:
    """Ask one question after another about files and folders. Ctrl-D ends it.

    Each question is a run, which follows the one before and has its own limits.

    \b
    Example:
      frlm chat reports/ --root openai:gpt-6-sol
    """
    if bool(paths or given["workspace"]) == bool(follows):
        raise click.UsageError("Give the paths to talk about, or else --continue RUN.")
    if "-" in paths:
        raise click.UsageError("The questions come from standard input, so the text cannot.")

    async def ask(question: str, client: "Client", on_event: "OnEvent") -> "Result":
        nonlocal follows
        text = () if follows else paths
        result = await client.ask(question, *text, follows=follows, on_event=on_event, **given)
        if result.status != "failed":
            follows, given["workspace"] = result.run, None
        return result

    status = 0
    while question := _next_question():
        with suppress(click.Abort):  # Ctrl-C stops only this question
            act = partial(ask, question)
            try:
                status = follow(act, as_json=as_json, no_sandbox=no_sandbox, no_answer=NO_ANSWER)
            except FrlmError:
                _say_how_to_go_on(follows)
                raise
    _say_how_to_go_on(follows)
    return status


def _say_how_to_go_on(run: str | None) -> None:
    if run:
        say(f"Go on with `frlm chat --continue {run}`.")


def _next_question() -> str | None:
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if sys.stdin.isatty():
                with suppress(ImportError):
                    import readline  # noqa: F401  (gives `input` its editing keys and history)
            if question := input(
                "> " if sys.stdin.isatty() and sys.stdout.isatty() else ""
            ).strip():
                return question
    return None
