"""A conductor with its local worker and validator, which join it on memory links."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from frlm import settings
from frlm.home import Home
from frlm.nodes.access import Access
from frlm_conductor.conductor import Conductor, open_conductor
from frlm_protocol.tasks import background
from frlm_traces.store import Store
from frlm_validator import validator_agent
from frlm_worker.agent import Agent
from frlm_worker.models.encoder.names import Names
from frlm_worker.pacing.model import Model
from frlm_worker.sandbox.sandbox import Sandboxes


@asynccontextmanager
async def open_local(
    home: Home,
    store: Store,
    sandboxes: Sandboxes,
    models: Sequence[Model] = (),
    prices: Sequence[str] = (),
) -> AsyncIterator[tuple[Conductor, Access]]:
    key = home.key()
    policy = partial(settings.policy, home)
    async with open_conductor(store, key, prices, policy) as conductor, background() as nursery:
        access = Access(conductor.dial, key, key.public)
        names = Model(Names(lambda *progress: None))  # for --mask
        agent = Agent(key, key.public, [*models, names], sandboxes)
        nursery.start_soon(access.stay, agent.serve, "worker", "local")
        validator = validator_agent(key, key.public, models, sandboxes)
        nursery.start_soon(access.stay, validator.serve, "validator", "local")
        yield conductor, access
