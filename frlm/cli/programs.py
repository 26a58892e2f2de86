"""The command that prints the built-in programs."""

import click

from frlm.cli import completing
from frlm.cli.terminal import json_flag, show, show_json
from frlm.programs import NAMES, source


@click.command()
@click.argument("name", required=False, shell_complete=completing.words(*NAMES))
@json_flag
def programs(name: str | None, as_json: bool) -> None:
    """List the built-in programs, or print one to copy and change.

    \b
    Example:
      frlm programs classify > mine.py
    """
    if name is not None and as_json:
        show_json({"name": name, "source": source(name)})
    elif name is not None:
        click.echo(source(name), nl=False)
    else:
        summaries = [(each, source(each).partition("\n")[0].strip('"')) for each in NAMES]
        if as_json:
            show_json([{"name": each, "summary": summary} for each, summary in summaries])
        else:
            width = max(map(len, NAMES))
            show("\n".join(f"{each:{width}}  {summary}" for each, summary in summaries))
