"""The APIs that frlm speaks, and the URL that a spec means when it gives none."""

import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from msgspec import Struct

from frlm_worker.models.backend import ModelSpec
from frlm_worker.models.specs import is_base_url

OLLAMA_PORT = 11434


class Origin(Struct, frozen=True):
    tls: bool
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> "Origin":
        parts = urlsplit(url)
        tls = parts.scheme == "https"
        return cls(tls, parts.hostname or "", parts.port or (443 if tls else 80))


class Provider(Struct, frozen=True):
    base_url: str
    url_variable: str
    key_variable: str | None  # None: people run this server themselves, so it has no accounts

    def usual_url(self, environ: Mapping[str, str]) -> str:
        """The server of a spec that names none. It may be malformed."""
        value = environ.get(self.url_variable, "").strip()
        return ollama_url(value) if self is OLLAMA else value or self.base_url

    def is_usual(self, url: str, environ: Mapping[str, str]) -> bool:
        usual = self.usual_url(environ)
        return is_base_url(usual) and Origin.of(url) == Origin.of(usual)


OPENAI = Provider("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY")
ANTHROPIC = Provider("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")
OLLAMA = Provider(f"http://127.0.0.1:{OLLAMA_PORT}", "OLLAMA_HOST", key_variable=None)
PROVIDERS = {"openai": OPENAI, "anthropic": ANTHROPIC, "ollama": OLLAMA}  # by a spec's scheme


def server_url(spec: ModelSpec, environ: Mapping[str, str]) -> str | None:
    """None for a model that runs in this process, and for a malformed URL."""
    provider = PROVIDERS.get(spec.scheme)
    url = provider and (spec.base_url or provider.usual_url(environ))
    return url if url and is_base_url(url) else None


def ollama_url(value: str) -> str:
    """OLLAMA_HOST as Ollama reads it: the scheme, the host and the port are each optional."""
    value = value.strip("\"' \t\n")
    if "://" not in value:
        authority, slash, path = value.partition("/")
        with suppress(ValueError):
            authority = f"[{ipaddress.IPv6Address(authority)}]"
        if not re.search(r":\d+$", authority):
            authority += f":{OLLAMA_PORT}"
        value = f"http://{authority}{slash}{path}"
    # The same variable tells the server where to listen, which may be everywhere.
    value = value.replace("://[::]", "://[::1]")
    return re.sub(r"://(0\.0\.0\.0)?(?=:\d+(/|$)|/|$)", "://127.0.0.1", value, count=1)
