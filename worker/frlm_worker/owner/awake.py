"""`--keep-awake`: holds off the machine's sleep while there is work."""

import logging
import subprocess
import sys
from collections.abc import Callable
from typing import NoReturn

import trio

from frlm_worker.owner.probes import output_of

log = logging.getLogger("frlm.worker")

POLL_S = 0.5
# The hold outlasts the gaps between one batch and the next.
LINGER_S = 5.0

# Each holds for as long as `cat` runs, and `cat` ends when the worker's end of its pipe closes.
# So the hold cannot outlive the worker, even one that is killed.
_HOLD = (
    ("caffeinate", "-i", "cat")
    if sys.platform == "darwin"
    else ("systemd-inhibit", "--what=sleep", "--who=frlm", "--why=Serving a run", "cat")
)


async def keep_awake(
    idle_s: Callable[[], float], task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> NoReturn:
    """`idle_s` is the time since there was work. Raises UsageError if no hold can be had."""
    await output_of(_HOLD, "--keep-awake")
    task_status.started()
    while True:
        while idle_s() >= LINGER_S:
            await trio.sleep(POLL_S)
        hold = await trio.lowlevel.open_process(_HOLD, stdin=subprocess.PIPE)
        assert hold.stdin is not None
        async with hold.stdin:
            while idle_s() < LINGER_S:
                await trio.sleep(POLL_S)
        if await hold.wait():
            log.warning("%s failed, so the machine was not kept awake", _HOLD[0])
