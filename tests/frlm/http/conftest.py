from contextlib import aclosing

import pytest
import trio

from frlm_worker.sandbox.process import DEFAULT_MEMORY_BYTES, _ProcessSandboxes
from tests.support.http import open_front
from tests.support.league import truth


@pytest.fixture
async def front(tmp_path, monkeypatch):
    # Half of these tests run no program, so no zygote is warmed until one is needed.
    cold = aclosing(_ProcessSandboxes(True, DEFAULT_MEMORY_BYTES))
    monkeypatch.setattr("tests.support.league.open_sandboxes", lambda: cold)
    async with open_front(tmp_path) as front:
        yield front


@pytest.fixture
def held():
    """A script that answers once `held.release` is set."""

    async def script(request):
        await script.release.wait()
        return truth(request.prompt)

    script.release = trio.Event()
    return script
