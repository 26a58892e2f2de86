"""A run: what is asked, under which options, and how it ended."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from frlm_protocol.calls import Count, Positive, Venue
from frlm_protocol.checks import MAX_VOTERS, Policy, Tier
from frlm_protocol.contexts import Gap, Manifest, Skip, Source
from frlm_protocol.errors import UsageError

RunId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{12}\Z")]
Seconds = Annotated[float, Meta(gt=0, le=10**9)]
Dollars = Annotated[float, Meta(ge=0, le=10**9)]
MAX_DEPTH = 16


class Options(Struct, frozen=True):
    """A run's options. Each has the name of its flag.

    Defaults are stored too, so that changing one changes no run that is on record.
    """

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
    # Checks.
    verify: Tier | None = None
    agree: str | None = None
    judge: bool = False
    audit: Annotated[float, Meta(ge=0, le=1)] = 0.03
    quorum: Annotated[float, Meta(gt=0, le=1)] = 1.0
    # Limits, each over the whole tree of child runs.
    max_calls: Annotated[int, Meta(ge=0, le=2**40)] = 1_000_000
    max_total_tokens: Count | None = None
    max_cost: Dollars = 10.0
    max_query_cost: Dollars | None = None
    max_provider_cost: tuple[str, ...] = ()
    confirm_above: Dollars | None = None
    price: tuple[str, ...] = ()
    max_depth: Annotated[int, Meta(ge=0, le=MAX_DEPTH)] = 2
    max_turns: Positive = 30
    timeout: Seconds | None = None
    query_timeout: Seconds = 300.0
    cell_timeout: Seconds = 120.0

    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    no_cache: bool = False

    def policy(self) -> Policy:
        match = re.fullmatch(r"([0-9]{1,2})/([0-9]{1,2})", self.agree or "2/3")
        needed, most = map(int, match.groups()) if match else (0, 0)
        if not most / 2 < needed <= most <= MAX_VOTERS:
            raise UsageError(
                f"--agree cannot be {self.agree!r}: it is N/M, such as 2/3, "
                f"with N more than half of M, and M at most {MAX_VOTERS}"
            )
        tier = self.verify or ("redundant" if self.agree else "best-effort")
        return Policy(tier, (needed, most), self.judge)


class Program(Struct, frozen=True):
    name: str
    source: str


class Arguments(Struct, frozen=True, omit_defaults=True):
    """The flags that are for the program. It sees them as the dict `arguments`."""

    labels: dict[str, str] | None = None  # each label, and its definition or ""
    column: str | None = None  # spelt as in the tables
    gold: str | None = None  # likewise
    schema: dict[str, Any] | None = None
    sample: Positive | None = None  # `rows()` and `chunks()` give a random part of this size


class RunSpec(Struct, frozen=True, omit_defaults=True):
    query: str
    manifest: Manifest
    options: Options
    program: Program | None  # None: whatever answers a bare question, as for a child run
    rootless: Program  # what answers a bare question when there is no root model
    arguments: Arguments = Arguments()
    unserved: str | None = None  # why no model can be asked, in a run that reuses another's answers
    transient: bool = False  # its caller cannot come back for it, so a restart cancels it
    # The conductor fills these in as the run starts.
    root_model: str | None = None
    hosted: bool = False  # its sandboxes are on invited workers, and never step down to this one
    root_serves: bool = False  # no other model was there for sub-queries

    @property
    def top_program(self) -> Program | None:
        """What the top session runs. None: the root loop."""
        return self.program or (None if self.root_model else self.rootless)

    @property
    def has_own_worker(self) -> bool:
        return bool(self.options.root or self.options.model) and not self.unserved


class RunUsage(Struct, frozen=True):
    calls: int = 0  # that a model worked on: retries and root turns too, cache hits not
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0  # USD


class Reader(Struct, frozen=True):
    """A machine that was sent some of a run's text, and the service that it passed that to."""

    worker: str
    operator: str
    server: str | None


class RunResult(Struct, frozen=True):
    run: str
    status: Literal["complete", "partial", "failed"]
    answer: str = "null"  # JSON text
    error: str | None = None
    stopped_by: str | None = None
    gaps: tuple[Gap, ...] = ()
    sources: tuple[Source, ...] = ()
    usage: RunUsage = RunUsage()
    seen_by: tuple[Reader, ...] = ()
    sample: int | None = None  # the run had `--sample`
    skipped: tuple[Skip, ...] = ()
    blanked: int = 0  # secrets that were taken out of the text before anything read it
    answered_by: dict[str, int] = {}  # for each model, how many sub-queries got its answer
    unaudited: dict[str, int] = {}  # for each untrusted worker that nobody could audit, its answers


class Estimate(Struct, frozen=True):
    """What a run would take."""

    calls: int
    cached: int  # further sub-queries, which would cost nothing
    input_tokens: int
    output_tokens: int
    cost: float | None  # USD. None if some model has no price
    seconds: float
    so_far: bool  # real answers may lead the program to ask more or less
    notes: tuple[str, ...]  # what the figures rest on
    seen_by: tuple[Reader, ...] = ()  # other machines that were sent the text for the estimate


class RunSummary(Struct, frozen=True):
    run: str
    status: str  # as in its result; or else "running" or "interrupted"
    query: str
    program: str
    started: float
    ended: float | None
    usage: RunUsage | None
