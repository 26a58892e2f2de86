"""`frlm trace delete`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from frlm.cli import completing
from frlm.cli.terminal import json_flag, say, show, show_json, with_client
from frlm_protocol.errors import PeerError, UsageError
from frlm_protocol.plurals import plural

if TYPE_CHECKING:
    from frlm.client.client import Client


@click.command()
@click.argument("runs", nargs=-1, required=True, shell_complete=completing.runs)
@json_flag
def delete(runs: tuple[str, ...], as_json: bool) -> None:
    """Delete runs, with their cache entries and the text that no other run uses.

    On a machine that has joined a conductor, your runs are deleted there too.

    \b
    Example:
      frlm trace delete last
    """
    from frlm.cli.stores import is_elsewhere
    from frlm.home import Home
    from frlm_conductor.contexts.forgetting import erase_runs
    from frlm_traces.catalog import Catalog
    from frlm_traces.origins import Origins
    from frlm_traces.store import Store

    home, unreached = Home(), None
    with Store(home.path) as store:
        catalog = Catalog(store)
        away = [run for run in runs if is_elsewhere(home, store, run)]
        here = {each.run: each for each in (catalog.find(run) for run in runs if run not in away)}
        copies = []
        if home.joined() and not home.has_conductor():
            copies = [run for run, entry in here.items() if Origins(store).of_run(entry.number)]
        there: list[str] = []
        try:
            if away or copies:
                there = with_client(lambda client: _delete_there(client, away, copies))
        except PeerError as error:
            if away:
                raise
            unreached = error
        here |= {run: catalog.find(run) for run in there if catalog.has(run)}
        freed = erase_runs(
            store, [*here.values()], lambda: say("Waiting for a run that is starting…")
        )
    if unreached:
        raise PeerError(
            f"this machine's copy is gone, but its conductor may still have {', '.join(copies)}: "
            f"{unreached}. Run this again when it is back."
        )
    if as_json:
        deleted = list(dict.fromkeys([*there, *here]))
        show_json({"runs": deleted, "texts": len(freed.blobs), "bytes": freed.size_bytes})
        return
    if there:
        count = plural(len(there), "run")
        show(f"Deleted {count} on the conductor, with the text that no other run uses.")
    if here:
        amount = f"{plural(len(freed.blobs), 'text')} and {plural(freed.size_bytes, 'byte')}"
        show(f"Deleted {plural(len(here), 'run')}{' here' * bool(there)}, which freed {amount}.")
    if not freed.shrunk:
        say("Since a run is going, the database keeps its size; the space is zeroed for reuse.")


async def _delete_there(client: "Client", runs: Sequence[str], copies: Sequence[str]) -> list[str]:
    """`copies` were imported here, perhaps from this conductor."""
    names = list(runs)
    for run in copies:
        with suppress(UsageError):
            names.append((await client.describe(run)).run)
    return await client.delete(*names) if names else []
