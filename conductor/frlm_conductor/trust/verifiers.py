"""Who could check a run's answers, which answers are audited, and where the evidence goes.

Evidence about a stranger goes on its lasting reputation. A run also keeps reputations of its own,
which bind that run alone, for what the lasting ones cannot hold:

- Workers that offer the model that `--model` names. Each must prove that it matches this one.
- The market's providers, since one stranger's lies say nothing of the next.
- All evidence in a run in which an invited client's own models take part. They are trusted for
  that run, and no further.
"""

from collections.abc import Callable, Sequence
from random import Random

from msgspec import Struct

from frlm_conductor.scheduling.fleet import OWNER, Fleet, Lane, Route
from frlm_conductor.scheduling.reputation import Reputation
from frlm_conductor.scheduling.routes import Routes
from frlm_conductor.scheduling.routing import is_expected
from frlm_conductor.trust.reputations import Reputations
from frlm_protocol.calls import TOOL_PREFIX, Request
from frlm_protocol.embeddings import EMBEDDER

_WITNESSES_AVOIDED = 4


class Arbiter(Struct, frozen=True):
    """Validators or trusted workers, whose word outweighs any number of strangers'."""

    route: Route
    same_model: bool  # as the answer in question


class VerifierPool:
    def __init__(
        self,
        fleet: Fleet,
        routes: Routes,
        reputations: Reputations,
        audit_rate: float,
        clock: Callable[[], float],
        random: Random,
    ) -> None:
        """No worker may be able to predict `random`, which draws the answers to audit."""
        self.fleet = fleet
        self.routes = routes
        self.audit_rate = audit_rate
        self.lasting = reputations
        self.own = Reputations()
        self._clock = clock
        self._random = random
        self._named = routes.usual.named
        self.is_impartial = routes.usual.client == OWNER or not routes.usual.has_own_worker

    # Whose word is needed.

    def is_trusted(self, lane: Lane) -> bool:
        return lane.worker.trusted and not self.stands_in(lane)

    def stands_in(self, lane: Lane) -> bool:
        """Whether it offers the model that `--model` names, but is not that very server."""
        named = self._named
        return lane.info.identity in named.identities and lane.origin not in named.origins

    def objection(self, operators: Sequence[str]) -> str | None:
        """Why an answer that rests on these operators' word cannot be given, if it cannot."""
        if not operators:
            return None
        return self.lasting.objection(operators) or self.own.objection(operators)

    def is_quarantined(self, operator: str) -> bool:
        return self.lasting.is_quarantined(operator) or self.own.is_quarantined(operator)

    def books(self, lane: Lane) -> list[Reputations]:
        """Those in which evidence about a lane's answers is kept."""
        if self.is_trusted(lane):
            return []
        if lane.worker.buyer or lane.worker.trusted or not self.is_impartial:
            return [self.own]
        return [self.lasting, self.own] if self.stands_in(lane) else [self.lasting]

    def bar_quarantined(self) -> None:
        """Keeps this run's jobs from the operators that it has caught by itself."""
        barred = {name for name in self.own.records if self.own.is_quarantined(name)}
        usual = self.routes.usual
        if barred != usual.barred:
            usual.barred.clear()
            usual.barred.update(barred)
            self.fleet.forget(usual.run)

    # Who could check an answer.

    def validators(self, model: str | None, author: Lane | None) -> Route | None:
        """Those with that model. Nobody validates the same operator's work with the same model."""
        own_work = author and (author.worker.operator, author.info.identity)
        named = bool(author and model == author.info.identity and self.stands_in(author))
        now = self._clock()
        for lane in self.fleet.serving(self.routes.validators(model, own=named)):
            if is_expected(lane, now) and (lane.worker.operator, lane.info.identity) != own_work:
                return self.routes.validators(model or lane.info.identity, own=named)
        return None

    def arbiter(self, lane: Lane, route: Route) -> Arbiter | None:
        """The best there is for an answer that `lane` gave on `route`."""
        model = lane.info.identity
        if found := self.validators(model, lane):
            return Arbiter(found, True)
        if self._has_others(found := self.routes.trusted_workers(model, route.venues), lane):
            return Arbiter(found, True)
        if model.startswith(TOOL_PREFIX):
            return None
        if found := self.validators(None, lane):
            return Arbiter(found, False)
        found = self.routes.trusted_workers(None, route.venues)
        return (
            Arbiter(found, False)
            if self._may_mix(route) and self._has_others(found, lane)
            else None
        )

    def peers(self, lane: Lane, route: Route, *, any_model: bool = False) -> Route | None:
        """Where another operator could answer the same request."""
        if lane.worker.buyer:
            return None  # each answer from the market is paid for, and shown to strangers
        if self._has_others(found := self.routes.workers(lane.info.identity, route.venues), lane):
            return found
        if any_model and self._may_mix(route) and self._has_others(route, lane):
            return route
        return None

    def recent_witnesses(self, lane: Lane, peers: Route) -> list[str]:
        """Those that last vouched for the lane's operator, up to half of its peers.

        An audit avoids them. Or else colluders that answer quickest would only audit each other.
        """
        most = min((len(self.fleet.roster(peers).operators) - 1) // 2, _WITNESSES_AVOIDED)
        witnesses = [name for record in self._records(lane)[:1] for name in record.witnesses]
        return witnesses[::-1][:most]

    def objected_to(self, route: Route) -> list[str]:
        return [each for each in self.fleet.roster(route).operators if self.objection([each])]

    def can_audit(self, lane: Lane, route: Route) -> bool:
        return bool(self.peers(lane, route, any_model=True) or self.arbiter(lane, route))

    def operators(self, route: Route) -> int:
        """How many could vote. 0 while workers may still be coming back from a restart."""
        known = self.fleet.regathering_until is None
        return len(self.fleet.roster(route).operators) if known else 0

    def _may_mix(self, route: Route) -> bool:
        """False if the call itself asked for one model."""
        return route.model == self.routes.usual.model

    def _has_others(self, route: Route, lane: Lane) -> bool:
        operators = self.fleet.roster(route).operators
        return any(
            peer.present
            for operator, lanes in operators.items()
            if operator != lane.worker.operator
            for peer in lanes
        )

    # Which answers are audited.

    def is_auditable(self, request: Request) -> bool:
        """A sample has nothing to match, and honest vectors differ in their last digits."""
        return not request.temperature and request.model != EMBEDDER

    def draws_audit(self, lane: Lane) -> bool:
        if self.is_trusted(lane):
            return False
        rate = lane.worker.reputation.audit_rate(self.audit_rate)
        if self.own in self.books(lane):
            own = self.own.of(lane.worker.operator)
            watched = own.on_probation or own.is_suspect or own.owed
            rate = max(rate, self.audit_rate, bool(self.audit_rate and watched))
        return self._random.random() < rate

    def begin_audit(self, lane: Lane) -> None:
        for record in self._records(lane):
            record.audits += 1
            record.awaiting += 1
            record.owed = max(0, record.owed - 1)

    def end_audit(self, lane: Lane, *, heard: bool) -> None:
        """An audit that nobody answered brings the end of a probation no nearer."""
        for record in self._records(lane):
            record.awaiting -= 1
            record.audits = max(0.0, record.audits - (not heard))

    def _records(self, lane: Lane) -> list[Reputation]:
        return [book.of(lane.worker.operator) for book in self.books(lane)]
