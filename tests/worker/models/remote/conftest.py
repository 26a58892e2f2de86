import pytest


@pytest.fixture(autouse=True)
def no_real_account(monkeypatch):
    for provider in ("OPENAI", "ANTHROPIC"):
        monkeypatch.delenv(f"{provider}_API_KEY", raising=False)
        monkeypatch.delenv(f"{provider}_BASE_URL", raising=False)
    for name in ("FRLM_API_KEY", "FRLM_API_KEYS"):
        monkeypatch.delenv(name, raising=False)
    for name in ("OLLAMA_HOST", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
