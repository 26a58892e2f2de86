"""Runs the onnxruntime engine on its thread, which the first call starts."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from frlm_protocol.calls import Failure, ModelInfo, Reply, Request
from frlm_worker.models.backend import Score
from frlm_worker.models.inprocess.thread import ThreadedBackend
from frlm_worker.models.local.manifest import Manifest

if TYPE_CHECKING:
    from frlm_worker.models.local.engine import Engine


class LocalBackend(ThreadedBackend["Engine"]):
    def __init__(self, info: ModelInfo, folder: Path, manifest: Manifest) -> None:
        super().__init__(info.name)
        self.info = info
        self._folder = folder
        self._manifest = manifest

    async def score(self, request: Request, answer: str) -> Score | Failure:
        outcome = await self._call(
            lambda engine, finish, wanted: engine.submit(request, finish, wanted, answer)
        )
        assert not isinstance(outcome, Reply)
        return outcome

    def _open_engine(self) -> AbstractContextManager["Engine"]:
        from frlm_worker.models.local.engine import Engine

        return nullcontext(Engine(self._folder, self._manifest, self.info.window_tokens))

    def _describe_crash(self, cause: str) -> str:
        return f"failed ({cause}); if it goes on, delete {self._folder} to rebuild it"
