"""`frlm conductor`."""

from typing import Any

import click

from frlm.cli import options
from frlm.cli.terminal import log_to_stderr, until_signalled


@click.command(cls=options.Command)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    envvar="FRLM_LISTEN",
    help="Where nodes dial in.  [default: as last time, or 127.0.0.1:7465]",
)
@click.option(
    "--http",
    metavar="HOST:PORT",
    envvar="FRLM_HTTP",
    help="Serve the console, OpenAI's chat API, /v1/runs and /metrics here.",
)
@click.option(
    "--relay",
    "relays",
    metavar="URL",
    envvar="FRLM_RELAY",
    multiple=True,
    help="A Nostr relay through which nodes can join as well. Repeatable.",
)
@options.of_a_run("models", "price")
@options.no_sandbox
def conductor(
    listen: str | None, http: str | None, relays: tuple[str, ...], no_sandbox: bool, **given: Any
) -> None:
    """Run a conductor that workers can join. `ask` and `run` will use it.

    \b
    Example:
      frlm conductor --listen 0.0.0.0:7465
    """
    from frlm import settings
    from frlm.cli.progress import Display
    from frlm.home import Home
    from frlm.resident import serve_conductor

    home = Home()
    chosen = settings.resolve(home, given)
    flags = settings.conductor_flags(home)
    listen, http = listen or flags.get("listen"), http or flags.get("http")
    relays = relays or flags.get("relay", ())
    log_to_stderr("frlm.conductor", "frlm.worker", "frlm.relay")
    with Display() as display:
        until_signalled(
            lambda: serve_conductor(
                home, listen, relays, chosen, display.preparing, confined=not no_sandbox, http=http
            )
        )
