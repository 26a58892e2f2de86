"""What a run lends to its inquiries: who could check a result, and which results are sampled."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import trio

from frlm_conductor.money.account import Account
from frlm_conductor.nodes.admission import OWNER
from frlm_conductor.nodes.dispatcher import TICK_S, Dispatcher
from frlm_conductor.runs.routes import Routes
from frlm_conductor.scheduling.fleet import Fleet, Lane, Route
from frlm_conductor.scheduling.routing import is_expected
from frlm_protocol.calls import Request
from frlm_protocol.embeddings import EMBEDDER

# No worker may be able to work out which of its jobs will be audited.
_LOTS = random.SystemRandom()


@dataclass(frozen=True)
class Court:
    dispatcher: Dispatcher
    routes: Routes
    account: Account
    timeout_s: float
    audit_rate: float
    abandon: Callable[[str], None]
    convict: Callable[[str], None]

    @property
    def fleet(self) -> Fleet:
        return self.dispatcher.scheduler.fleet

    @property
    def is_impartial(self) -> bool:
        """False if a client's own models take part: they are trusted for its run, and no more."""
        route = self.routes.usual
        return route.client == OWNER or not route.has_own_worker

    def validators(self, model: str | None, author: Lane | None) -> list[Lane]:
        """Nobody validates their own work, which is the same operator's with the same model."""
        own = author and (author.worker.operator, author.info.identity)
        now = trio.current_time()
        return [
            lane
            for lane in self.fleet.serving(self.routes.validators(model))
            if is_expected(lane, now) and (lane.worker.operator, lane.info.identity) != own
        ]

    def operators(self, route: Route) -> int:
        """How many could vote. 0 while that is not known."""
        known = self.fleet.regathering_until is None
        return len(self.fleet.roster(route).operators) if known else 0

    async def regathered(self) -> None:
        """After a restart, gives the validators their time to come back."""
        while self.fleet.regathering_until is not None and not self.validators(None, None):
            await trio.sleep(TICK_S)

    def draws_audit(self, lane: Lane, request: Request) -> bool:
        """If so, the audit counts as begun. A sample at a temperature has nothing to match."""
        standing, operator = lane.worker.standing, lane.worker.operator
        # Honest workers' vectors differ in their last digits.
        rate = 0 if request.model == EMBEDDER else standing.audit_rate(self.audit_rate)
        if not rate or request.temperature or _LOTS.random() >= rate:
            return False
        peers = self.fleet.roster(self.routes.workers(lane.info.identity)).operators
        if not self.validators(None, lane) and not any(
            peer.present for other, lanes in peers.items() if other != operator for peer in lanes
        ):
            return False
        standing.audits += 1
        standing.awaiting += 1
        return True
