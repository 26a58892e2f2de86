"""What a conductor and the runtime in a sandbox say to each other.

A worker passes these frames along unread. Each is one msgpack-encoded message. The conductor sends
`Open`, then one `Exec` at a time, and each `Exec` ends in a `CellDone`.

A tag is data: it is sent, and those of lookups are hashed into journal keys. Rename only the class.
"""

from typing import Literal

from msgspec import Struct

from frlm_protocol.calls import Count, Failure, Kind, Positive, Request, Venue
from frlm_protocol.checks import Policy
from frlm_protocol.contexts import Document, Extent, Gap, Source
from frlm_protocol.options import Seconds
from frlm_protocol.runs import Arguments, Tool

MAX_SESSION_FRAME_BYTES = 30 * 2**20
MAX_READ_BYTES = 8 * 2**20
MAX_SEARCH_CHARS = 16_384
# The runtime holds further calls back, so that no batch is ever whole in the conductor's memory.
MAX_OPEN_CALLS = 16_384
MAX_OPEN_CALL_BYTES = 64 * 2**20
MAX_ROW_LINKS = 64
MAX_ROW_BYTES = 4 * 2**20
MAX_EMITTED_BYTES = 4 * 2**30
MAX_FILE_BYTES = 16 * 2**20
MAX_TOOL_BYTES = 4 * 2**20  # of JSON, each way

# As a result, or with its message as a lookup's error: the cell that comes to it ends there.
CHECKPOINT = Failure(Kind.DIVERGED, "the replay stops here")
# For a scout, as a result's order or a lookup's error: the program has yet to get this.
UNANSWERED = -2
NOT_KNOWN = "this is not known yet"


class _Message(Struct, omit_defaults=True):
    pass


# From the conductor.


class Open(_Message, tag="Open"):
    query: str
    # `path` is set on those that the sandbox may read by itself; the rest come by `Read`.
    documents: tuple[Document, ...]
    seed: int
    cell_timeout_s: float
    may_recurse: bool  # false at the deepest level, where `rlm_query` is a plain sub-query
    journalled: bool = False  # a replay or a resumed run: see `Sync`
    quorum: float = 1.0  # for a batch that names none
    arguments: Arguments = Arguments()
    may_emit: bool = True  # false in a child run, whose rows would have no set order
    tools: tuple[Tool, ...] = ()
    saves_written: bool = False  # with a final value, the files in its folder are saved
    is_scout: bool = False  # it runs on past what is UNANSWERED, for --look-ahead
    modules: dict[str, str] = {}  # as in a `Program`
    may_show: bool = False  # the context has pictures
    has_workspace: bool = False


class Exec(_Message, tag="Exec"):
    code: str
    filename: str  # for tracebacks
    max_output_chars: int  # of what the cell prints, this much is kept: its start and its end
    interactive: bool = False  # a root's cell, not a whole program: a last expression is printed
    clock: tuple[float, ...] = ()  # readings to give again, before the real clock takes over
    # Set for a cell of a conversation's earlier turn, which only rebuilds its variables.
    earlier_query: str | None = None


class Result(Struct, array_like=True, gc=False):
    """The end of a `Call` or a `Recurse`."""

    id: int
    order: int  # its place among the session's results when it first arrived; replay keeps it
    value: str | Failure  # JSON text for a call with a schema, and for a child run
    worker: str | None = None  # the name of the one whose answer this is
    confidence: float | None = None  # of a label that was scored


class Results(_Message, tag="Results"):
    results: list[Result]


class Found(_Message, tag="Found"):
    """The answer to a `Lookup`."""

    id: int
    extents: tuple[Extent, ...] = ()
    data: tuple[bytes, ...] = ()
    tokens: int = 0
    error: str | None = None


class Retract(_Message, tag="Retract"):
    """These results came from a cheat. Any that the program has not seen are asked again."""

    ids: list[int]


ToSandbox = Open | Exec | Results | Found | Retract


# From the sandbox. Calls, children, batches and lookups draw their ids from one counter.


class Call(Struct, array_like=True, gc=False):
    id: int
    request: Request
    batch: int | None = None
    fragment_id: str | None = None  # set when the fragment came from the context
    policy: Policy | None = None
    claimed: str | None = None  # check this answer instead; the result is a `Verdict` as JSON text
    replaces: int | None = None  # the id of a call whose result was retracted
    venue: Venue | None = None  # of the run's venues, the one where it must be answered
    informed: bool = False  # the program had read some result when it asked this


class Submit(_Message, tag="Submit"):
    calls: list[Call]
    held: Count = 0  # futures that the runtime still holds back, for the progress bar


class Cancel(_Message, tag="Cancel"):
    """Withdraws calls or children. Each still gets its `Result`, which may be a late answer."""

    ids: list[int]


class BatchStarted(_Message, tag="BatchStarted"):
    id: int
    size: Count


class BatchEnded(_Message, tag="BatchEnded"):
    id: int


class Part(Struct, array_like=True):
    """A document of a child run's context."""

    name: str
    text: str
    first_line: int = 1
    page: int | None = None


class Recurse(_Message, tag="Recurse"):
    id: int
    prompt: str
    parts: list[Part] | None = None  # None: the parent's context
    batch: int | None = None


class Chunks(_Message, tag="Chunks"):
    """The next page of the context's fragments, in `extents`. An empty page is the last."""

    max_tokens: Positive | None = None  # None: what suits the model that will read them
    after: Extent | None = None


Ranking = Literal["keyword", "embedding", "both"]


class Search(_Message, tag="Search"):
    """The best fragments for a query, best first, in `extents`."""

    query: str
    k: Positive
    by: Ranking = "keyword"


class Locate(_Message, tag="Locate"):
    """The one extent that a fragment id names."""

    fragment_id: str


class Window(_Message, tag="Window"):
    """In `tokens`, how long a prompt may be so that the model has room to reply.

    In `data`, the name of each model that may answer.
    """

    model: str | None = None


class Read(_Message, tag="Read"):
    """In `data`, the bytes of each (document, start, end), at most MAX_READ_BYTES in all."""

    ranges: list[tuple[Count, Count, Count]]


class Sync(_Message, tag="Sync"):
    """Answered after every result that the journal holds for the calls submitted so far.

    The journal answers calls in the order asked. To see them in the order in which they first
    arrived, the runtime syncs and then sorts by `Result.order`.
    """


class Save(_Message, tag="Save"):
    """A file for the run's results."""

    name: str
    data: bytes


class CallTool(_Message, tag="CallTool"):
    """In `data`, as JSON, the `value` that the caller's function gave, or what it `raised`."""

    name: str
    arguments: str  # as in a `control.ToolCall`


class ListPictures(_Message, tag="ListPictures"):
    """In `data`, as msgpack, each image and PDF with its number of pages, or 0 if it has none."""

    file: str | None = None


class Render(_Message, tag="Render"):
    """In `data`, the JPEG of an image or of a page."""

    file: str
    page: Positive


class Shell(_Message, tag="Shell"):
    """In `data`, the return code in decimal, standard output and standard error."""

    command: str
    timeout_s: Seconds | None = None


Question = (
    Chunks
    | Search
    | Locate
    | Window
    | Read
    | Sync
    | Save
    | CallTool
    | ListPictures
    | Render
    | Shell
)


class Lookup(_Message, tag="Lookup"):
    id: int
    what: Question


class Buffer(_Message, tag="Buffer"):
    """A `set_context`, for the trace."""

    key: str
    preview: str


class Emit(_Message, tag="Emit"):
    """One row of the run's output."""

    row: bytes  # a JSON object on one line
    orders: tuple[int, ...] = ()  # the `Result.order` of each answer that it holds


class Diverged(_Message, tag="Diverged"):
    """The program needs a result that came back as `Kind.DIVERGED`."""

    message: str


class Doubt(_Message, tag="Doubt"):
    """From a scout: the program comes to what follows only if a loop does not end early."""


class CellDone(_Message, tag="CellDone"):
    output: str = ""  # stdout and stderr together; where it was cut, a line says by how much
    error: str | None = None  # a traceback of the program's own frames
    final: str | None = None  # JSON text of the final value, if this cell gave one
    sources: tuple[Source, ...] = ()  # every one cited in the session so far
    gaps: tuple[Gap, ...] = ()  # every one that is open in the session so far
    clock: tuple[float, ...] = ()  # the readings that this cell took
    rows: Count = 0  # that this cell emitted
    # For a root's cell: whether its output, and its final value, can have come from the text.
    shows_text: bool = False
    computes_final: bool = False


FromSandbox = (
    Submit
    | Cancel
    | BatchStarted
    | BatchEnded
    | Recurse
    | Lookup
    | Buffer
    | Emit
    | Diverged
    | Doubt
    | CellDone
)
