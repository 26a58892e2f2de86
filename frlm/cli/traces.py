"""Commands that read the journal."""

import time

import click

from frlm.cli import options
from frlm.cli.running import follow
from frlm.cli.terminal import json_flag, say, show, show_json, table, with_client


@click.group()
def trace() -> None:
    """Look into past runs. RUN is an id, the start of one, or `last`.

    \b
    Example:
      frlm trace show last
    """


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


@trace.command("show")
@click.argument("run", default="last")
@json_flag
def show_run(run: str, as_json: bool) -> None:
    """Show a run's tree of turns, cells and batches.

    \b
    Example:
      frlm trace show last
    """
    from msgspec.structs import asdict

    from frlm.home import Home
    from frlm_traces.catalog import Catalog
    from frlm_traces.spans import Spans
    from frlm_traces.store import Store
    from frlm_traces.tree import outline

    with Store(Home().path) as store:
        catalog, spans = Catalog(store), Spans(store)
        entry = catalog.find(run)
        summary = catalog.describe(entry)
        if as_json:
            show_json(
                {
                    **asdict(summary),
                    "spans": [span.describe() for span in spans.of_run(entry.number)],
                }
            )
        else:
            show(f"Run {entry.run} {summary.status}: {entry.query or entry.program}")
            show("\n".join(outline(spans, entry.number)))


@trace.command()
@click.argument("run", default="last")
@options.no_sandbox
@json_flag
def replay(run: str, no_sandbox: bool, as_json: bool) -> int:
    """Run a run's code again, with its journal answering in place of every model.

    \b
    Example:
      frlm trace replay last
    """
    return follow(
        lambda client, on_event: client.replay(run, on_event=on_event),
        as_json=as_json,
        no_sandbox=no_sandbox,
        then="trace replay",
    )
