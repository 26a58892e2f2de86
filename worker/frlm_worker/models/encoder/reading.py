"""Tools that read a passage for a question. Nothing is downloaded until a tool's first call.

The prompt is the question, and the fragment is the passage.

`multilingual-relevance` replies as `relevance` does, with a logit.
`reader` replies with the likeliest answers in JSON, best first. Each is a stretch of the passage,
as its start and end in characters, and its log-odds against there being no answer.
`entailment` takes a statement for the question, and replies with the log-odds that it follows.
"""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from frlm_protocol.calls import TOOL_PREFIX, Failure, Kind, ModelInfo, Outcome, Reply, Request
from frlm_worker.models.backend import Progress
from frlm_worker.models.encoder.on_demand import OnDemand
from frlm_worker.models.encoder.relevance import WINDOW_TOKENS, refusal

if TYPE_CHECKING:
    from frlm_worker.models.encoder.network import Encoder

MAX_ANSWERS = 20
SLOTS = 4
_ENTAILED = 1  # the model's classes are contradiction, entailment and neutral

Work = Callable[["Encoder", str, str], str]


def open_readers(on_progress: Progress) -> list["Reading"]:
    reranker = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
    return [
        Reading("multilingual-relevance", reranker, 488, _score, on_progress),
        Reading("reader", "deepset/roberta-base-squad2", 498, _answers, on_progress),
        Reading("entailment", "cross-encoder/nli-MiniLM2-L6-H768", 330, _follows, on_progress),
    ]


def _score(encoder: "Encoder", question: str, passage: str) -> str:
    return f"{encoder.scores([(question, passage)])[0]:.2f}"


def _follows(encoder: "Encoder", statement: str, passage: str) -> str:
    return f"{encoder.odds(passage, statement, _ENTAILED):.2f}"


def _answers(encoder: "Encoder", question: str, passage: str) -> str:
    found = encoder.answers(question, passage, MAX_ANSWERS)
    return json.dumps([[start, end, round(odds, 1)] for start, end, odds in found])


class Reading:
    def __init__(
        self, name: str, model: str, megabytes: int, work: Work, on_progress: Progress
    ) -> None:
        name = TOOL_PREFIX + name
        self.info = ModelInfo(name, f"{name}@{model}:int8", WINDOW_TOKENS, SLOTS)
        self._model = OnDemand(name, model, megabytes, on_progress)
        self._work = work

    async def complete(self, request: Request) -> Outcome:
        if why := refusal(self.info.name, request):
            return Failure(Kind.REFUSED, why)
        pair = request.prompt, request.fragment or ""
        reply = await self._model.run(lambda encoder: self._work(encoder, *pair))
        return reply if isinstance(reply, Failure) else Reply(reply)
