"""What an OpenAI-style server tells of a model, learned without asking for a completion."""

from dataclasses import dataclass
from typing import Any

import msgspec
import trio

from frlm_protocol.calls import DEFAULT_WINDOW_TOKENS, ModelInfo
from frlm_protocol.errors import ModelError
from frlm_worker.models.remote.faults import Complaint, rejected, unreachable
from frlm_worker.models.remote.http import Broken, Client, Unreachable
from frlm_worker.models.remote.servers import is_public
from frlm_worker.models.specs import MAX_NAME_CHARS

PROBE_TIMEOUT_S = 2.0
MAX_SLOTS = 65_536
MAX_WINDOW_TOKENS = 2**40
# Ollama's /v1 neither reports its window nor refuses a longer prompt, so assume its least.
OLLAMA_WINDOW_TOKENS = 4096


@dataclass(frozen=True)
class Discovery:
    info: ModelInfo
    self_run: bool  # the user's own server: it takes a temperature and template arguments


async def discover(client: Client, name: str, window_tokens: int | None) -> Discovery:
    """Raises ModelError if the server is down or turns the key away."""
    server = client.server
    try:
        await client.warm_up()
    except Unreachable as cause:
        raise ModelError(unreachable(server, cause).message) from cause
    assert client.peer_address
    hosted = server.is_provider or is_public(client.peer_address)

    listing = await _probe(client, f"{server.path}/models", judges_key=True)
    model = _entry(listing.get("data"), name)
    owner = model.get("owned_by")
    llama_cpp = owner == "llamacpp"
    props: dict[str, Any] = {}
    if llama_cpp or not hosted:
        # llama.cpp lists its model to anyone, and asks for the key only here.
        path = f"{server.path.removesuffix('/v1')}/props"
        props = await _probe(client, path, judges_key=llama_cpp)

    settings = props.get("default_generation_settings")
    n_ctx = _positive(settings.get("n_ctx")) if isinstance(settings, dict) else None
    slots = _positive(props.get("total_slots"), MAX_SLOTS)
    assumed = OLLAMA_WINDOW_TOKENS if owner == "library" else DEFAULT_WINDOW_TOKENS
    window = window_tokens or n_ctx or _positive(model.get("max_model_len")) or assumed
    # llama.cpp answers to any name, so only the file that it loaded says which model this is.
    loaded = server.quote(str(model.get("id", "")).rpartition("/")[2]) if llama_cpp else ""
    info = ModelInfo(
        name=name,
        identity=(loaded if loaded.endswith(".gguf") else name)[:MAX_NAME_CHARS],
        window_tokens=window,
        slots=slots,
        # Nothing tells whether llama.cpp's slots share their tokens, and overflow fails them all.
        pool_tokens=max(n_ctx, window) if n_ctx and slots != 1 else None,
        server=server.name,
        hosted=hosted,
    )
    return Discovery(info, self_run=not hosted or owner in ("llamacpp", "vllm"))


async def _probe(client: Client, path: str, *, judges_key: bool) -> dict[str, Any]:
    """The JSON object at a path, or an empty one: a server need not have the route."""
    try:
        with trio.fail_after(PROBE_TIMEOUT_S):
            async with client.request(path) as response:
                body = await response.read()
        if response.status == 200:
            found = msgspec.json.decode(body)
            return found if isinstance(found, dict) else {}
    except (trio.TooSlowError, Unreachable, Broken, ValueError, RecursionError):
        return {}
    complaint = Complaint.read(body)
    # A key may be allowed completions and yet lack the scope to list models.
    if judges_key and response.status == 401 and "scope" not in complaint.text:
        raise ModelError(rejected(client.server, 401, response.headers, complaint).message)
    if response.status == 503 and "loading model" in complaint.text:
        raise ModelError(
            f"the model server at {client.server.name} is still loading; try again when it is ready"
        )
    return {}


def _entry(listed: object, name: str) -> dict[str, Any]:
    """The model of that name, or else the only one."""
    models = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    named = [each for each in models if each.get("id") in (name, f"{name}:latest")]
    return named[0] if named else models[0] if len(models) == 1 else {}


def _positive(value: object, limit: int = MAX_WINDOW_TOKENS) -> int | None:
    return value if type(value) is int and 1 <= value <= limit else None
