"""The `embedding` tool: a vector for each text. Nothing is downloaded until its first call."""

import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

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
from frlm_worker.models.backend import ModelOptions, ModelSpec, Progress
from frlm_worker.models.encoder.on_demand import OnDemand

if TYPE_CHECKING:
    from frlm_worker.models.encoder.network import Encoder

MEGABYTES = 91
WINDOW_TOKENS = 32_768
SLOTS = 2  # one job is read while the other's reply and successor travel


@asynccontextmanager
async def open_backend(spec: ModelSpec, options: ModelOptions) -> AsyncIterator["Embedding"]:
    yield Embedding(options.on_progress)


class Embedding:
    def __init__(self, on_progress: Progress, model: str = MODEL) -> None:
        self.info = ModelInfo(EMBEDDER, f"{EMBEDDER}@{model}:int8", WINDOW_TOKENS, SLOTS)
        self._model = OnDemand(EMBEDDER, model, MEGABYTES, on_progress, in_bulk=True)

    async def complete(self, request: Request) -> Outcome:
        texts = request.prompt.split(SEPARATOR)
        if request.fragment is not None or len(texts) > MAX_TEXTS:
            why = f"{EMBEDDER} takes at most {MAX_TEXTS} texts, in the prompt and with no fragment"
            return Failure(Kind.REFUSED, why)
        reply = await self._model.run(lambda encoder: _embed(encoder, texts))
        if isinstance(reply, Failure):
            return reply
        return Reply(reply, Usage(estimate_tokens(request.size_bytes()), estimated=True))


def _embed(encoder: "Encoder", texts: list[str]) -> str:
    vectors = encoder.embeddings(texts)
    vectors *= 127 / abs(vectors).max(axis=1, keepdims=True)
    return base64.b64encode(vectors.round().astype("int8").tobytes()).decode()
