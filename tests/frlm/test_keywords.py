"""The typed keywords, held to the flags and the options that they stand for."""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import pytest

import frlm
from frlm.cli import running
from frlm.client.keywords import Overrides
from frlm_protocol import runs

ROOT = Path(__file__).parents[2]


def leaves(hint):
    """The plain types and the literal values in a hint, whatever holds them."""
    if get_origin(hint) is Literal:
        return set(get_args(hint))
    if get_args(hint):
        return set().union(*map(leaves, get_args(hint)))
    return {hint} - {..., type(None)}


def test_each_option_is_a_keyword_of_the_same_type():
    typed = {name: leaves(hint) for name, hint in get_type_hints(Overrides).items()}
    for consent in ("swarm", "relay", "swarm_provider"):
        del typed[consent]
    assert typed == {name: leaves(hint) for name, hint in get_type_hints(runs.Options).items()}


@pytest.mark.parametrize("name", ["ask", "run"])
def test_each_flag_is_a_keyword(name):
    flags = {parameter.name for parameter in getattr(running, name).params}
    named = inspect.signature(getattr(frlm, name)).parameters.keys() - {"options"}
    keywords = named | frlm.Options.__optional_keys__
    assert flags - keywords == {"as_json", "detach", "estimate"}
    assert keywords - flags == {"text", "on_event"}


def test_each_keyword_is_in_the_manual():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/python.md").read_text()))
    assert frlm.Options.__optional_keys__ <= named


USER = """
import frlm

def show(event: frlm.Event) -> None:
    if isinstance(event, frlm.Progress):
        print(event.done / event.total)

cheap: frlm.Options = {"model": "ollama:qwen3", "max_cost": 1, "venue": ["edge"]}
result = frlm.ask("Why?", "logs/", **cheap)
frlm.run("p.py", query="Why?", on_event=show)
first: frlm.Source = result.sources[0]
frlm.ask("Why?", max_cals=1)  # wrong
frlm.run("p.py", max_calls="many")  # wrong
frlm.estimate("Why?", verify="twice")  # wrong
result.anwser  # wrong

async def main() -> None:
    async with frlm.connect() as client:
        await client.resume("last", max_calls=10)
        await client.resume("last", labels="a,b")  # wrong
        await client.ask("Why?", modle="x")  # wrong
"""


@pytest.mark.slow
def test_mypy_rejects_a_typo_and_nothing_else(tmp_path):
    (tmp_path / "user.py").write_text(USER)
    command = [sys.executable, "-m", "mypy", tmp_path / "user.py"]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    wrong = {str(n) for n, line in enumerate(USER.splitlines(), 1) if line.endswith("# wrong")}
    assert set(re.findall(r"user\.py:(\d+): error", said)) == wrong, said
    assert 'did you mean "max_calls"' in said
