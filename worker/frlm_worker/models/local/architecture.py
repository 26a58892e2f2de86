"""A model's shape, from its config.json. What the graph cannot compute is refused by name."""

from typing import Any

import msgspec
from msgspec import Struct

from frlm_protocol.calls import Positive
from frlm_protocol.errors import ModelError

HEAD_SIZE_STEP = 16  # onnxruntime's attention kernel rotates heads in steps of this size

# The values that each setting may have. The first is what its absence means.
SUPPORTED: dict[str, tuple[object, ...]] = {
    "model_type": ("llama", "mistral", "granite", "granitemoehybrid"),
    "hidden_act": ("silu",),
    "attention_bias": (False,),
    "mlp_bias": (False,),
    "num_local_experts": (0,),
    "sliding_window": (None,),
    "quantization_config": (None,),
    "position_embedding_type": ("rope",),
    "partial_rotary_factor": (1,),
    "rope_type": ("default", "linear", "llama3"),
}


class Rope(Struct, frozen=True):
    """Rotary position settings, under the names that config.json gives them."""

    rope_type: str = "default"
    rope_theta: float = 10_000.0
    factor: float = 1.0
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    original_max_position_embeddings: int = 8192


class Architecture(Struct, frozen=True):
    layers: Positive
    hidden_size: Positive
    heads: Positive
    kv_heads: Positive
    head_size: Positive
    vocab_size: Positive
    max_positions: Positive
    norm_epsilon: float
    rope: Rope
    tied_embeddings: bool
    # Granite's four scalars. A Llama has the usual attention scale, and 1 for the others.
    attention_multiplier: float
    embedding_multiplier: float
    residual_multiplier: float
    logits_divisor: float


def read_architecture(config: dict[str, Any]) -> Architecture:
    # Transformers 5 gathers in `rope_parameters` what 4 spread over several keys.
    rope = config | (config.get("rope_parameters") or config.get("rope_scaling") or {})
    rope.setdefault("rope_type", rope.get("type", "default"))
    _refuse_unsupported(rope)
    try:
        heads = config["num_attention_heads"]
        head_size = config.get("head_dim") or config["hidden_size"] // heads
        fields = {
            "layers": config["num_hidden_layers"],
            "hidden_size": config["hidden_size"],
            "heads": heads,
            "kv_heads": config.get("num_key_value_heads") or heads,
            "head_size": head_size,
            "vocab_size": config["vocab_size"],
            "max_positions": config["max_position_embeddings"],
            "norm_epsilon": config.get("rms_norm_eps", 1e-6),
            "rope": rope,
            "tied_embeddings": config.get("tie_word_embeddings", False),
            "attention_multiplier": config.get("attention_multiplier", head_size**-0.5),
            "embedding_multiplier": config.get("embedding_multiplier", 1),
            "residual_multiplier": config.get("residual_multiplier", 1),
            "logits_divisor": config.get("logits_scaling", 1),
        }
    except KeyError as error:
        raise ModelError(f"its config.json has no {error}") from None
    if head_size % HEAD_SIZE_STEP:
        raise _unsupported("head_dim", head_size, f"multiples of {HEAD_SIZE_STEP}")
    return msgspec.convert(fields, Architecture)


def _refuse_unsupported(settings: dict[str, Any]) -> None:
    for name, values in SUPPORTED.items():
        if settings.get(name, values[0]) not in values:
            raise _unsupported(name, settings[name], ", ".join(map(str, values)))
    for kind in settings.get("layer_types") or ():
        if kind not in ("attention", "full_attention"):
            raise _unsupported("layer_types", kind, "attention")


def _unsupported(name: str, value: object, supported: str) -> ModelError:
    return ModelError(
        f"its {name} is {value!r:.60}, and local: supports only {supported}; "
        "run it on a model server and name it with openai:"
    )
