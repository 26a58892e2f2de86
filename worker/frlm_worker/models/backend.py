"""The interface that every model backend has. One contract suite holds them all to it."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from msgspec import Struct

from frlm_protocol.calls import Failure, ModelInfo, Outcome, Request, Usage
from frlm_protocol.errors import UsageError

# Told (what, done, total) as slow preparation goes on, perhaps from another thread.
Progress = Callable[[str, int, int], None]


class ModelSpec(Struct, frozen=True):
    """`scheme:name@base_url`, parsed."""

    scheme: str
    name: str
    base_url: str | None = None


class ModelOptions(Struct, frozen=True):
    window_tokens: int | None = None  # `--window`, which beats what the server reports
    beside: tuple[ModelSpec, ...] = ()  # the command's models, for any of which a key may be meant
    on_progress: Progress = lambda what, done, total: None
    root: bool = False  # it will take root turns


def check_window(name: str, longest: int | None, asked: int | None) -> None:
    """Refuses a `--window` above the model's own, where that is known."""
    if asked and longest and asked > longest:
        raise UsageError(
            f"--window is {asked:,}, but {name} reads at most {longest:,} tokens; lower it"
        )


class Backend(Protocol):
    """A model that is ready to serve.

    Each backend's module has `open_backend(spec, options)`, an async context manager that gives
    one, or raises ModelError, or UsageError if the spec itself is at fault.
    """

    info: ModelInfo

    async def complete(self, request: Request) -> Outcome:
        """Makes one attempt, and never retries. `request.max_tokens` is always set.

        Many calls run at once. Cancelling one stops its work in the model.
        """


class Score(Struct, frozen=True):
    gap_nats: float  # the most by which the model, at any step, prefers another token or label
    usage: Usage


@runtime_checkable
class Scorer(Protocol):
    """A backend that can also tell how near an answer is to the one that it would give."""

    async def score(self, request: Request, answer: str) -> Score | Failure:
        """Reads the prompt and the answer, up to and with its end mark, and writes nothing."""
