import pytest

from tests.support.tracing import Tracer


@pytest.fixture
def trace(tmp_path):
    return Tracer(tmp_path / "home")
