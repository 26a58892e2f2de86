"""Reads what a policy asks about this machine, and keeps the worker to it."""

import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import NoReturn

import psutil
import trio

from frlm_protocol.errors import UsageError
from frlm_worker.owner.policy import Policy, Readings, objection

CHECK_EVERY_S = 3.0
LOAD_SAMPLE_S = 1.0
COMMAND_TIMEOUT_S = 5.0

_IOREG = ("ioreg", "-r", "-d", "1", "-c", "IOHIDSystem")
_LOGIND = (
    *("busctl", "get-property", "org.freedesktop.login1", "/org/freedesktop/login1"),
    *("org.freedesktop.login1.Manager", "IdleHint", "IdleSinceHint"),
)


async def enforce(
    policy: Policy,
    pause: Callable[[str | None], None],
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> NoReturn:
    """Starts once the first decision is made. Raises UsageError if that cannot be."""
    pause(why := objection(policy, await read(policy)))
    task_status.started()
    while True:
        await trio.sleep(CHECK_EVERY_S)
        try:
            why = objection(policy, await read(policy), why)
        except UsageError as error:
            why = str(error)
        pause(why)


async def read(policy: Policy) -> Readings:
    return Readings(
        clock=datetime.now().time(),
        idle_s=await idle_s() if policy.idle_minutes else 0.0,
        on_power=on_power() if policy.only_on_power else True,
        load_cores=await load_cores() if policy.max_load_cores else 0.0,
    )


async def output_of(command: tuple[str, ...], flag: str) -> str:
    """Raises UsageError, which says that `flag` depends on the command."""
    why = f"no answer within {COMMAND_TIMEOUT_S:g} s"
    with trio.move_on_after(COMMAND_TIMEOUT_S):
        try:
            done = await trio.run_process(command, capture_stdout=True, capture_stderr=True)
            return done.stdout.decode(errors="replace")
        except subprocess.CalledProcessError as error:
            why = " ".join(error.stderr.decode(errors="replace").split())
        except OSError as error:
            why = str(error.strerror)
    raise UsageError(f"{flag} needs {command[0]}, which fails here ({why}); leave the flag out")


async def idle_s(platform: str = sys.platform) -> float:
    command = _IOREG if platform == "darwin" else _LOGIND
    output = await output_of(command, "--only-idle")
    if nanoseconds := re.search(r'"HIDIdleTime" = (\d+)', output):
        return int(nanoseconds[1]) / 1e9
    if hint := re.match(r"b (true|false)\s+t (\d+)", output):
        return time.time() - int(hint[2]) / 1e6 if hint[1] == "true" else 0.0
    raise UsageError(f"--only-idle finds no idle time in what {command[0]} says; leave it out")


def on_power() -> bool:
    """A machine with no battery is on mains power."""
    battery = psutil.sensors_battery()
    if battery and battery.power_plugged is None:
        raise UsageError("--only-on-power cannot tell whether this machine is plugged in; omit it")
    return not battery or bool(battery.power_plugged)


async def load_cores() -> float:
    """The cores that other programs keep busy."""
    started, own_s = time.monotonic(), _own_cpu_s()
    psutil.cpu_percent()
    await trio.sleep(LOAD_SAMPLE_S)
    busy = psutil.cpu_percent() / 100 * (psutil.cpu_count() or 1)
    return max(0.0, busy - max(0.0, _own_cpu_s() - own_s) / (time.monotonic() - started))


def _own_cpu_s() -> float:
    worker, total_s = psutil.Process(), 0.0
    for process in (worker, *worker.children(recursive=True)):
        with suppress(psutil.Error):  # a sandbox may end at any moment
            times = process.cpu_times()
            total_s += times.user + times.system + times.children_user + times.children_system
    return total_s
