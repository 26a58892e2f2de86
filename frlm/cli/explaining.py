"""`trace show`, `trace why` and `trace diff`: why an answer was wrong, slow or dear."""

import click

from frlm.cli import completing
from frlm.cli.terminal import json_flag, show, show_json
from frlm.printable import one_line
from frlm_protocol.errors import UsageError
from frlm_protocol.plurals import plural

MAX_MATCHES = 20


@click.command("show")
@click.argument("run", default="last", shell_complete=completing.runs)
@click.option("--all", "unfolded", is_flag=True, help="Give every span its own line.")
@json_flag
def show_run(run: str, unfolded: bool, as_json: bool) -> None:
    """Show a run's turns, cells and batches, and what stands out.

    \b
    Example:
      frlm trace show last
    """
    from msgspec.structs import asdict

    from frlm.cli import explanations
    from frlm.cli.stores import open_run
    from frlm_traces.analysis.findings import findings
    from frlm_traces.analysis.steps import read_steps
    from frlm_traces.analysis.tree import outline
    from frlm_traces.catalog import Catalog
    from frlm_traces.spans import Spans

    with open_run(run) as (store, entry):
        spans = Spans(store)
        summary, roots = Catalog(store).describe(entry), read_steps(spans, entry.number)
        lines = outline(spans, entry.number, roots, folded=not unfolded)
        found = findings(store, entry, roots)
        if as_json:
            head = {**asdict(summary), "tree": list(lines), "findings": found}
            described = (span.describe() for span in spans.of_run(entry.number))
            explanations.show_json_with(head, "spans", described)
            return
        stopped_by = entry.result and entry.result.stopped_by
        status = summary.status + (f", stopped by --{stopped_by}" if stopped_by else "")
        show(f"Run {entry.run} {status}: {one_line(entry.query or entry.program, 200)}\n")
        live_from = roots[-1].id if roots and summary.status == "running" else None
        explanations.show_tree(list(lines), live_from)
        explanations.show_findings(found)


@click.command()
@click.argument("run", default="last", shell_complete=completing.runs)
@click.option("--row", type=click.IntRange(1), metavar="N", help="Start from this emitted row.")
@click.option("--grep", metavar="TEXT", help="Search the prompts and replies.")
@click.option("--span", type=click.IntRange(1), metavar="ID", help="Show this span's texts whole.")
@json_flag
def why(run: str, row: int | None, grep: str | None, span: int | None, as_json: bool) -> None:
    """Go from an answer back to its prompts, replies, votes and checks.

    \b
    Example:
      frlm trace why last --row 12
    """
    from frlm.cli import explanations
    from frlm.cli.stores import open_run
    from frlm_traces.analysis.searching import search
    from frlm_traces.analysis.trails import Trails
    from frlm_traces.spans import Spans

    if sum(each is not None for each in (row, grep, span)) > 1:
        raise UsageError("give only one of --row, --grep and --span")
    with open_run(run) as (store, entry):
        trails = Trails(store, entry)
        if grep is None:
            trail = (
                trails.of_span(span) if span else trails.of_row(row) if row else trails.of_answer()
            )
            if as_json:
                show_json(trail)
            else:
                explanations.show_trail(trail, f"Row {row}" if row else "Answer", whole=bool(span))
            return
        matches = search(Spans(store), entry.number, grep, MAX_MATCHES + 1)
        matches, more = matches[:MAX_MATCHES], len(matches) > MAX_MATCHES
        calls = trails.of_span(matches[0].span).calls if matches else []
    if as_json:
        show_json({"run": entry.run, "matches": matches, "more": more, "calls": calls})
    elif not matches:
        show(f"No prompt, reply or cell of run {entry.run} holds {grep!r}.")
    else:
        show(f"{'More than ' * more}{plural(len(matches), 'match')}:")
        for match in matches:
            show(f"{match.span:>7}  {match.where:<8}  {one_line(match.excerpt, 200)}")
        explanations.show_evidence(calls[0], whole=False)


@click.command()
@click.argument("a", shell_complete=completing.runs)
@click.argument("b", default="last", shell_complete=completing.runs)
@json_flag
def diff(a: str, b: str, as_json: bool) -> None:
    """Show where two runs first part, and why.

    \b
    Example:
      frlm trace diff 3f2a last
    """
    from frlm.cli import explanations
    from frlm.cli.stores import require_here
    from frlm.home import Home
    from frlm_traces.analysis import diffing
    from frlm_traces.store import Store

    with Store(Home().path) as store:
        require_here(store, a, b)
        found = diffing.diff(store, a, b)
    if as_json:
        show_json(found)
    else:
        explanations.show_diff(found)


COMMANDS = (show_run, why, diff)
