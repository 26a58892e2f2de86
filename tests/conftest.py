import gc
import os
from pathlib import Path

import pytest

from tests.support.cli import Machine
from tests.support.local import Local


def pytest_collection_finish():
    """A full collection of all that the tests import would stop a test for about half a second.

    That is long enough for a conductor in this process to hedge a call, or to time one out.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        yield machine


@pytest.fixture
def local(tmp_path):
    return Local(tmp_path)


@pytest.fixture
def test_data():
    """The folder of outside data sets and specifications, which the project does not hold."""
    if "FRLM_TEST_DATA" not in os.environ:
        pytest.skip("FRLM_TEST_DATA is not set")
    return Path(os.environ["FRLM_TEST_DATA"])


@pytest.fixture(scope="session")
def e2b_session(tmp_path_factory):
    from tests.support.e2b_service import e2b_service

    with e2b_service(tmp_path_factory.mktemp("e2b")) as service:
        yield service


@pytest.fixture
def e2b(e2b_session, monkeypatch):
    """A stand-in for E2B, at which the SDK is pointed."""
    for name, value in e2b_session.variables.items():
        monkeypatch.setenv(name, value)
    return e2b_session
