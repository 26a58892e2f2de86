"""Model specs, `scheme:name@base_url`, and the table of the backends that they name.

The command line imports this module to check its flags, so it imports nothing heavy.
"""

import importlib
import importlib.util
import os
import re
import sys
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple
from urllib.parse import urlsplit

from frlm_protocol.embeddings import SMALL_MODEL
from frlm_protocol.errors import UsageError
from frlm_protocol.patterns import deferred
from frlm_worker.models.backend import Backend, ModelOptions, ModelSpec

MAX_NAME_CHARS = 256
NOT_RECORDED = "..."  # stands for a URL's password or query in a run's options


def has_mlx() -> bool:
    return all(map(importlib.util.find_spec, ("mlx", "mlx_lm")))


def default_spec() -> str:
    apple_silicon = sys.platform == "darwin" and os.uname().machine == "arm64"
    return f"{'mlx' if apple_silicon and has_mlx() else 'local'}:{SMALL_MODEL}"


EMBEDDED = default_spec()
EMBEDDING = "tool:embedding"


class _Scheme(NamedTuple):
    module: str
    example: str
    remote: bool


_SCHEMES = {
    "local": _Scheme("frlm_worker.models.local", f"local:{SMALL_MODEL}", remote=False),
    "mlx": _Scheme("frlm_worker.models.mlx", f"mlx:{SMALL_MODEL}", remote=False),
    "apple": _Scheme("frlm_worker.models.apple", "apple:system", remote=False),
    "ollama": _Scheme(
        "frlm_worker.models.remote.ollama", "ollama:qwen3@http://127.0.0.1:11434", remote=True
    ),
    "anthropic": _Scheme(
        "frlm_worker.models.remote.anthropic", "anthropic:claude-haiku-4-5", remote=True
    ),
    "openai": _Scheme(
        "frlm_worker.models.remote.openai", "openai:qwen3@http://127.0.0.1:8000/v1", remote=True
    ),
    "tool": _Scheme("frlm_worker.models.encoder.embedding", EMBEDDING, remote=False),
}

_BEFORE_URL = deferred(r"@(?=https?://)", re.IGNORECASE)
# A mistyped server must not pass for part of a name: the text would go to the provider instead.
_LIKE_A_SERVER = deferred(
    r"://|@(https?\b|localhost|\[|\d+(\.\d+){3}|[\w.-]+(:\d+|\.[a-z]{2,})(/|$)|.*/v1/?$|$)",
    re.IGNORECASE,
)


def is_spec(text: str) -> bool:
    """Whether it starts like one. A model's name may hold a colon too."""
    return ":" in text and text.strip().partition(":")[0] in _SCHEMES


def parse_spec(text: str) -> ModelSpec:
    head, *urls = _BEFORE_URL.split(text.strip(), maxsplit=1)
    scheme_name, colon, name = head.partition(":")
    # Whatever follows an @ or a // may hold a password.
    shown = re.sub(r"(@|//).+", r"\1...", text.strip(), flags=re.DOTALL)[:80]
    scheme = _SCHEMES.get(scheme_name) if colon else None
    if scheme is None:
        known = ", ".join(f"{each}:" for each in _SCHEMES)
        example = _SCHEMES["openai"].example
        raise UsageError(f"model spec {shown!r} must start with one of {known} as in {example}")

    if scheme_name == "apple":
        name = name or "system"
    if not name.strip():
        problem = "names no model"
    elif len(name) > MAX_NAME_CHARS or not name.isprintable():
        problem = f"needs a name of at most {MAX_NAME_CHARS} printable characters"
    elif scheme_name == "tool" and head != EMBEDDING:
        problem = "names no tool that comes with frlm"
    elif urls and not scheme.remote:
        problem = f"names a server, but {scheme_name}: models run in this process"
    elif urls and not is_base_url(urls[0]):
        problem = "has a malformed URL"
    elif scheme.remote and not urls and _LIKE_A_SERVER.search(name):
        problem = "needs @http:// or @https:// between the name and the server"
    else:
        return ModelSpec(scheme_name, name, urls[0].rstrip("/") if urls else None)
    raise UsageError(f"model spec {shown!r} {problem}; write it like {scheme.example}")


def without_secrets(text: str) -> str:
    """The spec as a run records it."""
    head, *urls = _BEFORE_URL.split(text.strip(), maxsplit=1)
    if not urls:
        return text
    parts = urlsplit(urls[0])
    login, _, host = parts.netloc.rpartition("@")
    netloc = f"{NOT_RECORDED}@{host}" if login else host
    # Azure's URLs need this one query, which is no secret.
    query = parts.query if re.fullmatch(r"(api-version=[\w-]+)?", parts.query) else NOT_RECORDED
    shown = parts._replace(netloc=netloc, query=query, fragment="")
    return f"{head}@{shown.geturl()}"


def is_base_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(
            re.fullmatch(r"[!-~]+", url)
            and parts.scheme in ("http", "https")
            and (parts.hostname or "").encode("idna")
            and parts.port != 0
        )
    except ValueError:
        return False


def open_backend(spec: ModelSpec, options: ModelOptions) -> AbstractAsyncContextManager[Backend]:
    module = importlib.import_module(_SCHEMES[spec.scheme].module)
    opening: AbstractAsyncContextManager[Backend] = module.open_backend(spec, options)
    return opening
