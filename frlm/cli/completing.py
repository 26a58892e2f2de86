"""What the shell offers for a parameter. Click does the rest of completion."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from frlm.printable import one_line
from frlm_protocol.errors import FrlmError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_MAX_RUNS = 20

paths = click.Path().shell_complete
folders = click.Path(file_okay=False).shell_complete


def words(*known: str) -> Callable[[click.Context, click.Parameter, str], list["CompletionItem"]]:
    """Offers these words, and refuses no other: the value is checked later, with the settings."""
    return click.Choice(known).shell_complete


def runs(
    _context: click.Context, _parameter: click.Parameter, typed: str
) -> list["CompletionItem"]:
    """Offers this machine's newest runs. A press of Tab dials no conductor, and shows no error."""
    from click.shell_completion import CompletionItem

    from frlm.home import Home
    from frlm_traces.catalog import Catalog
    from frlm_traces.store import Store

    try:
        with Store(Home().path) as store:
            known = {each.run: each.query or each.program for each in Catalog(store).newest_first()}
    except FrlmError:
        known = {}
    return [
        CompletionItem(run, help=one_line(about, 60))
        for run, about in {"last": "The newest run", **known}.items()
        if run.startswith(typed)
    ][:_MAX_RUNS]
