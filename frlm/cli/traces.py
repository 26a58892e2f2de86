"""Commands that read the journal."""

import time

import click

from frlm.cli import options
from frlm.cli.running import follow
from frlm.cli.terminal import json_flag, one_line, plural, say, show, show_json, table, with_client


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
@options.out
@json_flag
def replay(run: str, out: str | None, no_sandbox: bool, as_json: bool) -> int:
    """Run a run's code again, with its journal answering in place of every model.

    \b
    Example:
      frlm trace replay last
    """
    return follow(
        lambda client, on_event: client.replay(run, out=out, on_event=on_event),
        as_json=as_json,
        no_sandbox=no_sandbox,
        then="trace replay",
    )


@trace.command()
@click.argument("run", default="last")
@json_flag
def verify(run: str, as_json: bool) -> int:
    """Check a run's seal, texts, signatures, attestations and receipts, offline.

    \b
    Example:
      frlm trace verify last
    """
    from frlm.home import Home
    from frlm_traces.catalog import Catalog
    from frlm_traces.store import Store
    from frlm_traces.verify import verify_run

    home = Home()
    with Store(home.path) as store:
        report = verify_run(store, Catalog(store).find(run), home.key().public)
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
            f"Unchecked, for want of a span that they rest on: {plural(report.unchecked, 'span')}."
        )
    if report.sealed_by:
        whose = "this machine's conductor" if report.own_key else "ANOTHER conductor"
        show(f"Sealed by {whose}, with the key {report.sealed_by}.")
    return 0 if report.intact else 1
