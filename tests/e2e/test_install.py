"""frlm, installed as a user would, away from the checkout: `scripts/test -m install`.

The git URL installs the last commit, and the wheel the working tree.
"""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.promises.releases import VERSION
from tests.support.model_server import model_server

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.install


def find_python(version):
    """pyenv's come first, since its shim on the PATH fails for a version that is not chosen."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = next(pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}"))
    assert found, f"put python{version} on the PATH"
    return found


@pytest.mark.parametrize("version", ["3.11", "3.14"])
@pytest.mark.parametrize(
    "platform", ["x86_64-manylinux_2_35", "aarch64-manylinux_2_35", "aarch64-apple-darwin"]
)
def test_every_dependency_has_a_wheel(platform, version):
    target = "--python-version", version, "--python-platform", platform
    done = subprocess.run(
        ["uv", "pip", "compile", "pyproject.toml", "--all-extras", "--only-binary=:all:", *target],
        cwd=ROOT,
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture
def checkout(tmp_path):
    """`scripts/install` in a project with nothing to download, and a way to run it."""
    for folder in "scripts", "frlm", "role/frlm_role":
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(ROOT / "scripts/install", tmp_path / "scripts")
    (tmp_path / "frlm/__init__.py").touch()
    (tmp_path / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        '[project]\nname = "frlm"\nversion = "0"\n'
    )
    return lambda *extras, **env: subprocess.run(
        [tmp_path / "scripts/install", *extras],
        env=os.environ | env,
        capture_output=True,
        text=True,
    )


def test_an_old_python_is_refused_before_anything_is_made(checkout, tmp_path):
    done = checkout(PYTHON="false")
    assert done.returncode == 1
    assert "needs Python 3.11 to 3.14" in done.stderr
    assert not (tmp_path / ".venv").exists()


def test_an_install_that_failed_does_not_break_the_next(checkout, tmp_path):
    assert checkout("no such extra!").returncode != 0
    (half := tmp_path / ".venv/half-a-package").touch()
    assert checkout().returncode == 0
    assert not half.exists()
    subprocess.run([tmp_path / ".venv/bin/python", "-I", "-c", "import frlm"], check=True)


def test_an_install_that_is_killed_as_it_clears_the_last_does_not_break_the_next(
    checkout, tmp_path
):
    assert checkout().returncode == 0
    assert checkout("no such extra!").returncode != 0
    (dying := tmp_path / "python").write_text(
        f'#!/bin/sh\n[ "$2" = venv ] || exec {sys.executable} "$@"\n'
        'rm -r "$4/unfinished" "$4/lib"\nkill -KILL $PPID\n'
    )
    dying.chmod(0o755)
    assert checkout(PYTHON=str(dying)).returncode == -9
    assert checkout().returncode == 0
    subprocess.run([tmp_path / ".venv/bin/python", "-I", "-c", "import frlm"], check=True)


def test_of_two_installs_at_once_one_waits_and_has_nothing_to_do(checkout):
    with ThreadPoolExecutor() as pool:
        both = [*pool.map(lambda _: checkout(), range(2))]
    assert [each.returncode for each in both] == [0, 0]
    assert sorted("Installing" in each.stderr for each in both) == [False, True]


def assert_serves_the_console(machine, model):
    """Each file of the page comes whole, and the link signs in to a list with the one run."""
    anywhere = "--http", "127.0.0.1:0", "--listen", "127.0.0.1:0"
    console = machine.start("console", "--no-browser", *anywhere, "--model", model)
    url, _, code = console.wait_for("signs you in").out.strip().partition("#code=")
    cookies = urllib.request.HTTPCookieProcessor()
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)

    def fetch(path, method="GET", headers=()):
        request = urllib.request.Request(url + path, headers=dict(headers), method=method)
        with browser.open(request) as response:
            return response.read()

    files = {"": ROOT / "frlm/console/index.html"}
    files |= {f"console/{each.name}": each for each in ROOT.glob("frlm/console/*.*")}
    files |= {f"console/viewer/{each.name}": each for each in ROOT.glob("traces/*/viewer/static/*")}
    assert {"console/main.js", "console/viewer/dom.js"} <= files.keys()
    for path, source in files.items():
        assert fetch(path) == source.read_bytes(), path
    key = json.loads(fetch("v1/session", "POST", {"Authorization": f"Bearer {code}"}))["key"]
    assert b"When does it end?" in fetch("v1/runs", headers={"Frlm-Session-Key": key})


@pytest.mark.parametrize("version", ["3.14", "3.11"])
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

    frlm = machine.frlm = folder / "bin/frlm"
    assert run(frlm, "--version").split()[-1] == VERSION
    machine.write("notes/a.txt", "The lease ends in May.")
    with model_server(lambda _: "It ends in May.") as server:
        arguments = ("--program", "summarize", "--model", server.spec())
        assert "It ends in May." in run(frlm, "ask", "When does it end?", "notes", *arguments)
        assert_serves_the_console(machine, server.spec())
    run(frlm, "trace", "export", "--out", "run.html")  # which takes the viewer's data files
    assert "<script" in (folder / "run.html").read_text()

    run("sh", "-c", run(frlm, "mcp", "notes", status=2).partition("Add it with: ")[2])
    run(frlm, "mcp", "notes")
