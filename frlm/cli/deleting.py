"""`frlm trace delete` and `prune`."""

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
    from frlm.home import Home

_NOT_SHRUNK = (
    "Since a run is going or the disk has no room, the database keeps its size; "
    "the space is zeroed for reuse."
)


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
    from frlm.home import Home
    from frlm_conductor.contexts.forgetting import erase_derived
    from frlm_traces.catalog import Catalog
    from frlm_traces.deleting import any_is_live, delete_runs
    from frlm_traces.full_disk import open_to_free_space

    home, unreached = Home(), None
    away, copies = _on_the_conductor(home, runs)
    there: list[str] = []
    try:
        if away or copies:
            there = with_client(lambda client: _delete_there(client, away, copies))
    except PeerError as error:
        if away:
            raise
        unreached = error
    with open_to_free_space(home.path) as store:
        catalog = Catalog(store)
        names = [*(run for run in runs if run not in away), *filter(catalog.has, there)]
        here = {entry.run: entry for entry in map(catalog.find, names)}
        freed, is_idle = delete_runs(store, [*here.values()], _say_waiting), not any_is_live(store)
    erase_derived(home.path, freed.blobs, freed.kept, is_idle=is_idle)
    if unreached:
        raise type(unreached)(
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
        say(_NOT_SHRUNK)


@click.command()
@click.option(
    "--max-age", metavar="AGE", help="Delete the runs older than this, such as 30d or 12h."
)
@click.option("--max-size", metavar="SIZE", help="Delete the oldest until the rest fit, as in 2GB.")
@json_flag
def prune(max_age: str | None, max_size: str | None, as_json: bool) -> None:
    """Delete this machine's old runs. Live runs stay, and so do the totals of `frlm receipts`.

    With no flag, it goes by the settings trace_max_age and trace_max_size.

    \b
    Example:
      frlm trace prune --max-age 30d --max-size 2GB
    """
    from frlm import pruning, settings
    from frlm.home import Home

    home = Home()
    if not any(bounds := settings.trace_bounds(home, max_age, max_size)):
        raise UsageError("say what to keep, as in --max-age 30d or --max-size 2GB")
    pruned = pruning.prune(home, bounds, on_wait=_say_waiting)
    if as_json:
        show_json({"runs": pruned.runs, "bytes": pruned.freed_bytes, "left": pruned.left_bytes})
    else:
        freed, left = (plural(size, "byte") for size in (pruned.freed_bytes, pruned.left_bytes))
        show(f"Pruned {plural(len(pruned.runs), 'run')}, which freed {freed}. The rest is {left}.")
    if bounds.max_bytes and pruned.left_bytes > bounds.max_bytes:
        say("That is still over the size, but only live runs and the conductor's records are left.")
    if not pruned.shrunk:
        say(_NOT_SHRUNK)


def _say_waiting() -> None:
    say("Waiting for a run that is starting…")


def _on_the_conductor(home: "Home", runs: Sequence[str]) -> tuple[list[str], list[str]]:
    """On a joined machine: those of the runs that are not here, and those that were imported."""
    from frlm.cli.stores import is_elsewhere
    from frlm_traces.catalog import Catalog
    from frlm_traces.origins import Origins
    from frlm_traces.store import Store

    if not home.uses_joined_conductor():
        return [], []
    with Store(home.path) as store:
        away = [run for run in runs if is_elsewhere(home, store, run)]
        here = [Catalog(store).find(run) for run in runs if run not in away]
        return away, [entry.run for entry in here if Origins(store).of_run(entry.number)]


async def _delete_there(client: "Client", runs: Sequence[str], copies: Sequence[str]) -> list[str]:
    """`copies` were imported here, perhaps from this conductor."""
    names = list(runs)
    for run in copies:
        with suppress(UsageError):
            names.append((await client.describe(run)).run)
    return await client.delete(*names) if names else []
