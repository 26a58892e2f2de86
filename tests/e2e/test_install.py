"""frlm, installed as a user would, away from the checkout: `scripts/test -m install`.

The git URL installs the last commit, and the wheel the working tree.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.model_server import model_server

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.install


def find_python(version):
    """pyenv's come first, since its shim on the PATH fails for a version that is not chosen."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = next(pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}"))
    assert found, f"put python{version} on the PATH"
    return found


@pytest.mark.parametrize("version", ["3.13", "3.11"])
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_it_installs_and_answers(machine, installer, source, version):
    folder, python = machine.folder, find_python(version)
    env = machine.env | {"UV_TOOL_DIR": f"{folder}/tools", "UV_TOOL_BIN_DIR": f"{folder}/bin"}
    env["PATH"] += f":{ROOT}/.venv/bin"
    env.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(*command, status=0):
        done = subprocess.run(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("uv", "build", "--wheel", "--python", python, "--out-dir", folder, ROOT)
        [package] = folder.glob("*.whl")
    if installer == "uv":
        run("uv", "tool", "install", "--python", python, package)
    else:
        run(python, "-m", "venv", folder)
        run(folder / "bin/pip", "install", "--no-compile", package)

    frlm = folder / "bin/frlm"
    machine.write("notes/a.txt", "The lease ends in May.")
    with model_server(lambda _: "It ends in May.") as server:
        arguments = ("--program", "summarize", "--model", server.spec())
        assert "It ends in May." in run(frlm, "ask", "When does it end?", "notes", *arguments)
    run(frlm, "trace", "export", "--out", "run.html")  # which takes the viewer's data files
    assert "<script" in (folder / "run.html").read_text()

    run("sh", "-c", run(frlm, "mcp", "notes", status=2).partition("Add it with: ")[2])
    run(frlm, "mcp", "notes")
