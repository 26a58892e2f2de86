"""What an OpenAI-style server tells of a model, learned without asking for a completion."""

from typing import Any
from urllib.parse import quote

from msgspec import Struct

from frlm_protocol.calls import DEFAULT_WINDOW_TOKENS, ModelInfo
from frlm_protocol.makers import closed_model
from frlm_worker.models.remote.http import Client
from frlm_worker.models.remote.ollama import is_cloud_name, refuses_long_prompts
from frlm_worker.models.remote.pictures import sees_by_name
from frlm_worker.models.remote.probes import Published, look_up, positive, probe, reach
from frlm_worker.models.specs import MAX_NAME_CHARS

MAX_SLOTS = 65_536
# Ollama's /v1 neither reports its window nor refuses a longer prompt, so assume its least.
OLLAMA_WINDOW_TOKENS = 4096
LOAD_TIMEOUT_S = 120  # llama.cpp's router loads a model in order to describe it
# What hosts call a model's window. A self-run server may mean the trained length by these.
_HOSTS_WINDOW_KEYS = ("context_length", "context_window", "max_context_length")


class Discovery(Struct, frozen=True):
    info: ModelInfo
    self_run: bool = False  # the user's own server: it takes a temperature and template arguments
    may_cut: bool = False  # it is not known to refuse a prompt that is too long
    is_ollama: bool = False
    has_ollamas_api: bool = False  # at a version that can be told never to cut
    is_openrouter: bool = False
    charges_for_cache_writes: bool = False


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
    top_provider = _object(model.get("top_provider"))
    is_openrouter = bool(top_provider) or server.origin.host == "openrouter.ai"
    base = server.path.removesuffix("/v1")

    props: dict[str, Any] = {}
    if llama_cpp or not hosted:
        # llama.cpp lists its model to anyone, and asks for the key only here.
        props = await probe(client, f"{base}/props", judges_key=llama_cpp)
    if props.get("role") == "router":
        path = f"{base}/props?model={quote(name, safe='')}"
        props = await probe(client, path, judges_key=False, wait_s=LOAD_TIMEOUT_S)
    version = None
    if not (has_weights or props) and (owner == "library" or not hosted):
        version = (await probe(client, f"{base}/api/version", judges_key=False)).get("version")
    has_ollamas_api = base != server.path and refuses_long_prompts(str(version))

    passed_on = is_openrouter or closed_model(name) or is_cloud_name(name)
    hosted = hosted or bool(passed_on and not has_weights)
    n_ctx = positive(_object(props.get("default_generation_settings")).get("n_ctx"))
    slots = positive(props.get("total_slots"), MAX_SLOTS)
    window = window_tokens or n_ctx or positive(model.get("max_model_len"))
    published = Published()
    if hosted and not has_weights:
        published = await look_up(name, server)
        said = [top_provider.get("context_length"), *map(model.get, _HOSTS_WINDOW_KEYS)]
        window = window or next(filter(positive, said), None) or published.window_tokens
    window = window or (OLLAMA_WINDOW_TOKENS if owner == "library" else DEFAULT_WINDOW_TOKENS)
    # llama.cpp answers to any name, so only the file that it loaded says which model this is.
    loaded = server.quote(str(model.get("id", "")).rpartition("/")[2]) if llama_cpp else ""
    info = ModelInfo(
        name=name,
        identity=(loaded if loaded.endswith(".gguf") else name)[:MAX_NAME_CHARS],
        window_tokens=window,
        slots=slots,
        # Nothing tells whether llama.cpp's slots share their tokens, and overflow fails them all.
        pool_tokens=max(n_ctx, window) if n_ctx and slots != 1 else None,
        max_output_tokens=positive((top_provider or model).get("max_completion_tokens")),
        server=server.name,
        hosted=hosted,
        api="openai",
        sees=_sees(name, model, props),
    )
    return Discovery(
        info,
        self_run=not hosted or has_weights,
        may_cut=owner == "library" or not (hosted or has_weights),
        is_ollama=owner == "library",
        has_ollamas_api=has_ollamas_api,
        is_openrouter=is_openrouter,
        charges_for_cache_writes=published.charges_for_cache_writes,
    )


def _sees(name: str, model: dict[str, Any], props: dict[str, Any]) -> bool:
    """llama.cpp, OpenRouter and Mistral say so. For any other server, the model's name must."""
    if props:
        return _object(props.get("modalities")).get("vision") is True
    if isinstance(inputs := _object(model.get("architecture")).get("input_modalities"), list):
        return "image" in inputs
    said = _object(model.get("capabilities")).get("vision")
    return said if isinstance(said, bool) else sees_by_name(f"{model.get('root', '')} {name}")


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _entry(listed: object, name: str) -> dict[str, Any]:
    """The model of that name, or else the only one."""
    models = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    named = [each for each in models if each.get("id") in (name, f"{name}:latest")]
    return named[0] if named else models[0] if len(models) == 1 else {}
