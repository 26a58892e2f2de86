"""`frlm validator`."""

from typing import Any

import click

from frlm.cli import options
from frlm.cli.terminal import log_to_stderr, serve_node


@click.command()
@click.argument("code", envvar="FRLM_INVITE")
@click.option("--name", help="What `frlm status` calls it.  [default: the machine's name]")
@click.option("--model", metavar="SPEC", multiple=True, help="A model to check with. Repeatable.")
@click.option("--slots", metavar="N", help="Checks that each model takes at once.")
@click.option("--window", metavar="TOKENS", help="Its window, where the server does not report it.")
@options.sandbox()
def validator(code: str, name: str | None, kinds: tuple[str, ...], **given: Any) -> None:
    """Check results for the conductor that made CODE. With no --model, only check functions.

    \b
    Example:
      frlm validator $(frlm invite --role validator) --model ollama:qwen3
    """
    from msgspec.structs import replace

    from frlm import settings
    from frlm.cli.progress import Display
    from frlm.home import Home
    from frlm.nodes.validator import serve_validator
    from frlm_protocol.invites import InviteCode

    invite, home = InviteCode.decode(code), Home()
    chosen = replace(settings.resolve(home, given), root=None)
    log_to_stderr("frlm")
    with Display() as display:
        serve_node(lambda: serve_validator(home, invite, name, chosen, kinds, display.preparing))
