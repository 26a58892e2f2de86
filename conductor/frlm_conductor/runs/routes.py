"""A run's routes. They are made once each, since the fleet indexes its lanes by them."""

from dataclasses import replace

from frlm_conductor.scheduling.fleet import Route
from frlm_protocol.calls import MARKET, TOOL_PREFIX, Failure, Kind, Venue
from frlm_protocol.checks import CHECKER

_MAX_ROUTES = 256


class Routes:
    def __init__(self, usual: Route, root_model: str | None, *, resumed: bool) -> None:
        self.usual = usual
        self.root = replace(usual, root=True, model=root_model)
        self._resumed = resumed
        self._routes: dict[tuple[str | None, bool], Route] = {(None, False): usual}
        self._narrowed: dict[tuple[str | None, tuple[Venue, ...]], Route] = {}

    def workers(self, model: str | None, venues: tuple[Venue, ...] = ()) -> Route:
        """`venues` are some of the run's own: see `refusal`."""
        route = self._route(model, validator=False)
        if venues in ((), route.venues):
            return route
        # A program may try the premium lane, and must not then wait for one that nobody runs.
        narrowed = self._narrowed.get((model, venues)) or replace(
            route, venues=venues, patient=False
        )
        if len(self._narrowed) < _MAX_ROUTES:
            self._narrowed[model, venues] = narrowed
        return narrowed

    def refusal(self, venue: Venue | None) -> Failure | None:
        """Where a run's text may go is its user's choice, which no program can widen."""
        allowed = self.usual.venues
        if venue and allowed and venue not in allowed:
            return Failure(
                Kind.REFUSED, f"the venue {venue} is outside the run's --venue {','.join(allowed)}"
            )
        return None

    def validators(self, model: str | None) -> Route:
        return self._route(model, validator=True)

    def _route(self, model: str | None, *, validator: bool) -> Route:
        route = self._routes.get((model, validator))
        if route is None:
            # After a restart the workers are still on their way back; otherwise this is a typo.
            # A program may try a tool that no worker ever had, and must not then wait for it.
            patient = self._resumed and not (validator or (model or "").startswith(TOOL_PREFIX))
            route = replace(self.usual, model=model, validator=validator, patient=patient)
            if model == MARKET:
                # Consent is for one run, so no other shares its jobs.
                route = replace(route, has_own_worker=True, patient=False)
            if validator and model == CHECKER and route.venues:
                # A check function is a part of the program, which runs locally in any venue.
                route = replace(route, venues=(*route.venues, "local"))
            if len(self._routes) < _MAX_ROUTES:
                self._routes[model, validator] = route
        return route
