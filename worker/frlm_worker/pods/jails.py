"""The folder that holds one worker's jails and snapshots, and that never outlasts the worker."""

import fcntl
import shutil
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from frlm_protocol.atomic import locked_folder
from frlm_worker.pods import janitor

_PREFIX = "run-"


@dataclass(frozen=True)
class JailDirectory:
    path: Path
    group: int  # the process group that the janitor kills

    def new_folder(self, prefix: str) -> Path:
        return Path(tempfile.mkdtemp(dir=self.path, prefix=prefix))


@asynccontextmanager
async def open_jail_directory(folder: Path) -> AsyncIterator[JailDirectory]:
    with ExitStack() as stack:
        with locked_folder(folder, fcntl.LOCK_EX):
            _sweep(folder)
            path = Path(tempfile.mkdtemp(dir=folder, prefix=_PREFIX))
            stack.enter_context(locked_folder(path, fcntl.LOCK_EX))
        stack.callback(shutil.rmtree, path, ignore_errors=True)
        process = await trio.lowlevel.open_process(
            [sys.executable, "-I", "-S", janitor.__file__, path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        assert process.stdin
        try:
            yield JailDirectory(path, process.pid)
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(janitor.clear, path)
                process.kill()
                await process.wait()
                await process.stdin.aclose()


def _sweep(folder: Path) -> None:
    """Removes what was left when a janitor died with its worker, as in a power cut."""
    for path in folder.glob(f"{_PREFIX}*"):
        with (
            suppress(BlockingIOError, FileNotFoundError),
            locked_folder(path, fcntl.LOCK_EX | fcntl.LOCK_NB),
        ):
            janitor.clear(path)
