"""What a service runs, and what it takes along from the shell that installed it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from frlm_worker.models.backend import ModelSpec
from frlm_worker.models.remote.keys import BARE_KEY, KEYS_BY_SERVER, choose_key
from frlm_worker.models.remote.providers import PROVIDERS
from frlm_worker.models.specs import EMBEDDED, parse_spec, without_secrets

RESTART_PAUSE_S = 10
STOP_TIMEOUT_S = 330  # a draining worker may have just begun a sub-query of 300 s
INVITE_VARIABLE = "FRLM_INVITE"

_HUB = ("HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_ENDPOINT", "XDG_CACHE_HOME")
_NETWORK = ("SSL_CERT_FILE", "SSL_CERT_DIR", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy")


@dataclass(frozen=True)
class Service:
    role: str
    program: Path
    arguments: tuple[str, ...]  # those after the role
    folder: Path
    home: Path
    variables: Mapping[str, str]

    def without_secrets(self) -> Self:
        """Fit to be printed: only settings are left, and no password in a model's URL."""
        shown = {
            name: ",".join(map(without_secrets, value.split(",")))
            if _is_setting(name)
            else "[hidden]"
            for name, value in self.variables.items()
        }
        return replace(self, arguments=tuple(map(without_secrets, self.arguments)), variables=shown)


def carried_variables(specs: Sequence[ModelSpec], environ: Mapping[str, str]) -> dict[str, str]:
    """frlm's own settings, and whatever these models would read. No other key is copied."""
    names = {name for name in environ if _is_setting(name)} - {"FRLM_HOME"}
    entries = set()
    for spec in specs:
        names.update(_NETWORK)
        if (provider := PROVIDERS.get(spec.scheme)) is None:
            names.update(_HUB if spec == parse_spec(EMBEDDED) else (*_HUB, "HF_TOKEN"))
            continue
        key = choose_key(spec, specs, environ)
        if not spec.base_url or (key and key.variable == provider.key_variable):
            names.add(provider.url_variable)
        if key and key.variable == KEYS_BY_SERVER:
            entries.add(f"{key.url}={key.secret}")
        elif key:
            names.add(key.variable)
    values = {name: environ.get(name) for name in names}
    values[KEYS_BY_SERVER] = " ".join(sorted(entries))
    return {name: value for name in sorted(values) if (value := values[name])}


def _is_setting(name: str) -> bool:
    is_secret = name.startswith((BARE_KEY, INVITE_VARIABLE))
    return name.startswith("FRLM_") and name.isidentifier() and not is_secret
