"""A run's routes. They are made once each, since the fleet indexes its lanes by them."""

from dataclasses import replace

from frlm_conductor.scheduling.fleet import Route
from frlm_protocol.calls import TOOL_PREFIX
from frlm_protocol.checks import CHECKER

_MAX_ROUTES = 256


class Routes:
    def __init__(self, usual: Route, root_model: str | None, *, resumed: bool) -> None:
        self.usual = usual
        self.root = replace(usual, root=True, model=root_model)
        self._resumed = resumed
        self._routes: dict[tuple[str | None, bool], Route] = {(None, False): usual}

    def workers(self, model: str | None) -> Route:
        return self._route(model, validator=False)

    def validators(self, model: str | None) -> Route:
        return self._route(model, validator=True)

    def _route(self, model: str | None, *, validator: bool) -> Route:
        route = self._routes.get((model, validator))
        if route is None:
            # After a restart the workers are still on their way back; otherwise this is a typo.
            # A program may try a tool that no worker ever had, and must not then wait for it.
            patient = self._resumed and not (validator or (model or "").startswith(TOOL_PREFIX))
            route = replace(self.usual, model=model, validator=validator, patient=patient)
            if validator and model == CHECKER and route.venues:
                # A check function is a part of the program, which runs locally in any venue.
                route = replace(route, venues=(*route.venues, "local"))
            if len(self._routes) < _MAX_ROUTES:
                self._routes[model, validator] = route
        return route
