"""The command that opens the viewer."""

from contextlib import suppress
from pathlib import Path

import click

from frlm.cli import completing
from frlm.cli.terminal import say, show


@click.command()
@click.argument("run", default="last", shell_complete=completing.runs)
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="On loopback. By default, a free one."
)
def view(run: str, no_browser: bool, port: int) -> None:
    """Open a page that follows a live run, or plays a finished one.

    \b
    Example:
      frlm trace view last
    """
    import tempfile

    import trio

    from frlm.cli.browser import open_in_browser
    from frlm.cli.stores import open_run
    from frlm_protocol.tasks import open_nursery
    from frlm_traces.store import Store
    from frlm_traces.viewer.server import serve

    async def keep_serving(store: Store, private: Path) -> None:
        async with open_nursery() as nursery:
            address = await nursery.start(serve, store, run, port)
            show(address)
            say("The viewer is at that address until you press Ctrl-C.")
            if not no_browser:
                open_in_browser(address, private / "viewer.html")

    with (
        open_run(run) as (store, _),
        tempfile.TemporaryDirectory(prefix="frlm-") as private,
        suppress(KeyboardInterrupt),
    ):
        trio.run(keep_serving, store, Path(private))
