"""A client's side of its link: one order, or following a run across lost links."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from enum import Enum, auto
from typing import TypeVar

import trio
from msgspec.structs import replace

from frlm.client.events import OnEvent, Question, Started
from frlm.nodes.access import Access
from frlm.nodes.worker import machine_name
from frlm_protocol import control
from frlm_protocol.channel import Channel, open_channel
from frlm_protocol.errors import LinkClosed, ProtocolError, StorageError, UsageError
from frlm_protocol.runs import Options, RunResult
from frlm_worker.models.specs import without_secrets

T = TypeVar("T", bound=control.ToClient)

_RETRY_S = 0.5

Line = Channel[control.ToClient, control.FromClient]


class Where(Enum):
    """Where the conductor is."""

    THIS_PROCESS = auto()
    THIS_HOME = auto()
    ELSEWHERE = auto()


def new_run_id() -> str:
    return secrets.token_hex(6)


@asynccontextmanager
async def open_line(access: Access) -> AsyncIterator[Line]:
    async with (
        access.join("client", machine_name()) as link,
        open_channel(link, control.ToClient) as line,
    ):
        yield line


async def exchange(line: Line, order: control.FromClient, expected: type[T]) -> T:
    line.post(_without_secrets(order))
    for answer in await line.receive():
        if isinstance(answer, expected):
            return answer
        if isinstance(answer, control.Rejected):
            raise _error(answer)
    raise ProtocolError(f"the conductor did not answer with {expected.__name__}")


async def give(access: Access, order: control.FromClient, expected: type[T]) -> T:
    """One order, on a link of its own."""
    async with open_line(access) as line:
        return await exchange(line, order, expected)


async def follow(
    access: Access,
    order: control.Following,
    started: Started,
    on_event: OnEvent,
    *,
    detach: bool = False,
) -> RunResult:
    """Once the run has started, this waits for a conductor that goes away to come back."""
    latest: control.Progress | None = None
    asked: str | None = None
    while True:
        try:
            async with open_line(access) as line:
                line.post(_without_secrets(order))
                while True:
                    for message in await line.receive():
                        match message:
                            case control.Finished(result):
                                return result
                            case control.Rejected():
                                raise _error(message)
                            case control.Printed():
                                on_event(message)
                            case control.Progress():
                                if latest is None:
                                    if detach:
                                        await give(access, control.Detach(order.run), control.Done)
                                    on_event(started)
                                latest = message
                                on_event(message)
                                if message.question not in (None, asked):
                                    asked = message.question
                                    await _ask(access, message, on_event)
        except LinkClosed:
            if latest is None:
                raise
        on_event(replace(latest, waiting="waiting for the conductor to come back"))
        if isinstance(order, control.Start | control.Rerun | control.Resume):
            order = control.Attach(order.run, revive=True)
        await trio.sleep(_RETRY_S)


async def _ask(access: Access, progress: control.Progress, on_event: OnEvent) -> None:
    question = Question(progress.question or "")
    await trio.to_thread.run_sync(on_event, question, abandon_on_cancel=True)
    await give(access, control.Confirm(progress.run, question.go_on), control.Done)


def _without_secrets(order: control.FromClient) -> control.FromClient:
    """A model's URL may hold a password, which only this process needs."""

    def recorded(options: Options) -> Options:
        root = options.root and without_secrets(options.root)
        return replace(options, model=tuple(map(without_secrets, options.model)), root=root)

    match order:
        case control.Start() | control.DryRun():
            return replace(order, spec=replace(order.spec, options=recorded(order.spec.options)))
        case control.Resume() | control.Rerun():
            return replace(order, options=recorded(order.options))
        case _:
            return order


def _error(rejection: control.Rejected) -> Exception:
    return (UsageError if rejection.bad_usage else StorageError)(rejection.message)
