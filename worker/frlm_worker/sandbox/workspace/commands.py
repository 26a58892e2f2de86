"""Runs one command, with bounded time, memory and output. Only a namespace's first process may."""

import os
import re
import select
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from frlm_protocol.workspaces import KILLED, MAX_OUTPUT_BYTES, TIMED_OUT, Command, Done
from frlm_worker.sandbox.linux import call
from frlm_worker.sandbox.workspace.namespaces import COPY, HOME, OWN, PATH

_TICK_S = 0.05
# A Python built for old systems, such as conda's, has no `os.pidfd_open`.
_PIDFD_OPEN = 434
_SCRIPT = f"{OWN}/command"
_HELD_KIB = re.compile(rb"^Rss(?:Anon|Shmem):\s*(\d+)", re.MULTILINE)
_VARIABLES = {
    "PATH": PATH,
    "HOME": HOME,
    "TMPDIR": HOME,
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME", "USER"), "frlm"),
    "EMAIL": "frlm@localhost",
    "PYTHONPATH": f"{COPY}/src:{COPY}",  # so that tests import the copy, even if it is installed
    # Python takes a cached file for current if its source has the same size and second.
    "PYTHONDONTWRITEBYTECODE": "1",
}


class _Stream:
    """A pipe, and the start and the end of what came through it."""

    def __init__(self) -> None:
        self.reader, self.writer = os.pipe()
        self._kept = bytearray()
        self._cut_bytes = 0

    def read(self) -> bool:
        self._kept += (data := os.read(self.reader, 2**16))
        if (excess := len(self._kept) - MAX_OUTPUT_BYTES) > 0:
            del self._kept[MAX_OUTPUT_BYTES // 2 : MAX_OUTPUT_BYTES // 2 + excess]
            self._cut_bytes += excess
        return bool(data)

    def finish(self) -> bytes:
        os.close(self.writer)
        while self.read():
            pass
        os.close(self.reader)
        if self._cut_bytes:
            note = f"\n[{self._cut_bytes:,} bytes are left out here]\n".encode()
            self._kept[MAX_OUTPUT_BYTES // 2 : MAX_OUTPUT_BYTES // 2] = note
        return bytes(self._kept)


def run(command: Command, memory_bytes: int) -> Done:
    """No process of the command's outlives it."""
    assert os.getpid() == 1, "anywhere else, killing every process would reach the user's own"
    Path(_SCRIPT).write_text(command.text)
    os.chdir(COPY)
    shell, out, err = shutil.which("bash") or "/bin/sh", _Stream(), _Stream()
    with subprocess.Popen(
        [shell, _SCRIPT],
        env={**os.environ, **_VARIABLES},
        stdout=out.writer,
        stderr=err.writer,
        start_new_session=True,
        preexec_fn=_reset_signals,
    ) as process:
        try:
            returncode, why = _watch(process.pid, [out, err], command.timeout_s, memory_bytes)
        finally:
            _end_all_others()
    note = f"\n[The command was stopped: {why}]\n" if why else ""
    return Done(returncode, out.finish(), err.finish() + note.encode())


def _reset_signals() -> None:
    for each in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(each, signal.SIG_DFL)


def _end_all_others() -> None:
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.wait()


def _watch(
    pid: int, streams: list[_Stream], timeout_s: float, memory_bytes: int
) -> tuple[int, str]:
    deadline, next_tick = time.monotonic() + timeout_s, 0.0
    with os.fdopen(call("syscall", _PIDFD_OPEN, pid, 0), "rb", buffering=0) as ending:
        sources = [ending.fileno(), *(each.reader for each in streams)]
        while True:
            ready, _, _ = select.select(sources, [], [], _TICK_S)
            for stream in streams:
                if stream.reader in ready:
                    stream.read()
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:  # orphans come to this process too
                if ended[0] == pid:
                    code = os.waitstatus_to_exitcode(ended[1])
                    return code if code >= 0 else 128 - code, ""
            if (now := time.monotonic()) > deadline:
                return TIMED_OUT, f"it ran past {timeout_s:g} s. The most is --cell-timeout"
            if now >= next_tick:
                next_tick = now + _TICK_S
                if _held_bytes() > memory_bytes:
                    return KILLED, f"its processes held over {memory_bytes >> 20:,} MiB"


def _held_bytes() -> int:
    total_kib = 0
    for process in Path("/proc").iterdir():
        if process.name.isdigit() and process.name != "1":
            with suppress(OSError):  # it has just ended
                total_kib += sum(map(int, _HELD_KIB.findall((process / "status").read_bytes())))
    return total_kib * 1024
