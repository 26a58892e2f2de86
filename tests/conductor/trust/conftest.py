import pytest

from tests.support.league import open_league


@pytest.fixture
async def league(tmp_path):
    async with open_league(tmp_path) as league:
        yield league
