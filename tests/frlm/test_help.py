"""Help and shell completion."""

import inspect
import os
import pty
import re
import select
import shutil
import subprocess
from pathlib import Path

import click
import pytest

from frlm.cli import frlm
from tests.support.cli import FRLM, Machine, wait_until
from tests.support.manual import ROOT, commands, parse
from tests.support.model_server import model_server


def tree(command=frlm, name="frlm"):
    yield pytest.param(name, command, id=name)
    for word, each in getattr(command, "commands", {}).items():
        yield from tree(each, f"{name} {word}")


@pytest.mark.parametrize(("name", "command"), list(tree()))
def test_help_has_an_example_that_parses(name, command):
    examples = re.split(r"Examples?:\n", inspect.cleandoc(command.help))[-1]
    parsed = [parse(arguments) for arguments in commands(examples)]
    assert any(f"{each} ".startswith(f"{name} ") for each in parsed)
    assert [p.name for p in command.params if isinstance(p, click.Option) and not p.help] == []


def flags_in_help(command):
    return command.get_help(click.Context(command)).split("\nOptions:")[1]


@pytest.mark.parametrize(("name", "command"), list(tree()))
def test_help_lists_each_flag_once(name, command):
    listed = re.findall(r"^  (--(?!help)[\w-]+)", flags_in_help(command), re.M)
    flags = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
    assert sorted(listed) == sorted(p.opts[0] for p in flags)


def test_the_common_flags_of_ask_come_first():
    first, *rest = flags_in_help(frlm.commands["ask"]).split("\n\n")
    common = re.findall(r"^  (--(?!help)[\w-]+)", first, re.M)
    assert {"--model", "--labels", "--out", "--estimate"} < set(common)
    assert len(common) <= 10
    assert any(each.startswith("Checking answers:\n  --verify") for each in rest)


@pytest.fixture(scope="module")
def offers(tmp_path_factory):
    """A machine with one run, and what each start of a line should complete to there."""
    with Machine(tmp_path_factory.mktemp("completion")) as machine:
        machine.env["PATH"] = f"{Path(FRLM).parent}:{machine.env['PATH']}"
        machine.env |= {"HOME": str(machine.folder), "TERM": "dumb"}
        program = machine.write("mine.py", "FINAL(1)")
        with model_server() as server:
            run = machine.json("run", program, "--query", "a,\nb: c", "--model", server.spec())[
                "run"
            ]
        yield (
            machine,
            {
                "frlm run min": "mine.py",
                f"frlm trace why {run[:3]}": run,
                "frlm ask --verify red": "redundant",
            },
        )


def documented(shell):
    page = (ROOT / "docs/operations.md").read_text()
    return re.search(rf"`([^`]*={shell}_source[^`]*)`", page)[1].replace("\\|", "|")


@pytest.mark.parametrize(
    ("shell", "flags", "first"),
    [
        ("bash", "--norc", "true"),
        ("zsh", "-f", "autoload compinit; compinit -u -D"),
        ("fish", "--no-config", None),
    ],
)
def test_tab_completes_in_a_real_shell(offers, shell, flags, first):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    machine, expected = offers
    options = {"cwd": machine.folder, "env": machine.env}
    if shell == "fish":
        script = "; ".join([documented(shell), *(f"complete -C '{line}'" for line in expected)])
        done = subprocess.run([shell, flags, "-c", script], capture_output=True, **options)
        offered = [line.partition("\t")[0] for line in done.stdout.decode().splitlines()]
        assert offered == list(expected.values()), done.stderr
        return
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text.encode() in screen

    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    with subprocess.Popen([shell, flags, "-i"], **terminal, **options) as process:
        try:
            os.write(ours, f"{first}; {documented(shell)}; echo $((6 * 7))up\n".encode())
            wait_until(lambda: shows("42up"), "the shell")
            for line, word in expected.items():
                os.write(ours, f"{line}\t".encode())
                wait_until(lambda word=word: shows(word), word)
                os.write(ours, b"\x15")  # clears the line
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
