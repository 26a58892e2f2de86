"""How a request becomes an answer: by writing a reply, or by scoring its labels.
A request that comes with a claimed answer gets a `Score` instead.

Each way is a generator. It yields a `Query`, and is sent log-probabilities for the next token
at each of the query's last positions. So it knows nothing of lanes, batches or threads.
"""

import json
import math
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from frlm_protocol.calls import Failure, Kind, Outcome, Reply, Request, Usage
from frlm_worker.models.backend import Score
from frlm_worker.models.inprocess.arrays import Floats
from frlm_worker.models.inprocess.grammar import Grammar, Grammars
from frlm_worker.models.inprocess.window import Spelling, Window, cut_short
from frlm_worker.models.local.chat import Chat
from frlm_worker.models.local.manifest import MAX_OUTPUT_TOKENS, TOKENIZER_FILE, Manifest
from frlm_worker.models.local.query import Query
from frlm_worker.models.local.retracing import retrace

SPARE_TOKENS = 8  # for whitespace around a claimed answer, and its end mark
NEGLIGIBLE = 1e-3  # a spelling this much less likely than the leading label is not read further

Steps = Generator[Query, Floats, Outcome | Score]


@dataclass(frozen=True)
class Plan:
    steps: Steps
    longest_tokens: int  # more than any of its queries holds


class Planner:
    def __init__(self, folder: Path, manifest: Manifest, window_tokens: int) -> None:
        self._manifest = manifest
        self._chat = Chat(folder, manifest)
        self._window = Window(self._chat, window_tokens, manifest.longest_token_bytes)
        self._grammars = Grammars(
            folder / TOKENIZER_FILE, manifest.stop_ids[0], manifest.architecture.vocab_size
        )

    def plan(self, request: Request, claimed: str | None = None) -> Plan | Failure:
        prompt = self._window.fit_prompt(request)
        if isinstance(prompt, Failure):
            return prompt
        if request.labels:
            return self._plan_labels(prompt, request.labels, claimed)
        grammar = self._grammars.compile(request.schema) if request.schema else None
        if claimed is not None:
            return self._plan_retrace(request, prompt, claimed, grammar)
        room = self._window.room(prompt)
        cap = min(request.max_tokens or room, room, MAX_OUTPUT_TOKENS)
        return Plan(self._write(prompt, cap, request.temperature, grammar), len(prompt) + cap)

    def _plan_retrace(
        self, request: Request, prompt: list[int], claimed: str, grammar: Grammar | None
    ) -> Plan | Failure:
        room = self._window.room(prompt)
        if len(claimed) > room * self._manifest.longest_token_bytes:
            return self._window.too_long(f"{len(claimed):,} characters in its answer alone")
        if request.schema:
            if grammar is None:
                return Failure(Kind.REFUSED, "a value in this schema has no one spelling to score")
            try:
                claimed = json.dumps(json.loads(claimed), ensure_ascii=False)  # as it is written
            except (ValueError, RecursionError):
                return Failure(Kind.REFUSED, "the answer to score is not JSON")
        size = len(self._chat.encode_text(claimed))
        if size > room:
            return self._window.too_long(f"{len(prompt) + size:,} tokens with its answer")
        cap = min(2 * size + SPARE_TOKENS, room)
        steps = retrace(self._chat, prompt, claimed.strip(), self._manifest.stop_ids, grammar, cap)
        return Plan(steps, len(prompt) + cap)

    def _plan_labels(
        self, prompt: list[int], labels: tuple[str, ...], claimed: str | None
    ) -> Plan | Failure:
        spellings = self._window.fit_labels(labels, len(prompt))
        if isinstance(spellings, Failure):
            return spellings
        longest_tokens = len(prompt) + max(map(len, spellings))
        if claimed is not None:
            return Plan(_score_claim(prompt, spellings, claimed), longest_tokens)
        return Plan(score_labels(prompt, spellings), longest_tokens)

    def _write(
        self, prompt: list[int], cap: int, temperature: float | None, grammar: Grammar | None
    ) -> Steps:
        random = np.random.default_rng()
        reply: list[int] = []
        while len(reply) < cap:
            [scores] = yield Query(prompt + reply)
            if temperature:  # the largest score after Gumbel noise is a sample of the softmax
                scores = scores + temperature * random.gumbel(size=len(scores))
            token = grammar.choose(scores) if grammar else int(scores.argmax())
            if token is None:
                message = "the reply could not be continued within the schema"
                return Failure(Kind.INVALID, message, Usage(len(prompt), len(reply)))
            reply.append(token)
            if token in self._manifest.stop_ids:
                return self._finish(reply[:-1], Usage(len(prompt), len(reply)))
            if grammar and grammar.complete:
                return self._finish(reply, Usage(len(prompt), len(reply)))
        return cut_short(Usage(len(prompt), cap))

    def _finish(self, reply: list[int], usage: Usage) -> Outcome:
        if text := self._chat.decode(reply).strip():
            return Reply(text, usage)
        return Failure(Kind.INVALID, "the model's reply was empty", usage)


def score_labels(
    prompt: list[int], spellings: dict[Spelling, str]
) -> Generator[Query, Floats, Outcome]:
    """Answers with the likeliest label, and its share of the probability that all labels have."""
    totals = yield from _weigh_labels(prompt, spellings)
    label = max(totals, key=totals.__getitem__)
    output_tokens = min(len(spelling) for spelling in spellings if spellings[spelling] == label)
    return Reply(label, Usage(len(prompt), output_tokens), totals[label] / sum(totals.values()))


def _score_claim(prompt: list[int], spellings: dict[Spelling, str], claimed: str) -> Steps:
    totals = yield from _weigh_labels(prompt, spellings)
    share = totals.get(claimed, 0) / max(totals.values())
    return Score(math.log(1 / max(share, NEGLIGIBLE)), Usage(len(prompt)))


def _weigh_labels(
    prompt: list[int], spellings: dict[Spelling, str]
) -> Generator[Query, Floats, dict[str, float]]:
    [first] = yield Query(prompt)
    chances: dict[Spelling, float] = {}
    totals: dict[str, float] = {}
    # Chances are relative to the likeliest first token, which keeps them clear of underflow.
    order = sorted(spellings, key=lambda spelling: -first[spelling[0]])
    for spelling in order:
        score = float(first[spelling[0]] - first[order[0][0]])
        if math.exp(score) < NEGLIGIBLE * max(totals.values(), default=0):
            break
        if rest := list(spelling[1:]):
            rows = yield Query([*prompt, *spelling[:-1]], len(rest))
            score += float(rows[range(len(rest)), rest].sum())
        chances[spelling] = max(math.exp(score), math.ulp(0))
        totals = _totals(chances, spellings)
    return totals


def _totals(chances: dict[Spelling, float], spellings: dict[Spelling, str]) -> dict[str, float]:
    """Each label's chance. A reply that goes on to "no change" does not count for "no"."""
    own = dict(chances)
    for spelling, chance in chances.items():
        prefixes = (spelling[:end] for end in range(len(spelling) - 1, 0, -1))
        if parent := next((prefix for prefix in prefixes if prefix in chances), None):
            own[parent] -= chance
    totals: dict[str, float] = {}
    for spelling, chance in own.items():
        totals[spellings[spelling]] = totals.get(spellings[spelling], 0) + max(chance, 0)
    return totals
