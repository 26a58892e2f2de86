"""The server that a spec means, with the key and the proxy that go with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from frlm_protocol.errors import ModelError, UsageError
from frlm_worker.models.backend import ModelOptions, ModelSpec
from frlm_worker.models.remote.keys import choose_key, how_to_set_key
from frlm_worker.models.remote.providers import PROVIDERS, Origin, server_url
from frlm_worker.models.remote.proxies import Proxy, basic_credentials, choose_proxy
from frlm_worker.models.specs import MAX_NAME_CHARS, NOT_RECORDED

QUOTED_CHARS = 300
_MIN_SECRET_CHARS = 8  # a shorter value in a URL's query would blank out common words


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


def choose_server(spec: ModelSpec, options: ModelOptions, environ: Mapping[str, str]) -> Server:
    provider, url = PROVIDERS[spec.scheme], server_url(spec, environ)
    usual_path = urlsplit(provider.base_url).path
    if url is None:
        source = "the model's server" if spec.base_url else provider.url_variable
        raise UsageError(f"{source} must be a URL such as http://127.0.0.1:8000{usual_path}")
    origin, parts = Origin.of(url), urlsplit(url)
    authority, path = parts.netloc.rpartition("@")[2], parts.path.rstrip("/")
    name = f"{parts.scheme}://{authority}{path}"
    if NOT_RECORDED in (parts.username, parts.query):
        raise ModelError(
            f"the URL of {name} had a password or a query, which a run does not record; "
            "give the whole spec again with --model or --root"
        )
    is_provider = bool(provider.key_variable) and origin == Origin.of(provider.base_url)

    key, basic = choose_key(spec, options.beside, environ), basic_credentials(parts)
    if basic:
        advice = "check the user name and password in its URL"
    elif key:
        advice = f"check the key in {key.variable}"
    else:
        advice = how_to_set_key(spec, options.beside, environ, name)
        if is_provider:
            raise ModelError(f"{provider.base_url} needs a key; {advice}")

    secret = key.secret if key else None
    password = unquote(parts.password or parts.username or "")
    values = [value for _, value in parse_qsl(parts.query) if len(value) >= _MIN_SECRET_CHARS]
    return Server(
        origin=origin,
        proxy=choose_proxy(origin.host, origin.port, environ) if origin.tls else None,
        authority=authority,
        path=path if usual_path else path.removesuffix("/v1"),
        usual_path=usual_path,
        name=name[:MAX_NAME_CHARS],
        is_provider=is_provider,
        key_advice=advice,
        query=parts.query,
        key=secret,
        basic=basic,
        secrets=tuple(filter(None, (secret, basic, password, parts.query, *values))),
    )
