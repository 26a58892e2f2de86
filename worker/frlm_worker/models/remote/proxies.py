"""Which proxy, if any, an `https://` server is reached through: HTTPS_PROXY and NO_PROXY."""

import base64
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote, urlsplit

from frlm_protocol.errors import UsageError
from frlm_worker.models.specs import is_base_url


@dataclass(frozen=True)
class Proxy:
    host: str
    port: int
    basic: str | None = field(repr=False)

    def tunnel_request(self, host: str, port: int) -> bytes:
        """All that the proxy can read, since TLS runs through the tunnel to the server itself."""
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        login = f"proxy-authorization: Basic {self.basic}\r\n" if self.basic else ""
        return f"CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n{login}\r\n".encode()


def choose_proxy(host: str, port: int, environ: Mapping[str, str]) -> Proxy | None:
    url = _variable("https_proxy", environ)
    if not url or _is_near(host):
        return None
    # Slow to import, and missing from its type stubs.
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    if proxy_bypass_environment(f"{host}:{port}", {"no": _variable("no_proxy", environ)}):
        return None
    url = url if "://" in url else f"http://{url}"
    if not is_base_url(url) or (parts := urlsplit(url)).scheme != "http":
        raise UsageError(
            "HTTPS_PROXY must be a URL such as http://proxy.example:3128; "
            f"correct it, or add {host} to NO_PROXY"
        )
    return Proxy(parts.hostname or "", parts.port or 80, basic_credentials(parts))


def basic_credentials(parts: SplitResult) -> str | None:
    """A URL's user name and password, encoded for a header."""
    if not (parts.username or parts.password):
        return None
    pair = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
    return base64.b64encode(pair.encode()).decode()


def is_public(address: str) -> bool:
    """False for loopback, private and link-local addresses, and the shared range that VPNs use."""
    ip = ipaddress.ip_address(address)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_global


def _is_near(host: str) -> bool:
    try:
        return not is_public(host)
    except ValueError:  # a name
        return host == "localhost"


def _variable(name: str, environ: Mapping[str, str]) -> str:
    return environ.get(name, environ.get(name.upper(), "")).strip()
