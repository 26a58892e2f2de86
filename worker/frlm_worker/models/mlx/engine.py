"""Continuous batching on mlx-lm: calls join and leave a batch between any two of its rounds.

Importing this module imports MLX, so only the engine's own thread may do so.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from jinja2 import TemplateError
from llguidance import LLTokenizer
from mlx.utils import tree_flatten
from mlx_lm import load
from mlx_lm.generate import BatchGenerator

from frlm_protocol.calls import (
    DEFAULT_WINDOW_TOKENS,
    Failure,
    Kind,
    ModelInfo,
    Outcome,
    Reply,
    Request,
    Usage,
)
from frlm_protocol.errors import ModelError, UsageError
from frlm_worker.models.local.decoding import MAX_LABEL_TOKENS
from frlm_worker.models.local.quantise import Floats
from frlm_worker.models.mlx.constraints import LabelChooser, SchemaChooser, Spelling
from frlm_worker.models.mlx.prompts import Prompts
from frlm_worker.models.reasoning import without_thinking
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
    finish: Callable[[Outcome], None]
    wanted: Callable[[], bool]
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
        window_tokens = _choose_window(name, config, window_tokens)
        precision = f":mlx-{_precision(model, config)}"
        self.info = ModelInfo(
            name=name,
            identity=name[: MAX_NAME_CHARS - len(precision)] + precision,
            window_tokens=window_tokens,
            slots=SLOTS,
            pool_tokens=max(window_tokens, POOL_TOKENS),
        )
        self._folder = folder
        self._prompts = Prompts(tokenizer)
        self._stop_ids = sorted(tokenizer.eos_token_ids)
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

    def submit(
        self, request: Request, finish: Callable[[Outcome], None], wanted: Callable[[], bool]
    ) -> None:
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
        # Tokenising megabytes takes seconds, and such a prompt cannot fit whatever it holds.
        if request.size_bytes() > self.info.window_tokens * self._prompts.longest_token_bytes:
            return self._too_long(f"{request.size_bytes():,} bytes")
        try:
            prompt = self._prompts.encode_turns(request.chat())
        except TemplateError as error:
            return Failure(Kind.REFUSED, f"the model's chat template refused the turns: {error}")
        job.prompt_tokens = len(prompt)
        room = self.info.window_tokens - len(prompt)
        if room < 1:
            return self._too_long(f"{len(prompt):,} tokens")
        cap = min(request.max_tokens or room, room)
        if request.labels:
            job.labels = self._spell(request.labels)
            sizes = sorted(map(len, job.labels))
            if sizes[0] < 1 or sizes[-1] > MAX_LABEL_TOKENS:
                size = sizes[0] and sizes[-1]
                message = f"a label has 1 to {MAX_LABEL_TOKENS} tokens, not {size}"
                return Failure(Kind.REFUSED, message)
            cap = sizes[-1] + 1
            if cap > room:
                return self._too_long(f"{len(prompt) + cap:,} tokens with its longest label")
            job.choose = LabelChooser(job.labels, self._stop_ids)
        elif request.schema and self._vocabulary:
            job.choose = SchemaChooser.compile(request.schema, self._vocabulary)
        [uid] = self._batch.insert([prompt], [cap], samplers=[_sampler(job)])
        self._jobs[uid] = job
        return None

    def _spell(self, labels: tuple[str, ...]) -> dict[Spelling, str]:
        # A model tends to begin with a capital. A label's own spelling beats another's variant.
        texts = {label[:1].upper() + label[1:]: label for label in labels}
        texts |= {label: label for label in labels}
        return {tuple(self._prompts.encode_text(text)): label for text, label in texts.items()}

    @cached_property
    def _vocabulary(self) -> LLTokenizer | None:
        described = (self._folder / "tokenizer.json").read_text(encoding="utf-8")
        try:
            return LLTokenizer(described, eos_token=self._stop_ids[0])
        except ValueError:
            return None

    def _too_long(self, size: str) -> Failure:
        return Failure(
            Kind.TOO_LONG,
            f"the prompt is {size}, and the model's window holds {self.info.window_tokens:,} "
            "tokens with the reply; split the text",
        )

    def _judge(self, job: _Job, *, stopped: bool) -> Outcome:
        usage = Usage(job.prompt_tokens, len(job.reply))
        if not stopped:
            cap = f"its cap of {len(job.reply):,} tokens"
            message = f"the reply reached {cap}; ask for less, or raise max_tokens"
            return Failure(Kind.CUT_SHORT, message, usage)
        if isinstance(job.choose, SchemaChooser) and job.choose.stuck:
            return Failure(Kind.INVALID, "the reply could not go on within the schema", usage)
        written = job.reply[:-1]
        text = job.labels.get(tuple(written), "") if job.labels else self._prompts.decode(written)
        if not job.choose:
            text = without_thinking(text, job.request).strip()
        return Reply(text, usage) if text else Failure(Kind.INVALID, "the reply was empty", usage)


def _sampler(job: _Job) -> Callable[[Any], Any] | None:
    """None leaves the call to mlx-lm's greedy sampler, which serves a whole batch at once."""
    choose, temperature = job.choose, job.request.temperature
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


def _choose_window(name: str, config: dict[str, Any], asked: int | None) -> int:
    settings = config | config.get("text_config", {})
    longest: int | None = next(filter(None, map(settings.get, _WINDOW_KEYS)), None)
    if asked and longest and asked > longest:
        raise UsageError(f"--window is {asked:,}, but {name} reads at most {longest:,} tokens")
    return asked or min(longest or DEFAULT_WINDOW_TOKENS, DEFAULT_WINDOW_TOKENS)


def _precision(model: Any, config: dict[str, Any]) -> str:
    if settings := config.get("quantization"):
        mode = settings.get("mode", "affine")
        return f"{settings['bits']}bit-{mode}-g{settings['group_size']}"
    largest = max((array for _, array in tree_flatten(model.parameters())), key=lambda a: a.size)
    return str(largest.dtype).removeprefix("mlx.core.")
