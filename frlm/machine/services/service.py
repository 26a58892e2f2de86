"""What a service runs, and what it takes along from the shell that installed it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from frlm_worker.models.backend import ModelSpec
from frlm_worker.models.specs import EMBEDDED, parse_spec

RESTART_PAUSE_S = 10
STOP_TIMEOUT_S = 330  # a draining worker may have just begun a sub-query of 300 s

_OWN_KEY = "FRLM_API_KEY"
_HUB = ("HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_ENDPOINT", "XDG_CACHE_HOME")
_NETWORK = ("SSL_CERT_FILE", "SSL_CERT_DIR", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy")


class _Provider(NamedTuple):
    host: str
    url_variable: str
    key_variable: str


_PROVIDERS = {
    "openai": _Provider("api.openai.com", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    "anthropic": _Provider("api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "ollama": _Provider("ollama.com", "OLLAMA_HOST", "OLLAMA_API_KEY"),
}


@dataclass(frozen=True)
class Service:
    role: str
    program: Path
    arguments: tuple[str, ...]  # those after the role
    folder: Path
    home: Path
    variables: Mapping[str, str]

    def without_secrets(self) -> Self:
        """Fit to be printed. A server's URL may hold a password, so only settings are left."""
        shown = {
            name: value if _is_setting(name) else "[hidden]"
            for name, value in self.variables.items()
        }
        return replace(self, variables=shown)


def carried_variables(specs: Iterable[ModelSpec], environ: Mapping[str, str]) -> dict[str, str]:
    """frlm's own settings, and whatever these models would read. No other key is copied."""
    names = {name for name in environ if _is_setting(name)} - {"FRLM_HOME"}
    for spec in specs:
        names.update(_NETWORK, _read_by(spec, environ))
    return {name: environ[name] for name in sorted(names) if environ.get(name)}


def _is_setting(name: str) -> bool:
    return name.startswith("FRLM_") and name.isidentifier() and name != _OWN_KEY


def _read_by(spec: ModelSpec, environ: Mapping[str, str]) -> tuple[str, ...]:
    provider = _PROVIDERS.get(spec.scheme)
    if provider is None:
        return _HUB if spec == parse_spec(EMBEDDED) else (*_HUB, "HF_TOKEN")
    if spec.base_url:
        server = urlsplit(spec.base_url)
        usual = environ.get(provider.url_variable, "").split("/")
        if server.hostname != provider.host and server.netloc not in usual:
            return (_OWN_KEY,)
    return _OWN_KEY, provider.url_variable, provider.key_variable
