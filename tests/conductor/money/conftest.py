import pytest

from tests.support.model_server import model_server


@pytest.fixture
def server():
    with model_server(window_tokens=4000) as server:
        yield server
