import pytest
import trio

from tests.support.http import open_front
from tests.support.league import truth


@pytest.fixture
async def front(tmp_path):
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
