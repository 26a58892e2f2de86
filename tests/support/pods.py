"""Real pods for tests, where FRLM_TEST_PODS names a folder that `frlm pods build` filled."""

import atexit
import functools
import os
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

FOLDER = os.environ.get("FRLM_TEST_PODS")
EMULATED = "FRLM_TEST_EMULATED" in os.environ
MEMORY_BYTES = 256 * 2**20

microvm = [pytest.mark.pods, pytest.mark.skipif(not FOLDER, reason="FRLM_TEST_PODS is not set")]


def deadlines(**changes):
    from frlm_worker.pods.pod import Deadlines

    slow = {"boot_s": 300, "restore_s": 120, "answer_s": 60, "between_checks_s": 10, "grace_s": 10}
    return Deadlines(**(slow if EMULATED else {}) | changes)


def jails_and_cgroups():
    return [*Path(FOLDER).glob("run-*"), *Path("/sys/fs/cgroup").glob("frlm-run-*")]


@functools.cache
def _kept():
    from frlm_worker.pods.machine import Snapshot

    snapshot = Snapshot(Path(tempfile.mkdtemp(dir=FOLDER)))
    atexit.register(snapshot.delete)
    return snapshot


async def warm_snapshot():
    """One cold boot serves every test."""
    from frlm_worker.pods.pool import open_pods

    if not any(_kept().folder.iterdir()):
        async with open_pods(Path(FOLDER), MEMORY_BYTES, ready=0, deadlines=deadlines()) as pods:
            await trio.Path(pods.warm.folder).rename(_kept().folder)
    return _kept()


@asynccontextmanager
async def open_test_pods(ready=0, **changes):
    from frlm_worker.pods.pool import open_pods

    warm = await warm_snapshot()
    async with open_pods(
        Path(FOLDER), ready=ready, deadlines=deadlines(**changes), warm=warm
    ) as pods:
        yield pods
