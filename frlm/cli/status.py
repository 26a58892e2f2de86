"""`frlm status`."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from frlm.cli.terminal import json_flag, say, show, show_json, table, with_client
from frlm.cli.users import describe
from frlm_protocol.errors import LinkClosed

if TYPE_CHECKING:
    from frlm.client.client import Client
    from frlm_protocol.control import Status, WorkerStatus

_REFRESH_S = 1.0


@click.command()
@click.option("--once", is_flag=True, help="Print the table and end, even on a terminal.")
@json_flag
def status(once: bool, as_json: bool) -> None:
    """Show the conductor's workers and runs. On a terminal the table is live, until Ctrl-C.

    \b
    Example:
      frlm status --json
    """
    from frlm.home import Home
    from frlm.services import check_no_conductor

    home = Home()
    has_conductor = home.has_conductor() or home.joined()
    if not has_conductor:
        check_no_conductor(home)
    if has_conductor and sys.stdout.isatty() and not (once or as_json):
        with suppress(click.Abort):
            with_client(_keep_showing)
        return
    now = with_client(lambda client: client.status())
    if as_json:
        show_json({name: getattr(now, name) for name in now.__struct_fields__})
    elif has_conductor or now.runs:
        show(_tables(now))
    if not has_conductor:
        say("No conductor is running. Start one with `frlm conductor`.")


async def _keep_showing(client: "Client") -> None:
    import trio
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as live:
        while True:
            try:
                text = _tables(await client.status())
            except LinkClosed:
                text = "Waiting for the conductor to come back."
            live.update(Text(text, no_wrap=True, overflow="ellipsis"), refresh=True)
            await trio.sleep(_REFRESH_S)


def _tables(now: "Status") -> str:
    header = ("STATE", "MODEL", "VENUE", "SLOTS", "DONE", "SCORE", "")
    parts = ["No workers. Add one with `frlm worker $(frlm invite)`."]
    if now.workers:
        parts = [table(("WORKER", *header), map(_row, now.workers))]
    if now.validators:
        parts.append(table(("VALIDATOR", *header), map(_row, now.validators)))
    if now.prices:
        parts.append("The conductor's prices: " + " ".join(f"--price {p}" for p in now.prices))
    if now.runs:
        runs = [(r.run, f"{r.done:,}/{r.total:,}", r.query, r.waiting or "") for r in now.runs]
        parts.append(table(("RUN", "DONE", "QUERY", ""), runs))
    if now.you:
        parts.insert(0, f"You are {describe(now.you)}")
    return "\n\n".join(parts)


def _row(node: "WorkerStatus") -> tuple[object, ...]:
    figures = f"{node.running}/{node.slots}", f"{node.completed:,}", f"{node.reputation:.2f}"
    why = ", ".join(f"{name} {rate:.0%}" for name, rate in node.record.items() if rate < 0.995)
    return node.name, node.state, node.model, node.venue, *figures, node.detail or why
