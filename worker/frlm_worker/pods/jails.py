"""The folder that holds one worker's jails and snapshots, and that never outlasts the worker."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trio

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
        with _locked(folder, fcntl.LOCK_EX):
            _sweep(folder)
            path = Path(tempfile.mkdtemp(dir=folder, prefix=_PREFIX))
            stack.enter_context(_locked(path, fcntl.LOCK_EX))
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
            _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB),
        ):
            janitor.clear(path)


@contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)
