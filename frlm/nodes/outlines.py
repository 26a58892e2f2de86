"""The embedded model as `--estimate` needs it: described, with nothing downloaded or converted."""

from pathlib import Path

from msgspec import Struct

from frlm_protocol.calls import DEFAULT_WINDOW_TOKENS, Failure, Kind, ModelInfo, Outcome, Request
from frlm_protocol.runs import Options
from frlm_worker.models.encoder.relevance import MODEL, Relevance
from frlm_worker.models.specs import EMBEDDED, parse_spec
from frlm_worker.pacing.model import Model


class _Outline(Struct):
    info: ModelInfo

    async def complete(self, request: Request) -> Outcome:
        return Failure(Kind.REFUSED, f"{self.info.name} is here only for an estimate")


def embedded_outlines(options: Options) -> list[Model]:
    """Stand for the embedded model and its reranker. Empty unless the run would use just those."""
    spec = parse_spec(EMBEDDED)
    if options.model != (EMBEDDED,) or options.root or spec.scheme != "local":
        return []
    from frlm_worker.models.local import describe

    infos = (
        describe(spec.name, options.window or DEFAULT_WINDOW_TOKENS),
        Relevance(MODEL, Path()).info,
    )
    return [Model(_Outline(info)) for info in infos]
