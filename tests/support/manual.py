"""Reads the manual: its pages, their fenced blocks, and the `frlm` commands in shell text."""

import re
import shlex
import textwrap
from pathlib import Path
from typing import NamedTuple

import click

from frlm.cli import frlm

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "CHANGELOG.md"]
PAGES += [*ROOT.glob("examples/*/README.md"), *ROOT.glob("benchmarks/*/README.md")]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    place: str
    language: str
    text: str


def blocks(*languages):
    for page in PAGES:
        whole = page.read_text()
        for found in FENCE.finditer(whole):
            if found[1] in languages:
                line = whole.count("\n", 0, found.start()) + 1
                yield Block(f"{page.name}:{line}", found[1], textwrap.dedent(found[2]))


def commands(script):
    """The arguments of each `frlm` command, those inside `$(...)` too."""
    script = script.replace("\\\n", " ")
    for inner in re.findall(r"\$\(([^()]*)\)", script):
        yield from commands(inner)
    script = re.sub(r"\$\([^()]*\)", "OUTPUT", script)
    for line in re.findall(
        r"(?:^|\$ |&& |-- |^[A-Z_]+=\S+ ) *(?:scripts/)?frlm (.*)", script, re.M
    ):
        first, _, rest = line.partition(" && ")
        yield shlex.split(re.split(r" [>|] ", first)[0], comments=True)
        yield from commands(rest)


def parse(arguments):
    """Has the real parser take them, and runs nothing. Gives the command's full name."""
    context = frlm.make_context("frlm", list(arguments))
    while isinstance(group := context.command, click.Group):
        name, *arguments = arguments
        assert name in group.commands, f"there is no `{context.command_path} {name}`"
        context = group.commands[name].make_context(name, list(arguments), parent=context)
    return context.command_path
