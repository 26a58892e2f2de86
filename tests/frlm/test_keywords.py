"""The typed keywords, held to the flags and the options that they stand for."""

import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import frlm
from frlm.cli import running

ROOT = Path(__file__).parents[2]


def test_the_keywords_are_those_of_the_table_of_options():
    script = runpy.run_path(ROOT / "scripts/keywords")
    assert script["TARGET"].read_text() == script["source"](), "run scripts/keywords"


@pytest.mark.parametrize("name", ["ask", "run"])
def test_each_flag_is_a_keyword(name):
    flags = {parameter.name for parameter in getattr(running, name).params}
    named = inspect.signature(getattr(frlm, name)).parameters.keys() - {"options"}
    keywords = named | frlm.Options.__optional_keys__
    assert flags - keywords == {"as_json", "detach", "estimate"}
    assert keywords - flags == {"text", "tools", "on_event"}


def test_each_keyword_is_in_the_manual():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text()))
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
