import pytest

from tests.conductor.scheduling.stage import Stage


@pytest.fixture
def stage():
    return Stage()
