"""`frlm mcp`."""

import importlib.util
import sys
from typing import TYPE_CHECKING, Any, cast

import click

from frlm.cli import completing, options
from frlm.cli.terminal import say, until_signalled
from frlm_protocol.errors import UsageError
from frlm_protocol.extras import missing_extra

if TYPE_CHECKING:
    from frlm.client.keywords import Options


@click.command(cls=options.Command)
@click.argument(
    "folders", metavar="FOLDER...", nargs=-1, required=True, shell_complete=completing.folders
)
@options.of_a_run("models", "routing", "checks", "limits")
def mcp(folders: tuple[str, ...], **given: Any) -> None:
    """Let a coding agent ask about these folders, by MCP over standard input and output.

    The agent can read nothing else. The options apply to each of its runs.

    \b
    Example:
      frlm mcp ~/logs ~/src/shop --model ollama:qwen3 --max-cost 1
    """
    if importlib.util.find_spec("mcp") is None:
        raise UsageError(missing_extra("mcp", "`frlm mcp`"))
    from frlm.client.specifying import resolve_options
    from frlm.home import Home
    from frlm.mcp.allowed import Allowed
    from frlm_traces.store import Store

    home = Home()
    resolve_options(home, given)  # a bad flag is for the user to hear of, not the agent
    with Store(home.path):  # which marks a new home as frlm's own, so that it is never read
        allowed = Allowed(folders)
    if sys.stdin.isatty():
        say("Waiting for MCP on standard input. Give this command to your agent to start.")

    from frlm.mcp.server import serve

    until_signalled(lambda: serve(home, allowed, cast("Options", given)))
