"""Which server a spec means, and which key may be sent to it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from frlm_protocol.errors import ModelError, UsageError
from frlm_worker.models.backend import ModelOptions, ModelSpec
from frlm_worker.models.remote.proxies import Proxy, basic_credentials, choose_proxy
from frlm_worker.models.specs import MAX_NAME_CHARS, is_base_url

OWN_KEY_VARIABLE = "FRLM_API_KEY"
QUOTED_CHARS = 300


@dataclass(frozen=True)
class Provider:
    base_url: str
    url_variable: str
    key_variable: str | None  # None: people run this server themselves, so it has no accounts


@dataclass(frozen=True)
class Origin:
    tls: bool
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> "Origin":
        parts = urlsplit(url)
        tls = parts.scheme == "https"
        return cls(tls, parts.hostname or "", parts.port or (443 if tls else 80))


@dataclass(frozen=True)
class Server:
    origin: Origin
    proxy: Proxy | None
    authority: str  # the Host header
    path: str
    usual_path: str  # how the URLs of such servers tend to end
    name: str  # the URL without anything that may be secret
    is_provider: bool
    key_advice: str  # what to do when the server turns us away
    query: str = field(repr=False)
    key: str | None = field(repr=False)
    basic: str | None = field(repr=False)  # the URL's credentials, encoded for the header
    secrets: tuple[str, ...] = field(repr=False)

    def authorization(self) -> dict[str, str]:
        if self.basic:
            return {"authorization": f"Basic {self.basic}"}
        return {"authorization": f"Bearer {self.key}"} if self.key else {}

    def quote(self, text: str) -> str:
        """The server's own words, made fit for one line of a terminal or a trace."""
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "[hidden]")
        shown = " ".join(text[:QUOTED_CHARS].split()) + "..." * (len(text) > QUOTED_CHARS)
        return "".join(char for char in shown if char.isprintable())


def choose_server(
    provider: Provider, spec: ModelSpec, options: ModelOptions, environ: Mapping[str, str]
) -> Server:
    usual_url = environ.get(provider.url_variable, "").strip() or provider.base_url
    url = spec.base_url or usual_url
    usual_path = urlsplit(provider.base_url).path
    if not is_base_url(url):
        source = "the model's server" if spec.base_url else provider.url_variable
        raise UsageError(f"{source} must be a URL such as http://127.0.0.1:8000{usual_path}")
    origin, parts = Origin.of(url), urlsplit(url)
    is_provider = bool(provider.key_variable) and origin == Origin.of(provider.base_url)
    is_usual = is_provider or (is_base_url(usual_url) and origin == Origin.of(usual_url))

    keys = [(OWN_KEY_VARIABLE, (options.api_key or "").strip())]
    if is_usual and provider.key_variable:
        # With no server in the spec, the user's own key is most likely meant for another model.
        usual_key = (provider.key_variable, environ.get(provider.key_variable, "").strip())
        keys.insert(1 if spec.base_url else 0, usual_key)
    variable, key = next((each for each in keys if each[1]), ("", None))
    if key and not re.fullmatch(r"[ -~]+", key):
        raise UsageError(f"{variable} holds a line break or a character outside ASCII; set it anew")

    basic = basic_credentials(parts)
    password = unquote(parts.password or parts.username or "")
    if basic:
        advice = "check the user name and password in its URL"
    elif key:
        advice = f"check the key in {variable}"
    elif not provider.key_variable:
        advice = f"set {OWN_KEY_VARIABLE} to its key"
    elif is_provider:
        raise ModelError(f"{provider.base_url} needs a key; set {provider.key_variable}")
    elif is_usual:
        advice = f"set {provider.key_variable} to its key"
    else:
        advice = (
            f"set {OWN_KEY_VARIABLE} to its key "
            f"({provider.key_variable} is not sent to other servers)"
        )

    authority, path = parts.netloc.rpartition("@")[2], parts.path.rstrip("/")
    return Server(
        origin=origin,
        proxy=choose_proxy(origin.host, origin.port, environ) if origin.tls else None,
        authority=authority,
        path=path if usual_path else path.removesuffix("/v1"),
        usual_path=usual_path,
        name=f"{parts.scheme}://{authority}{path}"[:MAX_NAME_CHARS],
        is_provider=is_provider,
        key_advice=advice,
        query=parts.query,
        key=key,
        basic=basic,
        secrets=tuple(filter(None, (key, basic, password, parts.query))),
    )
