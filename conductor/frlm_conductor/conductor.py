"""The conductor: lets nodes in, and gives each link to the part that attends to its role."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

import trio
from msgspec.structs import replace

from frlm_conductor.clients.connection import ClientChannel, ClientConnection
from frlm_conductor.money.prices import parse_prices
from frlm_conductor.money.quotas import Quotas
from frlm_conductor.nodes.admission import Admission, Member
from frlm_conductor.nodes.dispatcher import Dispatcher
from frlm_conductor.nodes.hosts import Hosts
from frlm_conductor.nodes.tokens import admit_token
from frlm_conductor.nodes.workers import attend_worker
from frlm_conductor.people import credentials
from frlm_conductor.runs.policy import Settings
from frlm_conductor.runs.registry import RunRegistry
from frlm_conductor.runs.services import Services
from frlm_conductor.scheduling.fleet import OWNER
from frlm_conductor.trust.storage import StoredReputations
from frlm_protocol import control, work
from frlm_protocol.channel import open_channel
from frlm_protocol.errors import LinkClosed, PeerError, Refused, StorageError
from frlm_protocol.handshake import Hello, accept
from frlm_protocol.identity import NodeKey
from frlm_protocol.invites import NOT_BY_RELAY
from frlm_protocol.links.link import Link
from frlm_protocol.links.memory import memory_links
from frlm_protocol.tasks import background
from frlm_traces.otlp import Export, open_export
from frlm_traces.store import Store


class Conductor:
    def __init__(
        self, services: Services, key: NodeKey, nursery: trio.Nursery, export: Export
    ) -> None:
        self._services = services
        self._key = key
        self._admission = Admission(services.store, key.public)
        self._nursery = nursery
        self.registry = RunRegistry(services, nursery, export)
        # Told the names of the models that a worker brings for every run.
        self.on_models: Callable[[list[str]], None] = lambda names: None
        self._clients: dict[ClientChannel, Member] = {}
        self._revoked = credentials.revoked_invites(services.store)
        self._drain(credentials.drained_nodes(services.store))

    async def attend(self, link: Link, *, relayed: bool = False) -> None:
        """Serves one link until it closes. Nothing that the peer does raises."""
        services = self._services
        try:
            member = await accept(link, self._key, partial(self._admit, relayed))
            if member.role == "client":
                async with open_channel(link, control.FromClient) as channel:
                    await self._attend_client(channel, member)
            else:
                async with open_channel(link, work.FromWorker) as channel:
                    await attend_worker(
                        channel,
                        member,
                        services.dispatcher,
                        services.hosts,
                        services.reputations,
                        self.on_models,
                    )
        except PeerError:
            await link.aclose()

    @asynccontextmanager
    async def dial(self) -> AsyncIterator[Link]:
        """A link for a node in this same process."""
        near, far = memory_links()
        self._nursery.start_soon(self.attend, far)
        try:
            yield near
        finally:
            await near.aclose()

    async def revoke(self, target: str) -> str:
        """Gives the ids of the invites that `target` led to."""
        invites = await trio.to_thread.run_sync(credentials.revoke, self._services.store, target)
        self._revoked -= {*invites}  # it may have been done in the store while no conductor ran
        await self.reload()
        return ", ".join(invites)

    async def reload(self) -> None:
        """Acts on what has changed in the store's users, credentials and drained machines."""
        services, store = self._services, self._services.store
        services.quotas.reload()
        self._drain(credentials.drained_nodes(store))
        operators = credentials.revoked_invites(store) - self._revoked
        self._revoked |= operators
        if not operators:
            return
        for channel, member in self._clients.items():
            if member.operator in operators:
                channel.close()
        for operator in operators:
            services.dispatcher.dismiss(operator, "the invite was revoked")
        # A run is its user's, so it goes on for as long as the user has any way in.
        remaining = {OWNER, *credentials.users_with_access(store)}
        for entry in self.registry.entries(OWNER, unfinished=True):
            if entry.client not in remaining:
                await self.registry.cancel(entry)
        for operator in operators:
            services.reputations.forget_word_of(operator)
            await self.registry.evict(operator)

    def _drain(self, nodes: set[str]) -> None:
        self._services.dispatcher.scheduler.drain(nodes)
        self._services.hosts.drain(nodes)
        self._services.dispatcher.stir()

    async def _attend_client(self, channel: ClientChannel, member: Member) -> None:
        if member.operator in self._revoked:  # since it was admitted
            return
        self._clients[channel] = member
        try:
            client, registry = member.client, self.registry
            await ClientConnection(channel, client, registry, self.revoke, self.reload).attend()
        finally:
            del self._clients[channel]

    async def _admit(self, relayed: bool, key: str, hello: Hello) -> Member:
        if relayed and hello.role == "client":
            raise Refused(NOT_BY_RELAY)
        store = self._services.store
        try:
            if key == self._key.public and hello.secret:  # the HTTP front, for a token's holder
                member = await trio.to_thread.run_sync(admit_token, store, key, hello)
            else:
                member = await self._admission.admit(key, hello)
        except StorageError as error:
            raise LinkClosed(str(error)) from error  # not a refusal: the node should try again
        return replace(member, relayed=relayed)


@asynccontextmanager
async def open_conductor(
    store: Store, key: NodeKey, prices: Sequence[str] = (), settings: Callable[[], Settings] = dict
) -> AsyncIterator[Conductor]:
    parse_prices(prices)
    services = Services(
        store,
        key,
        list(prices),
        Dispatcher(key.public),
        Hosts(),
        StoredReputations(store),
        Quotas(store),
        settings,
    )
    async with open_export(store) as export, background() as nursery:
        nursery.start_soon(services.dispatcher.keep_dispatching)
        nursery.start_soon(services.reputations.keep_saving)
        yield Conductor(services, key, nursery, export)
