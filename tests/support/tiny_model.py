"""A tiny model with random weights, and a naive float twin of the forward pass to judge it by."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

END, ROLE, TOOL = 256, 257, 258
LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 259,
    "max_position_embeddings": 20_000,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
GRANITE = LLAMA | {
    "model_type": "granitemoehybrid",
    "tie_word_embeddings": True,
    "attention_multiplier": 0.1,
    "embedding_multiplier": 3,
    "residual_multiplier": 0.4,
    "logits_scaling": 2,
}
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no system turns') }}"
    "{% endif %}<|role|>{{ m.content }}{{ eos_token }}{% endfor %}<|role|>"
)


def write_model(folder, config=LLAMA, *, shards=1, seed=0, template=TEMPLATE):
    """Writes the model in the Transformers format, and returns its weights as floats."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    settings = {"chat_template": template, "eos_token": "<|end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>", "<|role|>"])
    tokenizer.add_tokens(["<tool>"])
    tokenizer.save(str(folder / "tokenizer.json"))

    weights = _random_weights(config, np.random.default_rng(seed))
    stored = dict(weights)
    if config["model_type"] == "granitemoehybrid":
        for layer in range(config["num_hidden_layers"]):
            at = f"model.layers.{layer}"
            gate, up, down = (stored.pop(f"{at}.mlp.{p}_proj") for p in ("gate", "up", "down"))
            stored[f"{at}.shared_mlp.input_linear"] = np.concatenate([gate, up])
            stored[f"{at}.shared_mlp.output_linear"] = down
    files = [f"model-{n}.safetensors" for n in range(shards)]
    places = {f"{name}.weight": files[n % shards] for n, name in enumerate(stored)}
    for file in files:
        part = {k: stored[k.removesuffix(".weight")] for k in places if places[k] == file}
        save_file(part, folder / (file if shards > 1 else "model.safetensors"))
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return {name: tensor.astype(np.float64) for name, tensor in weights.items()}


def _random_weights(config, random):
    def matrix(rows, columns):
        return random.normal(size=(rows, columns)) / columns**0.5

    weights = {"model.embed_tokens": matrix(259, 64), "model.norm": random.uniform(0.5, 1.5, 64)}
    if not config.get("tie_word_embeddings"):
        weights["lm_head"] = matrix(259, 64)
    for layer in range(config["num_hidden_layers"]):
        at = f"model.layers.{layer}"
        for norm in ("input", "post_attention"):
            weights[f"{at}.{norm}_layernorm"] = random.uniform(0.5, 1.5, 64)
        for part, rows in {"q": 64, "k": 32, "v": 32, "o": 64}.items():
            weights[f"{at}.self_attn.{part}_proj"] = matrix(rows, 64)
        for part, size in {"gate": (96, 64), "up": (96, 64), "down": (64, 96)}.items():
            weights[f"{at}.mlp.{part}_proj"] = matrix(*size)
    return {name: tensor.astype(ml_dtypes.bfloat16) for name, tensor in weights.items()}


def naive_forward(config, weights, tokens):
    """Log-probabilities after each token."""

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * weights[name]

    def log_softmax(x):
        return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)

    def rotate(x):
        turned = (x[:, :8] + 1j * x[:, 8:]) * np.exp(1j * angles)
        return np.hstack([turned.real, turned.imag])

    angles = np.outer(range(len(tokens)), [_frequency(config, pair) for pair in range(8)])
    future = np.triu(np.full((len(tokens), len(tokens)), -np.inf), 1)
    residual = config.get("residual_multiplier", 1)
    x = weights["model.embed_tokens"][tokens] * config.get("embedding_multiplier", 1)
    for layer in range(config["num_hidden_layers"]):
        at = f"model.layers.{layer}"
        h = norm(x, f"{at}.input_layernorm")
        q, k, v = (
            (h @ weights[f"{at}.self_attn.{part}_proj"].T).reshape(len(tokens), -1, 16)
            for part in "qkv"
        )
        heads = []
        for head in range(4):
            scores = rotate(q[:, head]) @ rotate(k[:, head // 2]).T
            scores = scores * config.get("attention_multiplier", 0.25) + future
            heads.append(np.exp(log_softmax(scores)) @ v[:, head // 2])
        x = x + residual * np.hstack(heads) @ weights[f"{at}.self_attn.o_proj"].T
        h = norm(x, f"{at}.post_attention_layernorm")
        gate, up = (h @ weights[f"{at}.mlp.{part}_proj"].T for part in ("gate", "up"))
        x = x + residual * (gate / (1 + np.exp(-gate)) * up) @ weights[f"{at}.mlp.down_proj"].T
    head = weights.get("lm_head", weights["model.embed_tokens"])
    return log_softmax(norm(x, "model.norm") @ head.T / config.get("logits_scaling", 1))


def _frequency(config, pair):
    plain = config["rope_theta"] ** (-pair / 8)
    if not (rope := config.get("rope_scaling")):
        return plain
    if rope.get("type") == "linear":
        return plain / rope["factor"]
    turns = rope["original_max_position_embeddings"] * plain / (2 * np.pi)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = min(1, max(0, (turns - low) / (high - low)))
    return kept * plain + (1 - kept) * plain / rope["factor"]
