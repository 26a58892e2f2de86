"""A run's routes. They are made once each, since the fleet indexes its lanes by them."""

from dataclasses import replace

from frlm_conductor.scheduling.fleet import Route
from frlm_protocol.calls import MARKET, TOOL_PREFIX, Failure, Kind, Venue
from frlm_protocol.checks import CHECKER

_MAX_ROUTES = 256

_Key = tuple[str | None, bool, tuple[Venue, ...]]  # the model, whether it is a check, and venues


class Routes:
    def __init__(self, usual: Route, root_model: str | None, *, resumed: bool) -> None:
        self.usual = usual
        self.root = replace(usual, root=True, model=root_model)
        self._resumed = resumed
        self._routes: dict[_Key, Route] = {(None, False, ()): usual}

    def workers(self, model: str | None, venues: tuple[Venue, ...] = ()) -> Route:
        """`venues` are some of the run's own: see `refusal`."""
        return self._route((model, False, () if venues == self.usual.venues else venues))

    def refusal(self, venue: Venue | None) -> Failure | None:
        """Where a run's text may go is its user's choice, which no program can widen."""
        allowed = self.usual.venues
        if venue and allowed and venue not in allowed:
            return Failure(
                Kind.REFUSED, f"the venue {venue} is outside the run's --venue {','.join(allowed)}"
            )
        return None

    def validators(self, model: str | None) -> Route:
        return self._route((model, True, ()))

    def _route(self, key: _Key) -> Route:
        route = self._routes.get(key) or self._make(*key)
        if len(self._routes) < _MAX_ROUTES:
            self._routes[key] = route
        return route

    def _make(self, model: str | None, validator: bool, venues: tuple[Venue, ...]) -> Route:
        # After a restart the workers are still on their way back; otherwise this is a typo.
        # A program may also try a venue, a tool or the market, and must not then wait for one.
        optional = validator or venues or model == MARKET or (model or "").startswith(TOOL_PREFIX)
        if venues and model is None:
            model = self.usual.model
        venues = venues or self.usual.venues
        if validator and model == CHECKER and venues:
            # A check function is a part of the program, which runs locally in any venue.
            venues = (*venues, "local")
        return replace(
            self.usual,
            model=model,
            validator=validator,
            venues=venues,
            patient=self._resumed and not optional,
            # Consent to the market is for one run, so no other shares its jobs.
            has_own_worker=self.usual.has_own_worker or model == MARKET,
        )
