"""Continuous batching on mlx-lm: calls join and leave a batch between any two of its rounds.

Importing this module imports MLX, so only the engine's own thread may do so.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten
from mlx_lm import load
from mlx_lm.generate import BatchGenerator

from frlm_protocol.calls import (
    Failure,
    Kind,
    ModelInfo,
    Outcome,
    Reply,
    Request,
    Usage,
)
from frlm_protocol.errors import ModelError
from frlm_worker.models.inprocess.arrays import Floats
from frlm_worker.models.inprocess.grammar import Grammars
from frlm_worker.models.inprocess.thread import Finish, Wanted
from frlm_worker.models.inprocess.window import Spelling, Window, choose_window, cut_short
from frlm_worker.models.local.cache import weights_of
from frlm_worker.models.mlx.constraints import LabelChooser, SchemaChooser
from frlm_worker.models.mlx.prompts import Prompts
from frlm_worker.models.reasoning import thinking_temperature, without_thinking
from frlm_worker.models.specs import MAX_NAME_CHARS

SLOTS = 16
PREFILL_SLOTS = 4
PREFILL_STEP_TOKENS = 512  # bounds a round's memory, and how long a cancelled call goes on
POOL_TOKENS = 32_768

_WINDOW_KEYS = ("max_position_embeddings", "max_sequence_length", "max_seq_len", "n_positions")


@contextmanager
def open_engine(name: str, folder: Path, window_tokens: int | None) -> Iterator["BatchEngine"]:
    try:
        with closing(BatchEngine(name, folder, window_tokens)) as engine:
            yield engine
    finally:
        mx.clear_streams()  # MLX asks this of each thread; without it, Python can abort on exit


@dataclass
class _Job:
    request: Request
    finish: Finish
    wanted: Wanted
    prompt_tokens: int = 0
    labels: dict[Spelling, str] = field(default_factory=dict)
    choose: Callable[[Floats], int] | None = None
    reply: list[int] = field(default_factory=list)


class BatchEngine:
    def __init__(self, name: str, folder: Path, window_tokens: int | None) -> None:
        model, tokenizer, config = load(
            str(folder), tokenizer_config={"trust_remote_code": False}, return_config=True
        )
        if not (tokenizer.has_chat_template and tokenizer.eos_token_ids):
            raise ModelError(f"{name} has no chat template or no end token; name an instruct model")
        window_tokens = choose_window(name, _longest_window(config), window_tokens)
        precision = f":mlx-{_precision(model, config)}"
        self.info = ModelInfo(
            name=name,
            identity=name[: MAX_NAME_CHARS - len(precision)] + precision,
            weights=weights_of(name),
            window_tokens=window_tokens,
            slots=SLOTS,
            pool_tokens=max(window_tokens, POOL_TOKENS),
        )
        self._prompts = Prompts(tokenizer)
        self._stop_ids = sorted(tokenizer.eos_token_ids)
        self._window = Window(self._prompts, window_tokens, self._prompts.longest_token_bytes)
        self._grammars = Grammars(folder / "tokenizer.json", self._stop_ids[0])
        self._jobs: dict[int, _Job] = {}
        self._batch = BatchGenerator(
            model,
            stop_tokens=[[token] for token in self._stop_ids],
            completion_batch_size=SLOTS,
            prefill_batch_size=PREFILL_SLOTS,
            prefill_step_size=PREFILL_STEP_TOKENS,
        )

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    def submit(self, request: Request, finish: Finish, wanted: Wanted) -> None:
        if failure := self._admit(_Job(request, finish, wanted)):
            finish(failure)

    def advance(self) -> None:
        if cancelled := [uid for uid, job in self._jobs.items() if not job.wanted()]:
            self._batch.remove(cancelled)
            for uid in cancelled:
                del self._jobs[uid]
        _, steps = self._batch.next()
        for step in steps:
            job = self._jobs[step.uid]
            job.reply.append(step.token)
            if step.finish_reason:
                del self._jobs[step.uid]
                job.finish(self._judge(job, stopped=step.finish_reason == "stop"))

    def close(self) -> None:
        self._batch.close()

    def _admit(self, job: _Job) -> Failure | None:
        """mlx-lm checks no length, so the tokens are counted here."""
        request = job.request
        prompt = self._window.fit_prompt(request)
        if isinstance(prompt, Failure):
            return prompt
        job.prompt_tokens = len(prompt)
        room = self._window.room(prompt)
        cap = min(request.max_tokens or room, room)
        if request.labels:
            # A label is written out, so its stop token needs room too.
            spellings = self._window.fit_labels(request.labels, len(prompt) + 1)
            if isinstance(spellings, Failure):
                return spellings
            cap = max(map(len, spellings)) + 1
            job.labels, job.choose = spellings, LabelChooser(spellings, self._stop_ids)
        elif request.schema and (grammar := self._grammars.compile(request.schema)):
            job.choose = SchemaChooser(grammar, self._stop_ids[0])
        temperature = request.temperature
        if temperature is None and request.is_root_turn:
            temperature = thinking_temperature(self.info.name)
        [uid] = self._batch.insert([prompt], [cap], samplers=[_sampler(job.choose, temperature)])
        self._jobs[uid] = job
        return None

    def _judge(self, job: _Job, *, stopped: bool) -> Outcome:
        usage = Usage(job.prompt_tokens, len(job.reply))
        if not stopped:
            return cut_short(usage)
        if isinstance(job.choose, SchemaChooser) and job.choose.stuck:
            return Failure(Kind.INVALID, "the reply could not go on within the schema", usage)
        written = job.reply[:-1]
        text = job.labels.get(tuple(written), "") if job.labels else self._prompts.decode(written)
        if not job.choose:
            text = without_thinking(text, job.request).strip()
        return Reply(text, usage) if text else Failure(Kind.INVALID, "the reply was empty", usage)


def _sampler(
    choose: Callable[[Floats], int] | None, temperature: float | None
) -> Callable[[Any], Any] | None:
    """None leaves the call to mlx-lm's greedy sampler, which serves a whole batch at once."""
    if not (choose or temperature):
        return None

    def sample(log_probabilities: Any) -> Any:
        scores = log_probabilities.astype(mx.float32)
        if temperature:  # the largest score after Gumbel noise is a sample of the softmax
            scores = scores + temperature * mx.random.gumbel(scores.shape)
        if choose is None:
            return mx.argmax(scores, axis=-1)
        return mx.array([choose(np.array(scores[0]))], dtype=mx.uint32)

    return sample


def _longest_window(config: dict[str, Any]) -> int | None:
    settings = config | config.get("text_config", {})
    return next(filter(None, map(settings.get, _WINDOW_KEYS)), None)


def _precision(model: Any, config: dict[str, Any]) -> str:
    if settings := config.get("quantization"):
        mode = settings.get("mode", "affine")
        return f"{settings['bits']}bit-{mode}-g{settings['group_size']}"
    largest = max((array for _, array in tree_flatten(model.parameters())), key=lambda a: a.size)
    return str(largest.dtype).removeprefix("mlx.core.")
