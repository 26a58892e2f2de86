"""A run's routes. They are made once each, since the fleet indexes its lanes by them."""

from dataclasses import replace
from typing import Literal

from frlm_conductor.scheduling.fleet import Route
from frlm_protocol.calls import MARKET, TOOL_PREFIX, Failure, Kind, Venue
from frlm_protocol.checks import CHECKER

_MAX_ROUTES = 1024

_Who = Literal["workers", "trusted workers", "validators", "own validator"]


class Routes:
    def __init__(self, usual: Route, root_model: str | None, *, resumed: bool) -> None:
        self.usual = usual
        self.root = replace(usual, root=True, model=root_model)
        self._resumed = resumed
        self._routes: dict[tuple[_Who, str | None, tuple[Venue, ...]], Route] = {
            ("workers", None, ()): usual
        }

    def workers(self, model: str | None, venues: tuple[Venue, ...] = ()) -> Route:
        """`venues` are some of the run's own: see `refusal`."""
        return self._route("workers", model, venues)

    def trusted_workers(self, model: str | None, venues: tuple[Venue, ...] = ()) -> Route:
        return self._route("trusted workers", model, venues)

    def validators(self, model: str | None, *, own: bool = False) -> Route:
        """With `own`, only the one that checks with the run's own `--model` and `--root`."""
        return self._route("own validator" if own else "validators", model, ())

    def refusal(self, venue: Venue | None) -> Failure | None:
        """Where a run's text may go is its user's choice, which no program can widen."""
        allowed = self.usual.venues
        if venue and allowed and venue not in allowed:
            return Failure(
                Kind.REFUSED, f"the venue {venue} is outside the run's --venue {','.join(allowed)}"
            )
        return None

    def _route(self, who: _Who, model: str | None, venues: tuple[Venue, ...]) -> Route:
        key = who, model, () if venues == self.usual.venues else venues
        if (route := self._routes.get(key)) is None:
            route = self._make(*key)
            if len(self._routes) < _MAX_ROUTES:
                self._routes[key] = route
        return route

    def _make(self, who: _Who, model: str | None, venues: tuple[Venue, ...]) -> Route:
        usual, validator = self.usual, who in ("validators", "own validator")
        # After a restart the workers are still on their way back; otherwise this is a typo.
        # A program may also try a venue, a tool or the market, and must not then wait for one.
        is_tool = (model or "").startswith(TOOL_PREFIX)
        optional = who != "workers" or venues or model == MARKET or is_tool
        if model is None and not validator:
            model = usual.model
        venues = venues or usual.venues
        if validator and model == CHECKER and venues:
            # A check function is a part of the program, which runs locally in any venue.
            venues = (*venues, "local")
        return replace(
            usual,
            model=model,
            validator=validator,
            venues=venues,
            trusted_only=usual.trusted_only or who == "trusted workers",
            own_only=who == "own validator",
            patient=self._resumed and not optional,
            # Consent to the market is for one run, so no other shares its jobs.
            has_own_worker=usual.has_own_worker or model == MARKET,
        )
