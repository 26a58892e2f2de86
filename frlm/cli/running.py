"""Commands that start, follow or stop a run."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from frlm.cli import completing, options
from frlm.cli.estimates import show_estimate
from frlm.cli.terminal import json_flag, say, show_json, until_signalled, with_client
from frlm.programs import NAMES

if TYPE_CHECKING:
    from frlm.client.client import Client
    from frlm.client.events import Event, OnEvent
    from frlm.result import Result

NO_ANSWER = "No answer was found."
_EXIT_STATUS = {"complete": 0, "failed": 1, "partial": 3}

_estimate = click.option(
    "--estimate", is_flag=True, help="Print calls, tokens, cost and time, without calling a model."
)


@click.command(cls=options.Command)
@click.argument("question")
@click.argument("paths", nargs=-1, shell_complete=completing.paths)
@click.option(
    "--program",
    metavar="NAME",
    shell_complete=completing.words(*NAMES),
    help="A built-in or published program, in place of the one that frlm would choose.",
)
@options.follows
@options.of_a_run()
@_estimate
@options.no_sandbox
@options.detach
@json_flag
def ask(question: str, paths: tuple[str, ...], **given: Any) -> int:
    """Answer a question about files and folders.

    With --root, that model writes the program. Without, the question chooses a built-in one:
    `qa` searches and reads, and with --labels or --gold, `classify` labels each row.

    \b
    Examples:
      frlm ask "When does the lease end?" contracts/
      frlm ask "Which outages mention DNS?" logs/ --root openai:gpt-6-sol
      frlm ask "What is this ticket about?" tickets.xlsx --labels bug,billing --out labelled.xlsx
      frlm ask "And in 2023?" --continue last
    """
    if not (paths or given["follows"] or given["workspace"]):
        raise click.UsageError("Missing argument 'PATHS...'.")
    if given.pop("estimate"):
        return show_estimate(question, paths, given, **_manner(given))
    return follow(
        lambda client, on_event: client.ask(question, *paths, on_event=on_event, **given),
        **_manner(given),
        no_answer=NO_ANSWER,
    )


@click.command(cls=options.Command)
@click.argument("program", shell_complete=completing.paths)
@click.argument("paths", nargs=-1, shell_complete=completing.paths)
@click.option("--query", default="", metavar="TEXT", help="What the program sees as `query`.")
@options.follows
@options.of_a_run()
@_estimate
@options.no_sandbox
@options.detach
@json_flag
def run(program: str, paths: tuple[str, ...], **given: Any) -> int:
    """Run a program over files and folders.

    PROGRAM is a Python file, a folder with a main.py, or a name from `frlm programs`.

    \b
    Examples:
      frlm run examples/map_reduce.py reports/ --query "What went wrong?"
      frlm run triage logs/ --param level=error
    """
    if given.pop("estimate"):
        from frlm.client.programs import is_name

        given["program"] = program if is_name(program) else Path(program)
        return show_estimate(given.pop("query"), paths, given, **_manner(given))
    return follow(
        lambda client, on_event: client.run(program, *paths, on_event=on_event, **given),
        **_manner(given),
    )


@click.command(cls=options.Command)
@click.argument("run", shell_complete=completing.runs)
@click.option("--retry-failed", is_flag=True, help="Ask again where a sub-query had failed.")
@options.of_a_run("models", "market", "limits")
@options.allow_paths
@options.of_a_run("output")
@options.no_sandbox
@options.detach
@json_flag
def resume(run: str, **given: Any) -> int:
    """Go on with a run from its journal, asking only what it has not asked yet.

    It keeps the run's options, but for those that you give.

    \b
    Example:
      frlm resume last --max-calls 50000
    """
    from frlm.cli.stores import was_run_here

    return follow(
        lambda client, on_event: client.resume(run, on_event=on_event, **given),
        **_manner(given),
        here=was_run_here(run),
    )


@click.command(cls=options.Command)
@click.argument("run", shell_complete=completing.runs)
@options.of_a_run("output")
@json_flag
def attach(run: str, out: str | None, overwrite: bool, as_json: bool) -> int:
    """Follow a run to its end, and print its answer. Ctrl-C leaves it going.

    \b
    Example:
      frlm attach last
    """
    return follow(
        lambda client, on_event: client.attach(
            run, out=out, overwrite=overwrite, on_event=on_event
        ),
        as_json=as_json,
        then="attach",
    )


@click.command()
@click.argument("run", shell_complete=completing.runs)
@json_flag
def cancel(run: str, as_json: bool) -> None:
    """Stop a run. What it has done is kept, for `frlm resume`.

    \b
    Example:
      frlm cancel last
    """
    summary = with_client(lambda client: client.cancel(run))
    if as_json:
        show_json(summary)
    if summary.status == "failed":
        say(f"Stopped. Go on with `frlm resume {summary.run}`.")
    else:
        say(f"Run {summary.run} had already ended, {summary.status}.")


def _manner(given: dict[str, Any]) -> dict[str, Any]:
    """Takes out the flags that are the command line's own, and leaves the run's."""
    return {name: given.pop(name) for name in ("as_json", "no_sandbox", "detach")}


def follow(
    act: Callable[["Client", "OnEvent"], Awaitable["Result"]],
    *,
    as_json: bool,
    no_sandbox: bool = False,
    detach: bool = False,
    no_answer: str | None = None,
    then: str = "resume",
    here: bool = False,
    replayed: bool = False,
) -> int:
    """Shows a run's progress and then its result, and gives the exit status.

    `then` is the command that goes on after Ctrl-C.
    """
    from frlm.cli.detaching import Detacher

    detacher = Detacher(as_json=as_json) if detach else None

    from frlm.cli.progress import Display
    from frlm.cli.report import report
    from frlm.cli.saved_files import write_files
    from frlm.client.connecting import connect
    from frlm.client.events import Started

    def on_event(event: "Event") -> None:
        display(event)
        if detacher and isinstance(event, Started):
            display.close()
            detacher.leave(event)

    async def main() -> "Result":
        async with connect(no_sandbox=no_sandbox, here=here) as client:
            client._skip_rows()
            if detach:
                client._detach_runs()
            return await act(client, on_event)

    with Display() as display:
        result = until_signalled(main)
    if result is None:
        stopped = "The run was not stopped." if then == "attach" else "Stopped."
        say(f"{stopped} Go on with `frlm {then} {display.run}`." if display.run else stopped)
        raise click.Abort
    paths: dict[str, str] = {}
    try:
        if not replayed:
            paths = write_files(result)
    finally:  # the answer is shown even if its files cannot be written
        if as_json:
            show_json(result.to_dict() | ({"saved_to": paths} if paths else {}))
        report(result, display, no_answer, answer=not as_json, replayed=replayed)
    return _EXIT_STATUS[result.status]
