"""Outlives a worker, however that ends, to kill its microVMs and remove their files.

It leads the process group that they all join. A parent-death signal would not do, since the kernel
forgets it when the jailer changes user. This file runs as a script, with no import from frlm.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

DYING_S = 2.0
CGROUPS = Path("/sys/fs/cgroup")


def cgroup_of(folder: Path) -> Path:
    """The parent of the cgroups of the microVMs whose jails are in this folder."""
    return CGROUPS / f"frlm-{folder.name}"


def clear(folder: Path) -> None:
    """Kills the microVMs that are left, and removes their cgroups and files."""
    cgroup, deadline = cgroup_of(folder), time.monotonic() + DYING_S
    with suppress(OSError):
        (cgroup / "cgroup.kill").write_text("1")
    while cgroup.exists() and time.monotonic() < deadline:
        try:
            for each in (*filter(Path.is_dir, cgroup.iterdir()), cgroup):
                each.rmdir()
        except OSError:
            time.sleep(0.02)  # a process is still ending
    shutil.rmtree(folder, ignore_errors=True)


def main(folder: str) -> None:
    for ignored in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(ignored, signal.SIG_IGN)
    sys.stdin.buffer.read()  # the worker holds the other end, and never writes
    group = os.getpid()
    if os.fork():
        return
    os.setsid()  # only a process outside the group survives its killing
    deadline = time.monotonic() + DYING_S
    with suppress(ProcessLookupError):
        while time.monotonic() < deadline:
            os.killpg(group, signal.SIGKILL)
            time.sleep(0.02)
    clear(Path(folder))


if __name__ == "__main__":
    main(sys.argv[1])
