"""A validator, put together from model specs."""

import logging

from frlm.home import Home
from frlm.nodes.worker import OnPreparing, invited_key, open_models, serve_until_drained
from frlm_protocol.errors import SandboxError
from frlm_protocol.invites import InviteCode
from frlm_protocol.runs import Options
from frlm_validator import validator_agent
from frlm_worker.sandbox.process import open_sandboxes
from frlm_worker.sandbox.sandbox import Sandboxes

log = logging.getLogger("frlm.validator")


async def serve_validator(
    home: Home, code: InviteCode, name: str | None, options: Options, on_preparing: OnPreparing
) -> None:
    """Serves until SIGTERM has drained it."""
    with invited_key(home, code, "validator", name) as key:
        async with open_sandboxes() as sandboxes, open_models(options, on_preparing) as models:
            usable: Sandboxes | None = sandboxes
            try:
                async with sandboxes.start((), cell_timeout_s=1):
                    pass
            except SandboxError as error:
                if not models:
                    raise
                log.warning("this validator replays no check functions: %s", error)
                usable = None
            if not models:
                log.info("with no --model, this validator only replays check functions")
            agent = validator_agent(key, code.conductor, models, usable)
            await serve_until_drained(agent, code, key, name)
