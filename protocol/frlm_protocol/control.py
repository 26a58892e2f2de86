"""What a conductor and a client say to each other once the handshake is done.

A client sends one order at a time. An order that follows a run is answered by `Progress` until
`Finished`, and any other by one message. `Rejected` may take the place of either.
"""

from typing import Annotated

from msgspec import Meta, Struct

from frlm_protocol.calls import Venue
from frlm_protocol.runs import (
    Estimate,
    Options,
    Program,
    RunId,
    RunResult,
    RunSpec,
    RunSummary,
    RunUsage,
)
from frlm_protocol.users import User

MAX_BLOBS_PER_ORDER = 4096


class _Message(Struct, omit_defaults=True):
    pass


class Start(_Message, tag="Start"):
    """Starts a run and follows it. Sent again after a lost link, it only follows.

    Its text is what this client has staged for the run, by uploading it or in a shared home.
    """

    run: RunId  # the client's choice, so that its own worker can join for the run beforehand
    spec: RunSpec


class DryRun(_Message, tag="DryRun"):
    """Asks what `Start` would take."""

    run: RunId
    spec: RunSpec


class Resume(_Message, tag="Resume"):
    run: RunId
    options: Options
    retry_failed: bool = False
    allow_paths: bool = False  # an imported run may open the sources that it read in place


class Attach(_Message, tag="Attach"):
    run: RunId
    revive: bool = False  # the client started the run and is back, so an interrupted run goes on


class Replay(_Message, tag="Replay"):
    run: RunId
    allow_paths: bool = False


class Rerun(_Message, tag="Rerun"):
    """Starts a new run over an earlier one's context, and follows it."""

    run: RunId
    earlier: RunId
    program: Program
    options: Options
    unserved: str | None = None  # as in a `RunSpec`
    allow_paths: bool = False


class ReplayUntil(_Message, tag="ReplayUntil"):
    """Answered by a `Done` that says where it stopped. It stays there while the link lasts."""

    run: RunId
    span: Annotated[int, Meta(ge=1, lt=2**32)]
    allow_paths: bool = False


class Evaluate(_Message, tag="Evaluate"):
    """Runs code in the sandbox of this link's stopped replay."""

    code: str


class Export(_Message, tag="Export"):
    """Readies a run file, for `GetPiece`."""

    run: RunId


class GetPiece(_Message, tag="GetPiece"):
    pass


class Cancel(_Message, tag="Cancel"):
    run: RunId


class Detach(_Message, tag="Detach"):
    """Lets a run go on with nobody following it, and after a restart. Otherwise it would stop."""

    run: RunId


class Delete(_Message, tag="Delete"):
    """Deletes all of these runs or none, and erases the texts that no other run holds."""

    runs: Annotated[list[RunId], Meta(min_length=1, max_length=10_000)]


class Confirm(_Message, tag="Confirm"):
    """The user's answer to `Progress.question`."""

    run: RunId
    go_on: bool


class Describe(_Message, tag="Describe"):
    run: str  # an id, the start of one, or `last`


class GetRows(_Message, tag="GetRows"):
    """Asks for the next of the rows that a run has emitted."""

    run: RunId
    after: Annotated[int, Meta(ge=0, lt=2**32)] = 0  # as in the last `Rows`


class GetFile(_Message, tag="GetFile"):
    """Asks for a piece of a file that an ended run saved."""

    run: RunId
    name: str
    start: Annotated[int, Meta(ge=0)] = 0


class NextToolCall(_Message, tag="NextToolCall"):
    """Waits for a live run to call one of its caller's tools."""

    run: RunId
    outcome: str | None = None  # of the `ToolCall` that this link got last, as JSON text


class ListRuns(_Message, tag="ListRuns"):
    pass


class ListPrograms(_Message, tag="ListPrograms"):
    """Asks for the names of those that are published."""


class GetProgram(_Message, tag="GetProgram"):
    name: str


class GetStatus(_Message, tag="GetStatus"):
    pass


class Revoke(_Message, tag="Revoke"):
    target: str  # an operator's id, or a node's name or id


class Reload(_Message, tag="Reload"):
    """The owner has changed users, credentials or drained machines in the store."""


class Have(_Message, tag="Have"):
    """Asks which of these blobs the client has yet to upload for a run.

    What it then uploads is erased when this link closes, unless that run has started.
    """

    run: RunId
    blobs: Annotated[list[str], Meta(max_length=MAX_BLOBS_PER_ORDER)]


class Put(_Message, tag="Put"):
    """Uploads whole blobs."""

    blobs: Annotated[list[bytes], Meta(max_length=MAX_BLOBS_PER_ORDER)]


class PutPiece(_Message, tag="PutPiece"):
    """Uploads the next piece of a large blob. An empty piece is the last."""

    data: bytes


Following = Start | Rerun | Resume | Attach | Replay
FromClient = (
    Following
    | DryRun
    | ReplayUntil
    | Evaluate
    | Export
    | GetPiece
    | Cancel
    | Detach
    | Delete
    | Confirm
    | Describe
    | GetRows
    | GetFile
    | NextToolCall
    | ListRuns
    | ListPrograms
    | GetProgram
    | GetStatus
    | Revoke
    | Reload
    | Have
    | Put
    | PutPiece
)


class Indexing(_Message, tag="Indexing"):
    """How far a search has come in building an index."""

    index: str
    done: int
    total: int


class Progress(_Message, tag="Progress"):
    run: str
    done: int = 0  # sub-queries with a result or a failure
    total: int = 0  # sub-queries asked for so far
    failed: int = 0
    cached: int = 0
    turns: int = 0
    usage: RunUsage = RunUsage()
    waiting: str | None = None  # what the run is stuck on, if anything
    warnings: tuple[str, ...] = ()
    question: str | None = None  # the run waits for a `Confirm`
    indexing: Indexing | None = None


class Printed(_Message, tag="Printed"):
    """What the user's own program printed."""

    text: str


class Finished(_Message, tag="Finished"):
    result: RunResult


class WorkerStatus(Struct):
    name: str
    id: str
    state: str
    model: str | None
    venue: Venue
    slots: int
    running: int
    completed: int
    reputation: float
    operator: str
    detail: str | None = None  # why it is in that state
    record: dict[str, float] = {}  # the rates behind its reputation, each once it is measured
    queued: int = 0  # of the jobs that wait for a slot, those that it could take


class RunStatus(Struct):
    run: str
    query: str
    done: int
    total: int
    waiting: str | None


class Status(Struct, tag="Status"):
    workers: list[WorkerStatus]
    validators: list[WorkerStatus]
    runs: list[RunStatus]
    queued: int = 0  # jobs that wait for a slot
    prices: list[str] = []  # the conductor's, as `--price` gave them
    you: User | None = None  # None for the conductor's owner


class Estimated(_Message, tag="Estimated"):
    estimate: Estimate


class Described(_Message, tag="Described"):
    summary: RunSummary
    options: Options
    files: tuple[str, ...] = ()  # its inputs, which `--out` must not overwrite
    imported: bool = False  # then its options are a stranger's, and name no model


class Evaluated(_Message, tag="Evaluated"):
    output: str
    error: str | None


class ExportPiece(_Message, tag="Piece"):
    data: bytes  # empty at the end of the file


class Rows(_Message, tag="Rows"):
    """These take the place of all rows from number `first` on, unless `after` has not moved."""

    after: int
    first: int
    lines: list[bytes]  # each a JSON object


class ToolCall(_Message, tag="ToolCall"):
    name: str
    arguments: str  # JSON text: a list of the positional ones, and an object of the rest


class Runs(_Message, tag="Runs"):
    runs: list[RunSummary]


class ProgramNames(_Message, tag="ProgramNames"):
    names: list[str]


class Published(_Message, tag="Published"):
    program: Program
    version: int


class Missing(_Message, tag="Missing"):
    blobs: list[str]


class Done(_Message, tag="Done"):
    message: str = ""


class Rejected(_Message, tag="Rejected"):
    message: str
    bad_usage: bool = True


ToClient = (
    Progress
    | Printed
    | Finished
    | Status
    | Estimated
    | Described
    | Evaluated
    | ExportPiece
    | Rows
    | ToolCall
    | Runs
    | ProgramNames
    | Published
    | Missing
    | Done
    | Rejected
)
