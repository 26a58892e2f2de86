"""The `mlx:` backend: a model that runs in this process, on mlx-lm.

Each call:  backend → engine → (prompts, constraints, mlx-lm's BatchGenerator)
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from frlm_protocol.errors import ModelError
from frlm_protocol.extras import missing_extra
from frlm_worker.models.backend import Backend, ModelOptions, ModelSpec
from frlm_worker.models.inprocess.sources import (
    Folder,
    Repository,
    Source,
    require,
    require_weights,
)
from frlm_worker.models.mlx.backend import MlxBackend
from frlm_worker.models.specs import has_mlx

__all__ = ["open_backend"]

# No code is among them: a model's own Python is never fetched or run.
_OPTIONAL_FILES = (
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)


@asynccontextmanager
async def open_backend(spec: ModelSpec, options: ModelOptions) -> AsyncIterator[Backend]:
    if not has_mlx():
        raise ModelError(missing_extra("mlx", "an mlx: model"))
    try:
        folder = await trio.to_thread.run_sync(_fetch, spec.name, options, abandon_on_cancel=True)
    except (ModelError, OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise ModelError(f"cannot load mlx:{spec.name}: {cause:.300}") from error

    backend = MlxBackend(spec.name, folder, options.window_tokens)
    try:
        await backend.start()
        yield backend
    finally:
        await backend.aclose()


def _fetch(name: str, options: ModelOptions) -> Path:
    """The folder that holds the model's files, which are downloaded if need be."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises for an unknown user)
    source: Source = Folder(path) if path.is_dir() else Repository(name, options.on_progress)
    folder = require(source, "config.json").parent
    require(source, "tokenizer.json")
    for filename in _OPTIONAL_FILES:
        source.find(filename)
    require_weights(source)
    return folder
