"""The `embedding` tool: a vector for each text. Nothing is downloaded until its first call."""

import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from frlm_protocol.calls import (
    Failure,
    Kind,
    ModelInfo,
    Outcome,
    Reply,
    Request,
    Usage,
    estimate_tokens,
)
from frlm_protocol.embeddings import EMBEDDER, MAX_TEXTS, MODEL, SEPARATOR
from frlm_protocol.errors import ModelError
from frlm_worker.models.backend import ModelOptions, ModelSpec, Progress
from frlm_worker.models.encoder import BUILDER, broken
from frlm_worker.models.local.cache import ensure_built

if TYPE_CHECKING:
    from frlm_worker.models.encoder.network import Encoder

WINDOW_TOKENS = 32_768
SLOTS = 2  # one job is read while the other's reply and successor travel


@asynccontextmanager
async def open_backend(spec: ModelSpec, options: ModelOptions) -> AsyncIterator["Embedding"]:
    yield Embedding(options.on_progress)


class Embedding:
    def __init__(self, on_progress: Progress, model: str = MODEL) -> None:
        self.info = ModelInfo(EMBEDDER, f"{EMBEDDER}@{model}:int8", WINDOW_TOKENS, SLOTS)
        self._model = model
        self._on_progress = on_progress
        self._folder: Path | None = None
        self._encoder: Encoder | None = None
        self._turn = trio.StrictFIFOLock()

    async def complete(self, request: Request) -> Outcome:
        texts = request.prompt.split(SEPARATOR)
        if request.fragment is not None or len(texts) > MAX_TEXTS:
            why = f"{EMBEDDER} takes at most {MAX_TEXTS} texts, in the prompt and with no fragment"
            return Failure(Kind.REFUSED, why)
        async with self._turn:
            try:
                self._folder = self._folder or await ensure_built(
                    self._model, self._on_progress, BUILDER
                )
                reply = await trio.to_thread.run_sync(self._embed, self._folder, texts)
            except ModelError as error:
                return Failure(Kind.BROKEN, str(error))
            except Exception as error:  # onnxruntime and tokenizers raise nothing narrower
                return broken(EMBEDDER, error, self._folder)
        return Reply(reply, Usage(estimate_tokens(request.size_bytes()), estimated=True))

    def _embed(self, folder: Path, texts: list[str]) -> str:
        from frlm_worker.models.encoder.network import Encoder

        self._encoder = self._encoder or Encoder(folder)
        vectors = self._encoder.embeddings(texts)
        vectors *= 127 / abs(vectors).max(axis=1, keepdims=True)
        return base64.b64encode(vectors.round().astype("int8").tobytes()).decode()
