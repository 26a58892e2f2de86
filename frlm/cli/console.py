"""`frlm console`."""

from typing import TYPE_CHECKING, Any

import click

from frlm.cli import options
from frlm.cli.managing import conductors_store
from frlm.cli.terminal import log_to_stderr, say, show, until_signalled
from frlm_protocol.errors import UsageError

if TYPE_CHECKING:
    from frlm.home import Home

_BROWSER_WAIT_S = 3


@click.command(cls=options.Command)
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option(
    "--http",
    metavar="HOST:PORT",
    help="Where a new conductor serves it.  [default: as last time, or 127.0.0.1:7466]",
)
@click.option("--listen", metavar="HOST:PORT", help="Where machines dial in to a new conductor.")
@options.of_a_run("models", "price")
@options.no_sandbox
def console(
    no_browser: bool, http: str | None, listen: str | None, no_sandbox: bool, **given: Any
) -> None:
    """Open the conductor's web page, signed in as its owner.

    If no conductor is running, this starts one until Ctrl-C, with the embedded models unless you
    name others.

    \b
    Example:
      frlm console --model ollama:qwen3
    """
    import os

    from msgspec.structs import replace

    from frlm import settings
    from frlm.cli.progress import Display
    from frlm.home import Home
    from frlm.resident import serve_conductor
    from frlm_worker.models.specs import EMBEDDED

    home = Home()
    with conductors_store(changes=False):  # which a machine that has joined another's lacks
        pass
    if home.has_conductor():
        if any((http, listen, no_sandbox, *given.values())):
            raise UsageError("a conductor is already running here; stop it, or leave out the flags")
        _open(home, no_browser)
        return
    chosen, flags = settings.resolve(home, given), settings.conductor_flags(home)
    if not (chosen.model or chosen.root):
        chosen = replace(chosen, model=(EMBEDDED,))
    address = http or os.environ.get("FRLM_HTTP") or flags.get("http") or _usual_address(home)

    def on_ready() -> None:
        _open(home, no_browser)
        say("The conductor runs until you press Ctrl-C.")

    log_to_stderr()
    with Display() as display:
        until_signalled(
            lambda: serve_conductor(
                home,
                listen or os.environ.get("FRLM_LISTEN") or flags.get("listen"),
                flags.get("relay", ()),
                chosen,
                display.preparing,
                confined=not no_sandbox,
                http=address,
                on_ready=on_ready,
            )
        )


def _usual_address(home: "Home") -> str:
    """On loopback, and if possible at the port where a page that is still open will look."""
    from frlm.home import DEFAULT_HTTP_PORT, split_address
    from frlm.http.server import bind

    last = (listening := home.listening()) and listening.http
    address = f"127.0.0.1:{split_address(last, '--http')[1] if last else DEFAULT_HTTP_PORT}"
    try:
        with bind(address):
            return address
    except UsageError:
        return "127.0.0.1:0"


def _open(home: "Home", no_browser: bool) -> None:
    from frlm.cli.browser import open_in_browser
    from frlm_conductor.people.sign_ins import CODE_S, create_code
    from frlm_traces.store import Store

    if not ((listening := home.listening()) and listening.http):
        raise UsageError(
            "the conductor that is running serves no page; restart it with --http 127.0.0.1:7466"
        )
    with Store(home.path) as store:
        link = f"http://{listening.http}/#code={create_code(store)}"
    show(link)
    say(f"That link signs you in once, within {CODE_S // 60} minutes.")
    if not no_browser:
        open_in_browser(link, home.keys / "console.html", _BROWSER_WAIT_S)
