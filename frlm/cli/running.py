"""Commands that start a run."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import click

from frlm.cli import options
from frlm.cli.terminal import json_flag, say, show_json, until_signalled

if TYPE_CHECKING:
    from frlm.client import Client, OnEvent
    from frlm.result import Result

_EXIT_STATUS = {"complete": 0, "failed": 1, "partial": 3}


@click.command()
@click.argument("question")
@click.argument("paths", nargs=-1, required=True)
@click.option("--program", metavar="NAME", help="A built-in program, instead of the root loop.")
@options.run
@json_flag
def ask(
    question: str, paths: tuple[str, ...], as_json: bool, no_sandbox: bool, **given: Any
) -> int:
    """Answer a question about files and folders.

    With --root, that model writes the program. Without, the built-in `qa` searches and reads.

    \b
    Examples:
      frlm ask "When does the lease end?" contracts/
      frlm ask "Which outages mention DNS?" logs/ --root openai:gpt-5
    """
    return follow(
        lambda client, on_event: client.ask(question, *paths, on_event=on_event, **given),
        as_json=as_json,
        no_sandbox=no_sandbox,
        no_answer="The text does not say.",
    )


@click.command()
@click.argument("program")
@click.argument("paths", nargs=-1)
@click.option("--query", default="", metavar="TEXT", help="What the program sees as `query`.")
@options.run
@json_flag
def run(program: str, paths: tuple[str, ...], as_json: bool, no_sandbox: bool, **given: Any) -> int:
    """Run your own program over files and folders.

    \b
    Example:
      frlm run examples/map_reduce.py reports/ --query "What went wrong?"
    """
    return follow(
        lambda client, on_event: client.run(program, *paths, on_event=on_event, **given),
        as_json=as_json,
        no_sandbox=no_sandbox,
    )


def follow(
    act: Callable[["Client", "OnEvent"], Awaitable["Result"]],
    *,
    as_json: bool,
    no_sandbox: bool,
    no_answer: str | None = None,
) -> int:
    """Shows a run's progress and then its result, and gives the exit status."""
    from frlm.cli.progress import Display
    from frlm.cli.report import report
    from frlm.client import connect

    async def main() -> "Result":
        async with connect(sandbox=not no_sandbox) as client:
            return await act(client, display)

    with Display() as display:
        result = until_signalled(main)
    if result is None:
        say("Stopped.")
        raise click.Abort
    if as_json:
        show_json(result.to_dict())
    report(result, display, no_answer, answer=not as_json)
    return _EXIT_STATUS[result.status]


COMMANDS = (ask, run)
