"""Runs the mlx-lm engine on its thread, which is the only one to import MLX."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from frlm_protocol.calls import ModelInfo
from frlm_worker.models.inprocess.thread import Steppable, ThreadedBackend


class MlxBackend(ThreadedBackend[Steppable]):
    info: ModelInfo  # known once `start` has returned

    def __init__(self, model: str, folder: Path, window_tokens: int | None) -> None:
        super().__init__(f"mlx:{model}")
        self._model = model
        self._folder = folder
        self._window_tokens = window_tokens

    @contextmanager
    def _open_engine(self) -> Iterator[Steppable]:
        from frlm_worker.models.mlx.engine import open_engine

        with open_engine(self._model, self._folder, self._window_tokens) as engine:
            self.info = engine.info
            yield engine

    def _describe_crash(self, cause: str) -> str:
        return f"failed in mlx-lm ({cause})"
