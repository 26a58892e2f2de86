import pytest

from frlm_worker.models.inprocess.sources import Folder
from frlm_worker.models.local.build import build
from frlm_worker.models.local.cache import locate
from tests.support.tiny_model import LLAMA, write_model


@pytest.fixture
def model_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FRLM_MODEL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def build_tiny(tmp_path, model_cache):
    """Builds the model at tmp_path/tiny in this process. Gives its cache entry and its weights."""

    def build_tiny(config=LLAMA, **options):
        weights = write_model(tmp_path / "tiny", config, **options)
        _, entry = locate(str(tmp_path / "tiny"))
        build(Folder(tmp_path / "tiny"), entry, lambda *progress: None)
        return entry, weights

    return build_tiny
