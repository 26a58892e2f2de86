"""What a conductor and a client say to each other once the handshake is done.

A client sends one order at a time. The last message of the answer is `Finished`, `Status`, `Done`
or `Rejected`. `Cancel` alone may be sent while a run is being followed.
"""

from msgspec import Struct

from frlm_protocol.calls import Venue
from frlm_protocol.runs import RunId, RunResult, RunSpec, RunUsage


class _Message(Struct, tag=True, omit_defaults=True):
    pass


class Start(_Message):
    run: RunId  # the client's choice, so that its own worker can join for the run beforehand
    spec: RunSpec


class Replay(_Message):
    run: RunId


class Cancel(_Message):
    run: RunId


class GetStatus(_Message):
    pass


FromClient = Start | Replay | Cancel | GetStatus


class Progress(_Message):
    run: str
    done: int = 0  # sub-queries with a result or a failure
    total: int = 0  # sub-queries asked for so far
    failed: int = 0
    cached: int = 0
    turns: int = 0
    usage: RunUsage = RunUsage()
    waiting: str | None = None  # what the run is stuck on, if anything


class Printed(_Message):
    """What the user's own program printed."""

    text: str


class Finished(_Message):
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


class RunStatus(Struct):
    run: str
    query: str
    done: int
    total: int
    waiting: str | None


class Status(Struct, tag=True):
    workers: list[WorkerStatus]
    validators: list[WorkerStatus]
    runs: list[RunStatus]


class Done(_Message):
    pass


class Rejected(_Message):
    message: str
    bad_usage: bool = True


ToClient = Progress | Printed | Finished | Status | Done | Rejected
