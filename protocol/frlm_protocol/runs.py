"""A run: what is asked, under which options, and how it ended."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from frlm_protocol.calls import Positive, Venue
from frlm_protocol.contexts import Gap, Manifest, Source

RunId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{12}\Z")]
Seconds = Annotated[float, Meta(gt=0, le=10**9)]
MAX_DEPTH = 16


class Options(Struct, frozen=True, omit_defaults=True):
    """A run's options. Each has the name of its flag."""

    # The caller's own worker, which runs in the caller's process.
    root: str | None = None
    model: tuple[str, ...] = ()
    slots: Annotated[int, Meta(ge=1, le=65_536)] | None = None
    window: Annotated[int, Meta(ge=64, le=2**40)] | None = None
    rpm: Positive | None = None
    tpm: Annotated[int, Meta(ge=64, le=2**40)] | None = None
    # Who may serve sub-queries.
    only_model: str | None = None
    venue: tuple[Venue, ...] = ()
    trusted_only: bool = False
    quorum: Annotated[float, Meta(gt=0, le=1)] = 1.0
    # Limits, each over the whole tree of child runs.
    max_calls: Annotated[int, Meta(ge=0, le=2**40)] = 1_000_000
    max_depth: Annotated[int, Meta(ge=0, le=MAX_DEPTH)] = 2
    max_turns: Positive = 30
    timeout: Seconds | None = None
    query_timeout: Seconds = 300.0
    cell_timeout: Seconds = 120.0

    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    no_cache: bool = False


class Program(Struct, frozen=True):
    name: str
    source: str


class RunSpec(Struct, frozen=True, omit_defaults=True):
    query: str
    manifest: Manifest
    options: Options
    program: Program | None  # None: whatever answers a bare question, as for a child run
    rootless: Program  # what answers a bare question when there is no root model
    # The conductor fills these in as the run starts.
    root_model: str | None = None
    root_serves: bool = False  # no other model was there for sub-queries

    @property
    def has_own_worker(self) -> bool:
        return bool(self.options.root or self.options.model)


class RunUsage(Struct, frozen=True):
    calls: int = 0  # that a model worked on: retries and root turns too, cache hits not
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0  # USD


class RunResult(Struct, frozen=True):
    run: str
    status: Literal["complete", "partial", "failed"]
    answer: str = "null"  # JSON text
    error: str | None = None
    stopped_by: str | None = None
    gaps: tuple[Gap, ...] = ()
    sources: tuple[Source, ...] = ()
    usage: RunUsage = RunUsage()


class RunSummary(Struct, frozen=True):
    run: str
    status: str  # as in its result; or else "running" or "interrupted"
    query: str
    program: str
    started: float
    ended: float | None
    usage: RunUsage | None
