"""What `frlm cluster ray` refuses before it looks for Ray. tests/e2e/test_ray.py has the rest."""

import sys

import click
import pytest

from frlm.cli import frlm
from frlm_protocol.errors import UsageError


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--workers 2", r"ray extra.* install .*'ray\[client\]"),
        ("--workers 0", "both 0"),
        ("--workers 1 --gpus 1.5", "a whole number"),
        ("--workers 1 --cpus nan", "--cpus|a whole number"),
        ("--workers 1 --address local", "an existing cluster"),
        ("--workers 1 --conductor nowhere", "HOST:PORT"),
    ],
)
def test_refusals(arguments, complaint, monkeypatch, tmp_path):
    monkeypatch.setenv("FRLM_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ray", None)  # as if it were not installed
    command = ["cluster", "ray", "--model", "ollama:qwen3", *arguments.split()]
    with pytest.raises((UsageError, click.UsageError), match=complaint):
        frlm.main(command, standalone_mode=False)
