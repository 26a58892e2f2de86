import pytest

from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.gather import from_texts
from frlm_protocol.sessions import Part
from frlm_traces.blobs import Blobs
from frlm_traces.store import Store


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "home") as store:
        yield store


@pytest.fixture
def context_of(store):
    def make(*texts, first_line=1):
        parts = [Part(f"{index}.txt", text, first_line) for index, text in enumerate(texts)]
        return Context(from_texts(parts, Blobs(store)), store)

    return make
