"""A validator, put together from model specs."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext

from frlm.home import Home
from frlm.nodes.sandboxes import open_kinds
from frlm.nodes.worker import OnPreparing, invited_key, open_models, serve_until_drained
from frlm_protocol.errors import SandboxError
from frlm_protocol.identity import NodeKey
from frlm_protocol.invites import InviteCode
from frlm_protocol.runs import Options
from frlm_validator import validator_agent
from frlm_worker.agent import Agent
from frlm_worker.models.specs import EMBEDDED
from frlm_worker.sandbox.process import open_sandboxes
from frlm_worker.sandbox.sandbox import Sandboxes

log = logging.getLogger("frlm.validator")


async def serve_validator(
    home: Home,
    code: InviteCode,
    name: str | None,
    options: Options,
    kinds: Sequence[str],
    on_preparing: OnPreparing,
) -> None:
    """Serves until SIGTERM has drained it."""
    with invited_key(home, code, "validator", name) as key:
        async with (
            open_kinds(home, kinds) if kinds else nullcontext() as named,
            open_validator(key, code.conductor, options, on_preparing, named) as agent,
        ):
            await serve_until_drained(agent, code, key, name)


@asynccontextmanager
async def open_validator(
    key: NodeKey,
    conductor: str,
    options: Options,
    on_preparing: OnPreparing,
    named: Sandboxes | None = None,
) -> AsyncIterator[Agent]:
    opening = nullcontext(named) if named else open_sandboxes()
    async with opening as sandboxes, open_models(options, on_preparing) as models:
        usable: Sandboxes | None = sandboxes
        try:
            async with sandboxes.start((), cell_timeout_s=1):
                pass
        except SandboxError as error:
            if not models:
                raise
            log.warning("this validator runs no check functions: %s", error)
            usable = None
        if not models:
            log.info(
                "with no --model, this validator only runs check functions; "
                "to check workers that have the embedded models, add --model %s",
                EMBEDDED,
            )
        yield validator_agent(key, conductor, models, usable)
