"""A real llama.cpp server on loopback, with a model that is converted once and kept."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.ports import free_port

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEEING_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
START_TIMEOUT_S = 60
# llama.cpp's names for each model's architecture, and for how it splits text before merging.
KINDS = {
    MODEL: ("llama", "smollm"),
    SEEING_MODEL: ("llama", "smollm"),
    "ibm-granite/granite-4.0-350m": ("granite", "dbrx"),
}


def gguf_file(model=MODEL, *, vision=False):
    """The model at Q8_0, or its vision encoder, which is converted if need be."""
    name = f"{model.rpartition('/')[2]}-{'vision' if vision else 'q8_0'}.gguf"
    path = Path.home() / ".cache/frlm-tests" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            (_convert_vision if vision else _convert)(model, Path(scratch, path.name)).replace(path)
    return path


@contextlib.contextmanager
def llama_server(*flags):
    """Gives the spec of its model."""
    program = shutil.which("llama-server") or pytest.skip("llama-server is not on PATH")
    # Its threads spin while they wait for each other, which is ruinous beside other tests.
    with serving([program, "-m", gguf_file(), "-t", "1", *flags]) as port:
        yield f"openai:smollm2@http://127.0.0.1:{port}/v1"


@contextlib.contextmanager
def seeing_server():
    program = shutil.which("llama-server") or pytest.skip("llama-server is not on PATH")
    files = "-m", gguf_file(SEEING_MODEL), "--mmproj", gguf_file(SEEING_MODEL, vision=True)
    with serving([program, *files, "-t", "1", "-np", "1", "--no-warmup"]) as port:
        yield f"openai:smol@http://127.0.0.1:{port}/v1"


@contextlib.contextmanager
def serving(command, **options):
    """Runs a llama-server command on a free port, and gives that once the model has loaded."""
    port = free_port()
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    options |= {"stdin": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen(command, **options) as process:
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not _is_healthy(port):
                assert process.poll() is None, "llama-server ended"
                assert time.monotonic() < deadline, "llama-server never became ready"
                time.sleep(0.05)
            yield port
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # a router has children


def _is_healthy(port):
    with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False


def _convert(model, path):
    import gguf
    import ml_dtypes  # noqa: F401 (it teaches numpy bfloat16)
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config, tokenizer, settings = (
        json.loads(Path(hf_hub_download(model, f"{name}.json")).read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    config = config.get("text_config", config)
    architecture, splitting = KINDS[model]
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    if architecture == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])

    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in merges]
    vocabulary |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    added = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if token in added else kinds.NORMAL for token in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if model == SEEING_MODEL:
        writer.add_eot_token_id(vocabulary["<end_of_utterance>"])
        settings = json.loads(Path(hf_hub_download(model, "chat_template.json")).read_bytes())
    writer.add_chat_template(
        settings.get("chat_template")
        or Path(hf_hub_download(model, "chat_template.jinja")).read_text(encoding="utf-8")
    )

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, tensor in _as_llama(load_file(hf_hub_download(model, "model.safetensors"))):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring pairs, where Transformers pairs a head's two halves.
            halves = tensor.reshape(-1, 2, half_head, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if tensor.ndim == 2 else "F32"]
        stored = gguf.quantize(tensor.astype("float32"), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored, raw_dtype=kind)
    return _written(writer, path)


def _convert_vision(model, path):
    import gguf
    import ml_dtypes  # noqa: F401
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config = json.loads(Path(hf_hub_download(model, "config.json")).read_bytes())
    vision, writer = config["vision_config"], gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_preproc_image_size(vision["image_size"])  # one tile, where it would take 16
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    writer.add_vision_use_gelu(True)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for name, tensor in load_file(hf_hub_download(model, "model.safetensors")).items():
        if _is_vision(name):
            is_matrix = tensor.ndim == 2 and "embedding" not in name
            kind = gguf.GGMLQuantizationType["Q8_0" if is_matrix else "F32"]
            known = names.get_name(name, try_suffixes=(".weight", ".bias"))
            writer.add_tensor(known, gguf.quantize(tensor.astype("float32"), kind), raw_dtype=kind)
    return _written(writer, path)


def _is_vision(name):
    return name.startswith(("model.vision_model.", "model.connector."))


def _written(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _as_llama(tensors):
    """Granite 4 has other names for its MLP, and stores two of the matrices as one."""
    for name, tensor in tensors.items():
        if "shared_mlp.input_linear" in name:
            for part, half in zip(
                ("gate", "up"), tensor.reshape(2, -1, tensor.shape[1]), strict=True
            ):
                yield name.replace("shared_mlp.input_linear", f"mlp.{part}_proj"), half
        elif not _is_vision(name):
            name = name.replace("text_model.", "")
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor
