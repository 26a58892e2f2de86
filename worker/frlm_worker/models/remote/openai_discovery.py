"""What an OpenAI-style server tells of a model, learned without asking for a completion."""

from dataclasses import dataclass
from typing import Any

from frlm_protocol.calls import DEFAULT_WINDOW_TOKENS, ModelInfo
from frlm_protocol.makers import closed_model
from frlm_worker.models.remote.http import Client
from frlm_worker.models.remote.probes import positive, probe, reach
from frlm_worker.models.specs import MAX_NAME_CHARS

MAX_SLOTS = 65_536
# Ollama's /v1 neither reports its window nor refuses a longer prompt, so assume its least.
OLLAMA_WINDOW_TOKENS = 4096


@dataclass(frozen=True)
class Discovery:
    info: ModelInfo
    self_run: bool  # the user's own server: it takes a temperature and template arguments


async def discover(client: Client, name: str, window_tokens: int | None) -> Discovery:
    """Raises ModelError if the server is down or turns the key away."""
    server = client.server
    hosted = await reach(client)
    listing = await probe(client, f"{server.path}/models", judges_key=True)
    model = _entry(listing.get("data"), name)
    # llama.cpp and vLLM give their own names here, and Ollama the model's namespace.
    owner = model.get("owned_by")
    llama_cpp = owner == "llamacpp"
    # These two run weights themselves, whatever name they are told to answer to.
    has_weights = owner in ("llamacpp", "vllm")
    props: dict[str, Any] = {}
    if llama_cpp or not hosted:
        # llama.cpp lists its model to anyone, and asks for the key only here.
        path = f"{server.path.removesuffix('/v1')}/props"
        props = await probe(client, path, judges_key=llama_cpp)

    hosted = hosted or bool(closed_model(name) and not has_weights)
    settings = props.get("default_generation_settings")
    n_ctx = positive(settings.get("n_ctx")) if isinstance(settings, dict) else None
    slots = positive(props.get("total_slots"), MAX_SLOTS)
    assumed = OLLAMA_WINDOW_TOKENS if owner == "library" else DEFAULT_WINDOW_TOKENS
    window = window_tokens or n_ctx or positive(model.get("max_model_len")) or assumed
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
    return Discovery(info, self_run=not hosted or has_weights)


def _entry(listed: object, name: str) -> dict[str, Any]:
    """The model of that name, or else the only one."""
    models = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    named = [each for each in models if each.get("id") in (name, f"{name}:latest")]
    return named[0] if named else models[0] if len(models) == 1 else {}
