"""The `relevance` tool: how well a passage answers a question, as a cross-encoder judges it.

The prompt is the question and the fragment is the passage. The reply is a logit, as text: about
-11 for unrelated text, and up to 11 for a plain answer.
"""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from frlm_protocol.calls import TOOL_PREFIX, Failure, Kind, ModelInfo, Outcome, Reply, Request
from frlm_protocol.errors import ModelError
from frlm_worker.models.backend import Progress
from frlm_worker.models.encoder import BUILDER, broken
from frlm_worker.models.encoder.batching import MAX_BATCH, Batcher

if TYPE_CHECKING:
    from frlm_worker.models.encoder.network import Encoder

log = logging.getLogger("frlm.worker")

NAME = f"{TOOL_PREFIX}relevance"
MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
WINDOW_TOKENS = 4096
# No character makes more than a token or so, so half of the model's 512 is left for the passage.
MAX_QUESTION_CHARS = 250


async def open_relevance(on_progress: Progress, model: str = MODEL) -> "Relevance | None":
    """Gives the tool as soon as its files are on disk. The first call loads them.

    Nobody asked for it by name, so if it cannot be had, that is said and the worker goes on.
    """
    from frlm_worker.models.local.cache import ensure_built

    try:
        return Relevance(model, await ensure_built(model, on_progress, BUILDER))
    except ModelError as error:
        log.warning("qa will go by keywords alone, and be slower and less exact: %s", error)
        return None


def refusal(tool: str, request: Request) -> str | None:
    if request.fragment is None:
        return f"{tool} needs a passage; give it as the fragment"
    if (size := len(request.prompt)) > MAX_QUESTION_CHARS:
        return f"the question has {size:,} characters, the limit {MAX_QUESTION_CHARS}; shorten it"
    return None


class Relevance:
    def __init__(self, model: str, folder: Path) -> None:
        self.info = ModelInfo(NAME, f"{NAME}@{model}:int8", WINDOW_TOKENS, slots=MAX_BATCH)
        self._folder = folder
        self._encoder: Encoder | None = None
        self._score = Batcher(self._score_all)

    async def complete(self, request: Request) -> Outcome:
        if why := refusal(NAME, request):
            return Failure(Kind.REFUSED, why)
        question, passage = request.prompt, request.fragment or ""
        letters = [letter for letter in question if letter.isalpha()]
        if 2 * sum(map(str.isascii, letters)) < len(letters):
            return Failure(Kind.REFUSED, f"{NAME} knows English, and cannot judge this script")
        try:
            return Reply(f"{await self._score((question, passage)):.2f}")
        except Exception as error:  # onnxruntime and tokenizers raise nothing narrower
            return broken(NAME, error, self._folder)

    def _score_all(self, pairs: list[tuple[str, str]]) -> list[float]:
        from frlm_worker.models.encoder.network import Encoder

        self._encoder = self._encoder or Encoder(self._folder)
        return self._encoder.scores(pairs)
