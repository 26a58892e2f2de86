"""Finds the store that holds a run: this machine's, or a copy from the conductor that it joined."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from frlm.cli.terminal import with_client
from frlm.home import Home
from frlm_protocol.errors import UsageError
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.origins import Origins
from frlm_traces.store import Store


def is_elsewhere(home: Home, store: Store, run: str) -> bool:
    if home.has_conductor() or not home.joined():
        return False
    try:
        Catalog(store).find(run)
    except UsageError:
        return True
    return run == "last"


def was_run_here(run: str) -> bool:
    """Whether a joined machine made the run by itself, as it does while its conductor is down."""
    if not (home := Home()).uses_joined_conductor():
        return False
    with Store(home.path) as store:
        if is_elsewhere(home, store, run):
            return False
        return not Origins(store).of_run(Catalog(store).find(run).number)


def require_here(store: Store, *runs: str) -> None:
    for run in runs:
        if is_elsewhere(Home(), store, run):
            raise UsageError(
                f"run {run!r} is not on this machine, whose runs are kept by the conductor that it "
                "joined. Do this there, or on a copy that you `frlm trace export` and `import`."
            )


@contextmanager
def open_run(run: str) -> Iterator[tuple[Store, Entry]]:
    """A run that is fetched lasts only as long as the block."""
    home = Home()
    with Store(home.path) as store:
        if not is_elsewhere(home, store, run):
            yield store, Catalog(store).find(run)
            return
    from frlm_traces.export.unpacking import unpacked

    with tempfile.TemporaryFile(dir=home.path) as file:
        with_client(lambda client: client.export(run, file))
        file.seek(0)
        with unpacked(file, f"the conductor's run {run}", home.path, "") as found:
            yield found
