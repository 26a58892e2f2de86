"""The `names` tool: finds people's names. Nothing is downloaded until its first call."""

import os
from functools import partial
from typing import TYPE_CHECKING

from msgspec import json

from frlm_protocol.calls import Failure, ModelInfo, Outcome, Reply, Request
from frlm_protocol.names import NAMES, SEPARATOR, NameWord
from frlm_worker.models.backend import Progress
from frlm_worker.models.encoder.on_demand import OnDemand

if TYPE_CHECKING:
    from frlm_worker.models.encoder.network import Encoder

# The first goes mostly by capitals, and the second finds the names that were typed without them.
MODELS = "dslim/bert-base-NER,dslim/bert-base-NER-uncased"
MEGABYTES = 435
WINDOW_TOKENS = 32_768
SLOTS = 2  # one job is read while the other's reply and successor travel
# A name that is missed does more harm than a word that is taken for one.
MIN_CHANCE = 0.2
# These are often tagged along with the name beside them.
_NO_NAMES = frozenset(
    """i and or the of in on at by for from with is it me my we you his her our this that
    hi hey hello dear thanks mr mrs ms miss dr prof sir none true false null""".split()  # noqa: SIM905
)


class Names:
    def __init__(self, on_progress: Progress) -> None:
        models = os.environ.get("FRLM_NAME_MODELS") or MODELS
        self.info = ModelInfo(NAMES, f"{NAMES}@{models[-200:]}:int8", WINDOW_TOKENS, SLOTS)
        self._models = [OnDemand(NAMES, each, MEGABYTES, on_progress) for each in models.split(",")]

    async def complete(self, request: Request) -> Outcome:
        found = await self.find(request.prompt.split(SEPARATOR))
        return found if isinstance(found, Failure) else Reply(json.encode(found).decode())

    async def find(self, texts: list[str]) -> list[list[NameWord]] | Failure:
        """The words that any of the models takes for a name, in each text."""
        spans: list[set[tuple[int, int]]] = [set() for _ in texts]
        for model in self._models:
            if isinstance(failure := await model.run(partial(_find, texts, spans)), Failure):
                return failure
        return await self._models[0].run(partial(_describe, texts, spans))


def _find(texts: list[str], spans: list[set[tuple[int, int]]], encoder: "Encoder") -> None:
    for text, found, words in zip(texts, spans, encoder.words(texts, "PER"), strict=True):
        for start, end, chance in words:
            word = text[start:end]
            if chance >= MIN_CHANCE and word[0].isalpha() and word.lower() not in _NO_NAMES:
                found.add((start, end))


def _describe(
    texts: list[str], spans: list[set[tuple[int, int]]], encoder: "Encoder"
) -> list[list[NameWord]]:
    return [
        [NameWord(start, end, encoder.is_everyday(text[start:end])) for start, end in sorted(found)]
        for text, found in zip(texts, spans, strict=True)
    ]
