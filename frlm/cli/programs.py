"""`frlm programs`: shows the built-in and published programs, and publishes them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import click

from frlm.cli import completing
from frlm.cli.managing import conductors_store
from frlm.cli.terminal import json_flag, say, show, show_json, table, with_client
from frlm.printable import one_line
from frlm.programs import NAMES, source
from frlm_protocol.errors import LinkClosed, UsageError

if TYPE_CHECKING:
    from frlm.client.client import Client
    from frlm_protocol.control import Published


@click.command()
@click.argument("name")
@click.argument("path", type=click.Path(path_type=Path))
@json_flag
def add(name: str, path: Path, as_json: bool) -> None:
    """Publish a file or a folder on this machine's conductor, or a new version of it.

    \b
    Example:
      frlm programs add triage programs/triage/
    """
    from frlm.client.programs import read_program
    from frlm_conductor.people.programs import publish

    if name in (*NAMES, *_Programs.commands):
        raise UsageError(f"the name {name!r} is frlm's own; choose another")
    with conductors_store(changes=False) as store:
        version = publish(store, name, read_program(path))
    if as_json:
        show_json({"name": name, "version": version})
    say(f"{name} is at version {version}. Anyone can `frlm run {name}`, or chat with frlm/{name}.")


@click.command()
@click.argument("name")
@json_flag
def remove(name: str, as_json: bool) -> None:
    """Withdraw a published program. Its runs keep their copies.

    \b
    Example:
      frlm programs remove triage
    """
    from frlm_conductor.people.programs import remove_program

    with conductors_store(changes=False) as store:
        remove_program(store, name)
    if as_json:
        show_json({"removed": name})
    say(f"Removed {name}.")


class _Programs(click.Command):
    """No `click.Group`, since any other first word is a program's name."""

    commands: ClassVar = {"add": add, "remove": remove}

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        if args and (inner := self.commands.get(args[0])):
            return inner.make_context(f"{info_name} {args[0]}", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command(cls=_Programs)
@click.argument("name", required=False, shell_complete=completing.words(*NAMES))
@json_flag
def programs(name: str | None, as_json: bool) -> None:
    """List the built-in and published programs, or print one to copy and change.

    `add NAME PATH` publishes one on this machine's conductor, and `remove NAME` withdraws it.

    \b
    Examples:
      frlm programs classify > mine.py
      frlm programs add triage mine.py
    """
    if name is None:
        _show_list(as_json)
        return
    text = source(name) if name in NAMES else _published(name)[name].program.listing
    if as_json:
        show_json({"name": name, "source": text})
    elif name in NAMES:
        click.echo(text, nl=False)
    else:
        show(text.removesuffix("\n"))


def _show_list(as_json: bool) -> None:
    rows: list[tuple[str, int | None, str]] = [(n, None, _summary(source(n))) for n in NAMES]
    down = None
    try:
        for name, each in _published().items():
            rows.append((name, each.version, _summary(each.program.source)))
    except LinkClosed as error:
        if as_json:
            raise
        down = error
    if as_json:
        show_json([dict(zip(("name", "version", "summary"), row, strict=True)) for row in rows])
    else:
        shown = [(name, version or "built in", summary) for name, version, summary in rows]
        show(table(("NAME", "VERSION", ""), shown))
    if down:
        raise LinkClosed(f"the published programs are not listed: {down}")


def _published(only: str | None = None) -> dict[str, "Published"]:
    from frlm.home import Home
    from frlm_conductor.people.programs import find_program, program_names
    from frlm_traces.store import Store

    async def fetch(client: "Client") -> dict[str, "Published"]:
        from frlm.client.orders import exchange, open_line
        from frlm_protocol.control import GetProgram, ListPrograms, ProgramNames, Published

        async with open_line(client._access) as line:
            names = [only] if only else (await exchange(line, ListPrograms(), ProgramNames)).names
            return {name: await exchange(line, GetProgram(name), Published) for name in names}

    home = Home()
    if home.uses_joined_conductor() and only != "":
        return with_client(fetch)
    with Store(home.path) as store:
        names = program_names(store) if only is None else [only]
        return {name: find_program(store, name) for name in names}


def _summary(text: str) -> str:
    """The first line of its docstring."""
    import ast

    try:
        return one_line((ast.get_docstring(ast.parse(text)) or "").partition("\n")[0], 200)
    except (SyntaxError, ValueError, RecursionError):  # it was published under a newer Python
        return ""
