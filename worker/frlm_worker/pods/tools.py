"""The programs outside Python that building and running pods need."""

import os
import shutil
import subprocess
from pathlib import Path

from frlm_protocol.errors import SandboxError

_RELEASE = "Firecracker's official release"
_SOURCES = {
    "firecracker": _RELEASE,
    "jailer": _RELEASE,
    "busybox": "busybox-static",
    "mke2fs": "e2fsprogs",
}


def locate(name: str) -> str:
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
    if found := shutil.which(name, path=search):
        return found
    raise SandboxError(f"`{name}` is not on the PATH; install {_SOURCES.get(name, name)}")


def run(name: str, *arguments: str | Path, stdin: bytes = b"", cwd: Path | None = None) -> bytes:
    done = subprocess.run([locate(name), *arguments], input=stdin, capture_output=True, cwd=cwd)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SandboxError(f"`{name}` ended with status {done.returncode}: {said}")
    return done.stdout
