"""Which key may be sent to a server: only one that was set for it.

FRLM_API_KEYS gives each key with its server's URL. A provider's variable, such as OPENAI_API_KEY,
is for that provider's usual URL. FRLM_API_KEY names no server, so it is sent only when just one of
a command's servers could be meant.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from frlm_protocol.errors import UsageError
from frlm_worker.models.backend import ModelSpec
from frlm_worker.models.remote.providers import PROVIDERS, Origin, server_url
from frlm_worker.models.specs import is_base_url

BARE_KEY = "FRLM_API_KEY"
KEYS_BY_SERVER = "FRLM_API_KEYS"


@dataclass(frozen=True)
class Key:
    variable: str
    secret: str = field(repr=False)
    url: str = ""  # as its entry in FRLM_API_KEYS gives it


def choose_key(
    spec: ModelSpec, beside: Iterable[ModelSpec], environ: Mapping[str, str]
) -> Key | None:
    """`beside` holds the command's other models."""
    key = _first_choice(spec, environ)
    if key and key.variable == BARE_KEY and _is_ambiguous((spec, *beside), environ):
        key = _providers_key(spec, environ)
    if key and not re.fullmatch(r"[ -~]+", key.secret):
        raise UsageError(
            f"{key.variable} holds a line break or a character outside ASCII; set it anew"
        )
    return key


def how_to_set_key(
    spec: ModelSpec, beside: Iterable[ModelSpec], environ: Mapping[str, str], shown_url: str
) -> str:
    """For a server that was sent no key: what to set, and why a key that is set was held back."""
    provider, entry = PROVIDERS[spec.scheme], f"{shown_url}=KEY"
    if provider.key_variable and provider.is_usual(shown_url, environ):
        return f"set {provider.key_variable} to its key"
    if _listed(environ):
        return f"add {entry} to {KEYS_BY_SERVER}"
    advice = f"set {KEYS_BY_SERVER}='{entry}'"
    if environ.get(BARE_KEY, "").strip() and _is_ambiguous((spec, *beside), environ):
        return f"{advice} ({BARE_KEY} is not sent, as it could be meant for another server)"
    if provider.key_variable and environ.get(provider.key_variable):
        return f"{advice} ({provider.key_variable} is not sent, as it is for another server)"
    return advice


def _first_choice(spec: ModelSpec, environ: Mapping[str, str]) -> Key | None:
    url = server_url(spec, environ)
    if url is None or (parts := urlsplit(url)).username or parts.password:
        return None
    providers_key = _providers_key(spec, environ)
    # A FRLM_API_KEY beside the list may be a leftover for one of its servers, so it is not read.
    if listed := _listed(environ):
        matches = [key for key in listed if _covers(key.url, url)]
        return max(matches, key=lambda key: len(urlsplit(key.url).path), default=providers_key)
    secret = environ.get(BARE_KEY, "").strip()
    bare = Key(BARE_KEY, secret) if secret else None
    return (bare or providers_key) if spec.base_url else (providers_key or bare)


def _providers_key(spec: ModelSpec, environ: Mapping[str, str]) -> Key | None:
    provider, url = PROVIDERS[spec.scheme], server_url(spec, environ)
    if not (provider.key_variable and url and provider.is_usual(url, environ)):
        return None
    secret = environ.get(provider.key_variable, "").strip()
    return Key(provider.key_variable, secret) if secret else None


def _is_ambiguous(specs: Iterable[ModelSpec], environ: Mapping[str, str]) -> bool:
    """Whether more than one server would take FRLM_API_KEY."""
    servers = set()
    for spec in specs:
        key, url = _first_choice(spec, environ), server_url(spec, environ)
        if key and url and key.variable == BARE_KEY:
            servers.add((Origin.of(url), _folder(url)))
    return len(servers) > 1


def _listed(environ: Mapping[str, str]) -> list[Key]:
    keys = []
    for number, entry in enumerate(re.findall(r"[^\s,]+", environ.get(KEYS_BY_SERVER, "")), 1):
        url, _, secret = entry.partition("=")
        if not (secret and is_base_url(url)) or "?" in url:
            raise UsageError(
                f"entry {number} of {KEYS_BY_SERVER} is not URL=KEY; write it like "
                "'http://127.0.0.1:8000=KEY https://llm.example=OTHER_KEY'"
            )
        keys.append(Key(KEYS_BY_SERVER, secret, url))
    return keys


def _covers(listed_url: str, url: str) -> bool:
    return Origin.of(listed_url) == Origin.of(url) and _folder(url).startswith(_folder(listed_url))


def _folder(url: str) -> str:
    """The path tells apart the servers behind one proxy. A final /v1 does not."""
    return urlsplit(url).path.rstrip("/").removesuffix("/v1") + "/"
