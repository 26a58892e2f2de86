"""Flags that several commands share. One that is not given is None, so that settings can apply."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args, get_origin

import click

from frlm.cli import completing

if TYPE_CHECKING:
    from frlm_protocol.options import Option

F = TypeVar("F", bound=Callable[..., Any])

_FEW_FLAGS = 15  # need no headings in the help
_COMMON = {"model", "root", "labels", "column", "out", "max_cost"}
_SELDOM = {"no_sandbox", "detach", "allow_paths"}  # of those that are no row of the table
_HEADINGS = {
    "common": "Options",
    "reading": "Reading files",
    "arguments": "For the program",
    "models": "Models",
    "limits": "Limits and prices",
    "routing": "Who may read the text",
    "checks": "Checking answers",
    "market": "Asking strangers on Nostr",
    "other": "Other options",
}


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def of_a_run(*names: str) -> Callable[[F], F]:
    """Adds these groups or rows of `frlm_protocol.options`, or else all of them, to a `Command`."""

    def decorate(command: F) -> F:
        vars(command).setdefault("__click_params__", []).append(names)
        return command

    return decorate


class Command(click.Command):
    """Makes the flags of `of_a_run` only when it is used, so that `frlm --help` imports less."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._declared = vars(self).pop("params")
        self._groups: dict[click.Parameter, str] = {}

    @cached_property
    def params(self) -> list[click.Parameter]:  # type: ignore[override]
        from frlm_protocol.options import all_options

        made = []
        for each in self._declared:
            if isinstance(each, click.Parameter):
                made.append(each)
            else:
                rows = (r for r in all_options() if not each or {r.name, r.flag.group} & {*each})
                groups: dict[click.Parameter, str] = {_flag(row): row.flag.group for row in rows}
                self._groups |= groups
                made += groups
        return made

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """The common flags and the command's own come first, and the rest under headings."""
        flags = (p for p in self.get_params(ctx) if isinstance(p, click.Option))
        records = {p: r for p in flags if (r := p.get_help_record(ctx))}
        if len(records) <= _FEW_FLAGS:
            super().format_options(ctx, formatter)
            return
        for group, heading in _HEADINGS.items():
            if rows := [record for p, record in records.items() if self._group(p) == group]:
                with formatter.section(heading):
                    formatter.write_dl(rows)

    def _group(self, flag: click.Parameter) -> str:
        if flag not in self._groups:
            return "other" if flag.name in _SELDOM else "common"
        if flag.name in _COMMON:
            return "common"
        return self._groups[flag] if self._groups[flag] in _HEADINGS else "other"


def _flag(option: "Option") -> click.Option:
    names, flag = [f"--{option.name.replace('_', '-')}"], option.flag
    if not flag.metavar:
        return click.Option(names, is_flag=True, default=None, help=flag.help)
    default = "" if option.default in (None, ()) else f"  [default: {option.default:.12g}]"
    offered = completing.words(*words) if (words := [*_literals(option.type)]) else None
    repeat = get_args(option.type)[0] == tuple[str, ...] if flag.repeat is None else flag.repeat
    return click.Option(
        names,
        metavar=flag.metavar,
        help=flag.help + default,
        multiple=repeat,
        shell_complete=completing.paths
        if "FILE" in flag.metavar or flag.metavar == "REPO"
        else offered,
    )


def _literals(hint: Any) -> Iterator[str]:
    for inner in get_args(hint):
        yield from [inner] if get_origin(hint) is Literal else _literals(inner)


def sandbox(*other_kinds: str) -> Callable[[F], F]:
    return click.option(
        "--sandbox",
        "kinds",
        type=click.Choice(["process", "firecracker", "firecracker,process", *other_kinds]),
        callback=lambda _context, _flag, text: tuple(text.split(",")) if text else (),
        help="Where this machine runs programs. Two kinds are tried in that order.",
    )


no_sandbox = click.option(
    "--no-sandbox",
    is_flag=True,
    envvar="FRLM_NO_SANDBOX",
    help="Run programs unconfined, with all of your rights.",
)

allow_paths = click.option(
    "--allow-paths",
    is_flag=True,
    help="Let an imported run open the large sources that it read in place.",
)

follows = click.option(
    "--continue",
    "follows",
    metavar="RUN",
    shell_complete=completing.runs,
    help="Follow up on that run, with its text, turns, variables and options.",
)

detach = click.option("--detach", is_flag=True, help="Print the run's id, and leave it going.")
