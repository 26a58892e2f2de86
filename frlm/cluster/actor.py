"""What runs in a Ray actor: an ordinary worker or validator, under trio."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import trio

from frlm.nodes.access import Access
from frlm.nodes.validator import open_validator
from frlm.nodes.worker import open_models
from frlm_protocol.errors import FrlmError
from frlm_protocol.identity import NodeKey
from frlm_protocol.invites import InviteCode
from frlm_protocol.runs import Options
from frlm_protocol.tasks import background
from frlm_worker.agent import Agent


@dataclass(frozen=True)
class ActorConfig:
    """Ray gives this again to an actor that it restarts, which is thus the same node anywhere."""

    name: str
    options: Options
    code: str = field(repr=False)
    key_secret: bytes = field(repr=False)


class Node:
    """Needs two of Ray's threads: one stays in `serve`, and `drain` comes in on the other.

    It must have no async method, or Ray would run both on one asyncio loop.
    """

    def __init__(self, config: ActorConfig) -> None:
        self._config = config
        self._draining = threading.Event()

    def serve(self) -> FrlmError | None:
        """Gives the reason that it cannot go on, or None once it is drained."""
        try:
            trio.run(_serve, self._config, self._draining)
        except FrlmError as error:
            return error
        return None

    def drain(self) -> None:
        self._draining.set()


async def _serve(config: ActorConfig, draining: threading.Event) -> None:
    code, key = InviteCode.decode(config.code), NodeKey(config.key_secret)
    async with _open_agent(code, key, config.options) as agent, background() as nursery:
        nursery.start_soon(Access.invited(code, key).stay, agent.serve, code.role, config.name)
        await trio.to_thread.run_sync(draining.wait, abandon_on_cancel=True)
        await agent.drain()


@asynccontextmanager
async def _open_agent(code: InviteCode, key: NodeKey, options: Options) -> AsyncIterator[Agent]:
    if code.role == "validator":
        async with open_validator(key, code.conductor, options, _unwatched) as agent:
            yield agent
    else:
        async with open_models(options, _unwatched) as models:
            yield Agent(key, code.conductor, models, sandboxes=None)


def _unwatched(what: str, done: int, total: int) -> None:
    """Nobody sees the progress of an actor's download."""
