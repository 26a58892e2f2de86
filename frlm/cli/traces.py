"""Commands that read the journal."""

import time
from typing import Any

import click

from frlm.cli import completing, explaining, options, transfers
from frlm.cli.deleting import delete, prune
from frlm.cli.terminal import json_flag, say, show, show_json, table, with_client
from frlm.cli.viewing import view
from frlm.printable import one_line
from frlm_protocol.plurals import plural


@click.group()
def trace() -> None:
    """Look into past runs. RUN is an id, the start of one, or `last`.

    \b
    Example:
      frlm trace show last
    """


trace.add_command(view)


@trace.command("list")
@json_flag
def list_runs(as_json: bool) -> None:
    """List runs, the newest first.

    \b
    Example:
      frlm trace list --json
    """
    runs = with_client(lambda client: client.runs())
    if as_json:
        show_json(runs)
    elif not runs:
        say("No runs yet. Start one with `frlm ask`.")
    else:
        rows = [
            (
                run.run,
                time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)),
                run.status,
                f"{run.usage.calls:,}" if run.usage else "",
                run.query or run.program,
            )
            for run in runs
        ]
        show(table(("RUN", "STARTED", "STATUS", "CALLS", "QUERY"), rows))


@trace.command(cls=options.Command)
@click.argument("run", default="last", shell_complete=completing.runs)
@click.option(
    "--until",
    type=click.IntRange(1, 2**32 - 1),
    metavar="SPAN",
    help="Stop at this span, and open a Python prompt in the sandbox.",
)
@click.option(
    "--program",
    metavar="EDITED.py",
    shell_complete=completing.paths,
    help="Run this instead, as a new run.",
)
@options.of_a_run("models", "market", "limits")
@options.allow_paths
@options.no_sandbox
@options.of_a_run("output")
@json_flag
def replay(run: str, **given: Any) -> int:
    """Run a run's code again, with its journal answering in place of every model.

    With --program, the journal answers the calls that it holds, and models are asked the rest.

    \b
    Examples:
      frlm trace replay last
      frlm trace replay last --until 12
      frlm trace replay last --program edited.py
    """
    from frlm.cli.replaying import replay_run

    return replay_run(run, **given)


@trace.command()
@click.argument("run", default="last", shell_complete=completing.runs)
@json_flag
def verify(run: str, as_json: bool) -> int:
    """Check a run's seal, texts, signatures, attestations and receipts, offline.

    \b
    Example:
      frlm trace verify last
    """
    from frlm.cli.stores import open_run
    from frlm.home import Home
    from frlm_traces.own_keys import own_keys
    from frlm_traces.verify import verify_run

    with open_run(run) as (store, entry):
        report = verify_run(store, entry, Home().key().public)
    report.own_key = report.own_key or report.sealed_by in own_keys(Home().path)
    if as_json:
        show_json(report)
        return 0 if report.intact else 1
    for problem in report.problems:
        where = "Run" if problem.span is None else f"Span {problem.span}"
        show(f"{where}: {one_line(problem.why, 400)}")
    if report.more_problems:
        show(f"… and {report.more_problems:,} more")
    counts = (report.results, report.answers, report.attestations, report.receipts)
    passed = ", ".join(map(plural, counts, ("signed result", "answer", "attestation", "receipt")))
    verdict = "is intact" if report.intact else "does NOT verify"
    show(f"Run {report.run} {verdict}. In {plural(report.spans, 'span')}, these passed: {passed}.")
    if report.unchecked:
        show(
            f"{plural(report.unchecked, 'span')} could not be checked, for want of one that a "
            "crash lost, or of the run that a cached answer came from."
        )
    if report.sealed_by:
        whose = "this machine's conductor" if report.own_key else "ANOTHER conductor"
        show(f"Sealed by {whose}, with the key {report.sealed_by}.")
    return 0 if report.intact else 1


for command in (*explaining.COMMANDS, *transfers.COMMANDS):
    trace.add_command(command)
trace.add_command(delete)
trace.add_command(prune)
