"""The `local:` backend: a model that runs in this process, on onnxruntime with int8 weights.

Once:       cache → build → (sources, architecture, graph)    in a child process
Each call:  engine → (chat, decoding, network)                on the engine's thread
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from frlm_protocol.calls import DEFAULT_WINDOW_TOKENS, ModelInfo
from frlm_protocol.errors import UsageError
from frlm_worker.models.backend import Backend, ModelOptions, ModelSpec
from frlm_worker.models.inprocess.window import choose_window
from frlm_worker.models.local.backend import LocalBackend
from frlm_worker.models.local.cache import ensure_built, weights_of
from frlm_worker.models.local.manifest import LANES, MAX_OUTPUT_TOKENS, Manifest

__all__ = ["describe", "open_backend"]

MAX_NAME_CHARS = 250  # so that the identity is a valid name too


def describe(name: str, window_tokens: int) -> ModelInfo:
    return ModelInfo(
        name=name,
        identity=f"{name}:int8",
        weights=weights_of(name),
        window_tokens=window_tokens,
        slots=2 * LANES,  # so the next pass is full without waiting for the conductor
        # Calls share the same cores, so more work in flight would only age towards its timeout.
        pool_tokens=max(window_tokens, DEFAULT_WINDOW_TOKENS),
        max_output_tokens=min(window_tokens, MAX_OUTPUT_TOKENS),
    )


@asynccontextmanager
async def open_backend(spec: ModelSpec, options: ModelOptions) -> AsyncIterator[Backend]:
    """Gives the backend as soon as its files are on disk. The first call loads them."""
    if spec.base_url is not None:
        raise UsageError("a local: model has no server; leave out the @BASE_URL")
    if not 0 < len(spec.name) <= MAX_NAME_CHARS:
        raise UsageError(
            f"a local: model's name has 1 to {MAX_NAME_CHARS} characters, not {len(spec.name)}"
        )
    folder = await ensure_built(spec.name, options.on_progress)
    manifest = Manifest.read(folder)
    longest = manifest.architecture.max_positions
    window_tokens = choose_window(spec.name, longest, options.window_tokens)
    backend = LocalBackend(describe(spec.name, window_tokens), folder, manifest)
    try:
        yield backend
    finally:
        await backend.aclose()
