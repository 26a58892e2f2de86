"""A worker, put together from model specs."""

import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NoReturn

from frlm.home import Home
from frlm.nodes.access import Access
from frlm_protocol.errors import UsageError
from frlm_protocol.invites import InviteCode, invite_id
from frlm_protocol.runs import Options
from frlm_traces.blobs import hash_of
from frlm_worker.agent import DEFAULT_SLOTS, Agent, Model
from frlm_worker.models.backend import ModelOptions
from frlm_worker.models.specs import open_backend, parse_spec

OnPreparing = Callable[[str, int, int], None]


def machine_name() -> str:
    return socket.gethostname().partition(".")[0] or "worker"


@asynccontextmanager
async def open_models(options: Options, on_preparing: OnPreparing) -> AsyncIterator[list[Model]]:
    """The models that `--model` and `--root` name."""
    wanted = [(parse_spec(text), False) for text in dict.fromkeys(options.model)]
    if options.root:
        wanted.append((parse_spec(options.root), True))
    model_options = ModelOptions(options.window, os.environ.get("FRLM_API_KEY"), on_preparing)
    async with AsyncExitStack() as stack:
        backends = {
            spec: await stack.enter_async_context(open_backend(spec, model_options))
            for spec in dict.fromkeys(spec for spec, _ in wanted)
        }
        yield [
            Model(backends[spec], options.slots or backends[spec].info.slots or DEFAULT_SLOTS, root)
            for spec, root in wanted
        ]


async def serve_worker(
    home: Home, code: InviteCode, name: str | None, options: Options, on_preparing: OnPreparing
) -> NoReturn:
    if code.role != "worker":
        raise UsageError(f"that invite is for a {code.role}; ask for `frlm invite --role worker`")
    # A named worker is the same worker under any invite.
    label = hash_of(name.encode(errors="replace"))[:12] if name else invite_id(code.secret)
    with home.node_key(f"worker-{label}") as key:
        async with open_models(options, on_preparing) as models:
            agent = Agent(key, code.conductor, models, sandboxes=None)
            name = name or f"{machine_name()}-{key.public[:4]}"
            await Access.invited(code, key).stay(agent.serve, "worker", name)
