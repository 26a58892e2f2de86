"""`frlm receipts`: what is owed for the work that this machine's conductor has settled."""

import codecs
import csv
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from datetime import date, datetime
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import click

from frlm.cli import completing, options
from frlm.cli.terminal import json_flag, say, show, show_json, table, until_signalled
from frlm_protocol.errors import UsageError
from frlm_protocol.plurals import plural

_MAX_BAD_LISTED = 20
_NANOS = "_nanos"
_BILLS = ("user", "team", "model")  # these sums have a total, which is what was spent
_DAY = click.DateTime(["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d"])


@click.command(cls=options.Command)
@click.argument("run", required=False, shell_complete=completing.runs)
@click.option(
    "--by",
    type=click.Choice(["run", "worker", "day", *_BILLS]),
    help="What to sum by.  [default: worker]",
)
@click.option("--since", type=_DAY, metavar="YYYY-MM-DD", help="The first day to count, in UTC.")
@click.option("--until", type=_DAY, metavar="YYYY-MM-DD", help="The last day to count.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.csv",
    help="Write each receipt there, or with --by each sum.",
)
@options.of_a_run("overwrite")
@click.option(
    "--publish",
    is_flag=True,
    help="Publish RUN's receipts and attestations, as hashes and amounts.",
)
@click.option("--relay", "relays", metavar="URL", multiple=True, help="For --publish. Repeatable.")
@json_flag
def receipts(
    run: str | None,
    by: str | None,
    since: datetime | None,
    until: datetime | None,
    out: Path | None,
    overwrite: bool,
    publish: bool,
    relays: tuple[str, ...],
    as_json: bool,
) -> int:
    """Sum the signed receipts of one run, or of all.

    \b
    Examples:
      frlm receipts --by user --since 2026-03-01 --until 2026-03-31
      frlm receipts last --out receipts.csv
    """
    from msgspec.structs import asdict

    from frlm.home import Home
    from frlm.outputs.output import write_whole
    from frlm_traces.catalog import Catalog
    from frlm_traces.receipts import GROUPS, Line, Sum, each_line, pruned_lines, sums
    from frlm_traces.store import Store

    if out and out.suffix.lower() != ".csv":
        raise UsageError(f"--out writes CSV, so its name must end in .csv, and {out} does not")
    if (publish or relays) and not (publish and relays and run):
        raise UsageError("to publish, give all three: frlm receipts RUN --publish --relay URL")
    first, last = since.date() if since else date.min, until.date() if until else date.max
    if first > last:
        raise UsageError(f"--since {first} is after --until {last}")
    home, bad = Home(), 0

    def on_bad(run: str, span: int) -> None:
        nonlocal bad
        if (bad := bad + 1) <= _MAX_BAD_LISTED:
            say(f"Left out: span {span} of run {run}, whose receipts are not genuine.")

    columns = (*GROUPS[by or "worker"], *Sum.__struct_fields__)
    with Store(home.path) as store, ExitStack() as held:
        entry = None if run is None else Catalog(store).find(run)
        number, file = entry.number if entry else None, None
        if out:
            inputs = Catalog(store).spec(entry.run).manifest.files() if entry else ()
            file = held.enter_context(write_whole(out, home.path, inputs, overwrite=overwrite))
        lines: Iterable[Line] = each_line(store, home.key().public, number, on_bad)
        if run is None:
            lines = chain(pruned_lines(store), lines)
        days = first.isoformat(), last.isoformat()
        lines = (line for line in lines if days[0] <= line.day <= days[1])
        if file and not by:
            lines = _copied(file, Line.__struct_fields__, lines)
        found = sums(lines, by or "worker")
        rows: list[tuple[Any, ...]] = [
            (*key, *asdict(each).values()) for key, each in found.items()
        ]
        if by in _BILLS:
            columns, rows = (*columns, "total_nanos"), sorted((*r, sum(r[-3:])) for r in rows)
        if file and by:
            rows = list(_copied(file, columns, rows))
    if as_json:
        show_json([dict(zip(columns, row, strict=True)) for row in rows])
    elif rows:
        show(_table(columns, rows))
    else:
        there = " Those of a conductor that it joined are on that machine." * bool(home.joined())
        say(f"No receipts on this machine.{there}" if there else "No receipts.")
    if bad:
        say(f"frlm: the receipts of {plural(bad, 'span')} are left out; see `frlm trace verify`")
    if publish and run:
        _publish(run, relays)
    return 1 if bad else 0


def _publish(name: str, relays: tuple[str, ...]) -> None:
    from frlm import publishing
    from frlm.home import Home
    from frlm_protocol.nostr.relay import check_urls
    from frlm_traces.catalog import Catalog
    from frlm_traces.receipts import each_line
    from frlm_traces.spans import Spans
    from frlm_traces.store import Store

    check_urls(relays)
    home = Home()
    with Store(home.path) as store:
        entry, key = Catalog(store).find(name), home.key()
        lines = each_line(store, key.public, entry.number, lambda *_: None)  # already reported
        attested = publishing.attestations(Spans(store), entry.run, entry.number)
        records = publishing.records(entry.run, lines, attested)
    if not until_signalled(lambda: publishing.publish(key, relays, records)):
        raise click.Abort
    say(f"Published {plural(len(records), 'event')} as {key.public} on {', '.join(relays)}")


def _copied(file: BinaryIO, columns: Sequence[str], rows: Iterable[Any]) -> Iterable[Any]:
    """Passes on each row, a tuple or a Line, once it is in the CSV file."""
    from msgspec.structs import astuple

    from frlm_protocol.csv_cells import as_text
    from frlm_protocol.money import NANOS_PER_USD

    def cell(column: str, value: Any) -> object:
        if column.endswith(_NANOS):
            return "{}.{:09}".format(*divmod(value, NANOS_PER_USD))
        return as_text(value) if isinstance(value, str) else value

    writer = csv.writer(codecs.getwriter("utf-8-sig")(file))
    writer.writerow(column.replace(_NANOS, "_usd") for column in columns)
    for row in rows:
        writer.writerow(map(cell, columns, row if isinstance(row, tuple) else astuple(row)))
        yield row


def _table(columns: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> str:
    from frlm_protocol.money import dollars

    def cell(column: str, value: Any) -> str:
        if isinstance(value, str):
            return value
        return dollars(value) if column.endswith(_NANOS) else f"{value:,}"

    if len(rows) > 1:
        total = ["" if isinstance(each[0], str) else sum(each) for each in zip(*rows, strict=True)]
        rows = [*rows, ("total", *total[1:])]
    header = [column.removesuffix(_NANOS).replace("_", " ").upper() for column in columns]
    return table(header, [list(map(cell, columns, row)) for row in rows])
