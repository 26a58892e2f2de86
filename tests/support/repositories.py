"""Git repositories for `--workspace`."""

import subprocess
import sys

import pytest

needs_namespaces = pytest.mark.skipif(
    sys.platform != "linux"
    or subprocess.run("unshare -Umr mount -t tmpfs none /tmp", shell=True, check=False).returncode,
    reason="a workspace needs user namespaces",
)


def git(folder, *arguments, given=None):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    return subprocess.run(command, cwd=folder, input=given, check=True, capture_output=True).stdout


def repository(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "first")
    return folder


def contents(folder):
    return {str(path): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
