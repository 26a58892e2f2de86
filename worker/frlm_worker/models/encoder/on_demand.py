"""What the tools share whose models are downloaded only when a job first needs them."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import trio

from frlm_protocol.calls import Failure, Kind
from frlm_protocol.errors import ModelError, UsageError
from frlm_worker.models.backend import Progress
from frlm_worker.models.encoder import BUILDER, broken

if TYPE_CHECKING:
    from frlm_worker.models.encoder.network import Encoder

T = TypeVar("T")


class OnDemand:
    def __init__(
        self, tool: str, model: str, megabytes: int, on_progress: Progress, *, in_bulk: bool = False
    ) -> None:
        """`in_bulk`: its calls bring many texts each."""
        self._in_bulk = in_bulk
        self._tool, self._model, self._megabytes = tool, model, megabytes
        self._on_progress = on_progress
        self._folder: Path | None = None
        self._encoder: Encoder | None = None
        self._turn = trio.StrictFIFOLock()

    async def run(self, work: Callable[["Encoder"], T]) -> T | Failure:
        """Calls take turns on a thread. The first one downloads and loads the model."""
        from frlm_worker.models.local.cache import ensure_built

        async with self._turn:
            try:
                self._folder = self._folder or await ensure_built(self._model, self._show, BUILDER)
                return await trio.to_thread.run_sync(self._run, self._folder, work)
            except (ModelError, UsageError) as error:
                return Failure(Kind.BROKEN, str(error))
            except Exception as error:  # onnxruntime and tokenizers raise nothing narrower
                return broken(self._tool, error, self._folder)

    def _show(self, what: str, done: int, total: int) -> None:
        self._on_progress(f"{what} ({self._megabytes} MB, for {self._tool})", done, total)

    def _run(self, folder: Path, work: Callable[["Encoder"], T]) -> T:
        from frlm_worker.models.encoder.network import Encoder

        self._encoder = self._encoder or Encoder(folder, in_bulk=self._in_bulk)
        return work(self._encoder)
