"""A conductor and its invited nodes in one process, on memory links, with scripted models."""

import inspect
import textwrap
import zlib
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import trio

from frlm.client.client import Client
from frlm.client.orders import Where
from frlm.home import Home
from frlm.nodes.access import Access
from frlm.nodes.conductor import open_local
from frlm_conductor.nodes.admission import create_invite
from frlm_protocol.calls import ModelInfo, Reply, Usage, estimate_tokens
from frlm_protocol.errors import Refused
from frlm_protocol.identity import NodeKey
from frlm_protocol.invites import invite_id
from frlm_protocol.tasks import background
from frlm_traces.store import Store
from frlm_validator import validator_agent
from frlm_worker.agent import Agent
from frlm_worker.pacing.model import Model
from frlm_worker.sandbox.process import open_sandboxes

RUN_TIMEOUT_S = 300


def truth(prompt):
    return str(zlib.crc32(prompt.encode()))


def honest(request):
    return truth(request.prompt)


def liar(request):
    return "7"


def batch(size, tag="p", arguments=""):
    """A program whose right answer is `truths(size, tag)`. A call that fails gives None."""
    prompts = f"[f'{tag} {{n}}' for n in range({size})]"
    return f"FINAL([reply or None for reply in llm_query_batched({prompts}, {arguments})])"


def truths(size, tag="p"):
    return [truth(f"{tag} {n}") for n in range(size)]


class Scripted:
    """A backend. Its script, which may be async, turns a request into text or an outcome."""

    def __init__(self, script, model="m", slots=2, hosted=False, root=False, sees=False):
        self.script = script
        self.root = root
        self.info = ModelInfo(model, model, slots=slots, hosted=hosted, sees=sees)
        self.prompts = []

    async def complete(self, request):
        self.prompts.append(request.prompt)
        await trio.lowlevel.checkpoint()
        said = self.script(request)
        said = await said if inspect.isawaitable(said) else said
        if not isinstance(said, str):
            return said
        return Reply(said, Usage(estimate_tokens(request.size_bytes()), estimate_tokens(len(said))))


@dataclass
class Node:
    backend: Scripted
    access: Access

    @property
    def operator(self):
        return invite_id(self.access.secret)

    @property
    def jobs(self):
        return len(self.backend.prompts)


class League:
    def __init__(self, home, store, conductor, access, nursery):
        self.home, self.store, self.conductor = home, store, conductor
        self.client = Client(home, store, access, Where.THIS_HOME)
        self.fleet = conductor.registry.services.dispatcher.scheduler.fleet
        self.nodes = []
        self.public = access.conductor
        self._nursery = nursery

    def invite(self, role="worker", *, trusted=False, uses=1, venue="edge"):
        return create_invite(self.store, role, venue, trusted=trusted, uses=uses, lifetime_s=3600)

    def access(self, secret, key=None):
        return Access(self.conductor.dial, key or NodeKey.generate(), self.public, secret)

    async def worker(self, name, script=honest, *, access=None, trusted=False, **backend):
        access = access or self.access(self.invite(trusted=trusted))
        return await self._join(Agent, "worker", name, Scripted(script, **backend), access)

    async def workers(self, *scripts, **backend):
        """One operator for each script, named a, b, c and so on."""
        named = zip("abcdefgh", scripts, strict=False)
        return [await self.worker(name, script, **backend) for name, script in named]

    async def validator(self, script=honest, **backend):
        access = self.access(self.invite("validator"))
        scripted = Scripted(script, **backend)
        return await self._join(validator_agent, "validator", "validator", scripted, access)

    async def run(self, source, *, client=None, **options):
        path = self.home.path / "program.py"
        path.write_text(textwrap.dedent(source))
        with trio.fail_after(RUN_TIMEOUT_S):
            return await (client or self.client).run(path, **options)

    async def status(self):
        return {worker.name: worker for worker in (await self.client.status()).workers}

    async def _join(self, make_agent, role, name, backend, access):
        model = Model(backend, backend.info.slots, backend.root)
        agent = make_agent(access.key, self.public, [model], None)
        self._nursery.start_soon(_stay_until_revoked, access, agent, role, name)
        with trio.fail_after(10):
            while not any(lane.worker.name == name for lane in self.fleet.lanes()):
                await trio.sleep(0.001)
        self.nodes.append(Node(backend, access))
        return self.nodes[-1]


async def _stay_until_revoked(access, agent, role, name):
    with suppress(Refused):
        await access.stay(agent.serve, role, name)


@asynccontextmanager
async def open_league(folder):
    """Opening the same folder again is a restart."""
    home = Home(folder / "home")
    with Store(home.path) as store:
        async with (
            open_sandboxes() as sandboxes,
            open_local(home, store, sandboxes) as (conductor, access),
            background() as nursery,
        ):
            yield League(home, store, conductor, access, nursery)
