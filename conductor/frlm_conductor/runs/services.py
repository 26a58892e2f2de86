"""What all of a conductor's runs share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from frlm_conductor.money.quotas import Quotas
from frlm_conductor.nodes.dispatcher import Dispatcher
from frlm_conductor.nodes.hosts import Hosts
from frlm_conductor.runs.caller import Flights
from frlm_conductor.trust.reputations import Reputations
from frlm_protocol.identity import NodeKey
from frlm_protocol.money import Price
from frlm_traces.store import Store


@dataclass(frozen=True)
class Services:
    store: Store
    key: NodeKey
    prices: dict[str, Price]
    dispatcher: Dispatcher
    hosts: Hosts
    reputations: Reputations
    quotas: Quotas
    flights: Flights = field(default_factory=dict)
    # Each is told the operator when one is proven a cheat.
    on_conviction: list[Callable[[str], None]] = field(default_factory=list)

    def convict(self, operator: str) -> None:
        self.dispatcher.bar(operator)
        for tell in list(self.on_conviction):
            tell(operator)
