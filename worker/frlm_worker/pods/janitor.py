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

DYING_S = 2.0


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
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
