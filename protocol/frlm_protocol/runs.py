"""A run: what is asked, under which options, and how it ended."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from frlm_protocol.checks import Policy
from frlm_protocol.contexts import Gap, Manifest, Skip, Source
from frlm_protocol.options import Arguments as Arguments
from frlm_protocol.options import Options as Options

RunId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{12}\Z")]
# A tool that no program has. Given a root's final value, it says why that is refused, or null.
CHECK_ANSWER = "_check_answer"
MAX_MODULES = 1000
MAX_REMEMBERED_CHARS = 8000  # of each question and answer in a conversation


def is_program_name(name: str) -> bool:
    """Whether a program could be built in or published under it."""
    return bool(re.fullmatch("[a-z0-9][a-z0-9_-]{0,63}", name))


class Program(Struct, frozen=True, omit_defaults=True):
    name: str
    source: str
    # Of a folder: the source of each other Python file, by its path from there.
    modules: Annotated[dict[str, str], Meta(max_length=MAX_MODULES)] = {}

    @property
    def listing(self) -> str:
        """The source, and then each module's as a comment."""
        return self.source + "".join(
            f"\n# ==> {path!r} <==\n" + "".join(f"# {line}\n" for line in source.splitlines())
            for path, source in self.modules.items()
        )


class Tool(Struct, frozen=True):
    """One of the caller's own functions."""

    name: Annotated[str, Meta(pattern=r"\A\w{1,200}\Z")]
    signature: str
    doc: str
    is_gone: bool = False  # only an earlier turn had it, and the journal answers that turn's calls


class Exchange(Struct, frozen=True):
    """An earlier turn of a conversation. Long ones are cut."""

    question: str
    answer: str  # JSON text, or "" if the run failed


class RunSpec(Struct, frozen=True, omit_defaults=True):
    query: str
    manifest: Manifest
    options: Options
    program: Program | None  # None: whatever answers a bare question, as for a child run
    rootless: Program  # what answers a bare question when there is no root model
    arguments: Arguments = Arguments()
    unserved: str | None = None  # why no model can be asked, in a run that reuses another's answers
    transient: bool = False  # its caller cannot come back for it, so a restart cancels it
    has_out: bool = False  # its rows go to a file
    tools: tuple[Tool, ...] = ()
    follows: str | None = None  # the run whose text and variables it keeps
    # The conductor fills these in as the run starts.
    exchanges: tuple[Exchange, ...] = ()  # those that led to `follows`, and that one's
    root_model: str | None = None
    hosted: bool = False  # its sandboxes are on invited workers, and never step down to this one
    root_serves: bool = False  # no other model was there for sub-queries
    prices: tuple[str, ...] = ()  # its own `--price`, which the run keeps across a restart
    held_to: tuple[str, ...] = ()  # the flags that its settings put in place of looser ones
    least_checks: Policy | None = None  # what they demand of each call, whatever the program says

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
    unconfirmed_cost: float = 0.0  # the most that attempts whose end nobody saw may add to that
    # Of the calls and the cost: what --look-ahead asked for, and the program never did.
    unused_calls: int = 0
    unused_cost: float = 0.0


class Reader(Struct, frozen=True):
    """A machine that was sent some of a run's text, and the service that it passed that to."""

    worker: str
    operator: str
    server: str | None


class SavedFile(Struct, frozen=True):
    name: str
    size_bytes: int
    span: int  # the one that holds it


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
    files: tuple[SavedFile, ...] = ()
    masked: dict[str, int] | None = None  # with `--mask`, how many values of each kind
    cached: int = 0  # sub-queries that reused an answer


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
