"""A standard stream that is full or closed harms no run."""

import subprocess

import pytest

from tests.support.cli import FRLM
from tests.support.model_server import model_server


@pytest.mark.parametrize(
    ("redirect", "status", "out", "err"),
    [
        (">/dev/full", 1, "", "cannot write to stdout: No space left"),
        (">&-", 1, "", "cannot write to stdout: it is closed"),
        ("2>&- <&-", 0, "done\n", ""),
        ("2>/dev/full", 0, "done\n", ""),
    ],
)
def test_the_run_ends_and_is_kept(machine, redirect, status, out, err):
    if "full" in redirect and subprocess.run(["test", "-c", "/dev/full"]).returncode:
        pytest.skip("this system has no /dev/full")
    program = machine.write("p.py", "print('a'); llm_query('b'); FINAL('done')")
    with model_server() as server:
        command = [FRLM, "run", program, "--model", server.spec()]
        shell = ["sh", "-c", f'"$@" {redirect}', "sh", *command]
        options = {"cwd": machine.folder, "env": machine.env, "text": True}
        done = subprocess.run(shell, capture_output=True, **options)
    assert (done.returncode, done.stdout) == (status, out)
    assert err in done.stderr and "Traceback" not in done.stderr
    assert machine.json("attach", "last")["answer"] == "done"
