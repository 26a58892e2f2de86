"""What all of a conductor's runs share."""

from collections.abc import Callable

from msgspec import Struct

from frlm_conductor.money.quotas import Quotas
from frlm_conductor.nodes.dispatcher import Dispatcher
from frlm_conductor.nodes.hosts import Hosts
from frlm_conductor.runs.policy import Settings
from frlm_conductor.trust.storage import StoredReputations
from frlm_protocol.identity import NodeKey
from frlm_traces.store import Store


class Services(Struct, frozen=True):
    store: Store
    key: NodeKey
    prices: list[str]  # as `--price` gave them
    dispatcher: Dispatcher
    hosts: Hosts
    reputations: StoredReputations
    quotas: Quotas
    settings: Callable[[], Settings] = dict  # as they are now. It raises StorageError
