"""`frlm worker`."""

from typing import Any

import click

from frlm.cli import options
from frlm.cli.terminal import log_to_stderr, until_signalled


@click.command()
@click.argument("code")
@click.option("--name", help="What `frlm status` calls it.  [default: the machine's name]")
@options.models
def worker(code: str, name: str | None, **given: Any) -> None:
    """Serve a model to the conductor that made CODE. With no --model, the embedded one.

    \b
    Example:
      frlm worker $(frlm invite) --model openai:qwen3@http://127.0.0.1:8000/v1
    """
    from msgspec.structs import replace

    from frlm import settings
    from frlm.cli.progress import Display
    from frlm.home import Home
    from frlm.nodes.worker import serve_worker
    from frlm_protocol.invites import InviteCode
    from frlm_worker.models.specs import EMBEDDED

    invite, home = InviteCode.decode(code), Home()
    chosen = settings.resolve(home, given)
    # Serving root turns is a choice to make for this conductor, so no setting makes it.
    chosen = replace(chosen, root=given["root"])
    if not (chosen.model or chosen.root):
        chosen = replace(chosen, model=(EMBEDDED,))
    log_to_stderr("frlm")
    with Display() as display:
        until_signalled(lambda: serve_worker(home, invite, name, chosen, display.preparing))
