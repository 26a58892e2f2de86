"""What the sessions of one run share: its limits and counts, its routes, and its journal."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import trio

from frlm_conductor.nodes.dispatcher import TICK_S, Dispatcher
from frlm_conductor.nodes.hosts import Hosts
from frlm_conductor.runs.cache import Cache
from frlm_conductor.runs.caller import Caller, Flights
from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.routing import waiting_for
from frlm_protocol.calls import DEFAULT_WINDOW_TOKENS, Failure, Kind, Usage
from frlm_protocol.contexts import Gap, Source
from frlm_protocol.errors import FrlmError
from frlm_protocol.runs import Options, RunSpec
from frlm_traces.journal import Journal
from frlm_traces.recording import Recording
from frlm_traces.store import Store

_MAX_ROUTES = 256


@dataclass(frozen=True)
class Services:
    """What all of a conductor's runs share."""

    store: Store
    dispatcher: Dispatcher
    hosts: Hosts
    flights: Flights = field(default_factory=dict)


@dataclass
class Tally:
    asked: int = 0  # sub-queries, with those of a batch that the sandbox still holds back
    admitted: int = 0  # those that count towards --max-calls
    done: int = 0
    failed: int = 0
    cached: int = 0
    turns: int = 0
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


class Diverged(FrlmError):
    """A replay's program did something that the journal does not hold."""

    span_id: int | None = None

    def within(self, span_id: int | None) -> Self:
        """Names the recorded span in which it happened, unless a narrower one is named."""
        self.span_id = self.span_id or span_id
        return self


def limit_failure(flag: str, options: Options) -> Failure:
    value = getattr(options, flag.replace("-", "_"))
    return Failure(Kind.LIMIT, f"the run reached --{flag} {value:.10g}")


class Shared:
    def __init__(
        self,
        services: Services,
        spec: RunSpec,
        route: Route,
        journal: Journal,
        recording: Recording | None,
        abandon: Callable[[str], None],
        *,
        replaying: bool,
    ) -> None:
        self.services = services
        self.spec = spec
        self.options = spec.options
        self.journal = journal
        self.recording = recording
        self.replaying = replaying
        self.abandon = abandon
        self.gone_live = False  # something was answered that the recording did not hold
        self.stopped_by: str | None = None
        self.halted: Failure | None = None  # what every further call gets
        self.waiting: str | None = None
        self.gaps: list[Gap] = list(spec.manifest.gaps)
        self.sources: dict[Source, None] = {}
        self.tally = Tally()
        self.caller = Caller(
            services.dispatcher,
            Cache(services.store),
            services.flights,
            journal,
            self,
            self.options.query_timeout,
        )
        self.root_route = replace(route, root=True, model=spec.root_model)
        self._routes: dict[str | None, Route] = {None: route}
        self._order = 0
        if recording:
            self._order = recording.last_order
            self.tally = Tally(
                admitted=recording.sub_queries,
                calls=recording.calls,
                input_tokens=recording.input_tokens,
                output_tokens=recording.output_tokens,
            )

    def spend(self, usage: Usage) -> None:
        self.tally.calls += 1
        self.tally.input_tokens += usage.input_tokens
        self.tally.output_tokens += usage.output_tokens

    def next_order(self) -> int:
        self._order += 1
        return self._order

    def admit_call(self) -> Failure | None:
        """Counts a sub-query that the journal could not answer, or says why it may not be made."""
        if self.replaying:
            # Calls that a limit refused leave no span, or a batch of a million would leave as many.
            if self.stopped_by and self.stopped_by != "max-turns":
                return limit_failure(self.stopped_by, self.options)
            return Failure(Kind.DIVERGED, "the journal has no answer to this sub-query")
        if self.halted:
            return self.halted
        if self.tally.admitted >= self.options.max_calls:
            self.stopped_by = "max-calls"
            return limit_failure("max-calls", self.options)
        self.tally.admitted += 1
        self.gone_live = True
        return None

    def halt(self, flag: str) -> None:
        """Fails every call, open or still to come, so that the program ends with what it has."""
        self.stopped_by = flag
        self.halted = limit_failure(flag, self.options)
        self.caller.cancel_all(self.halted)

    def route(self, model: str | None) -> Route:
        route = self._routes.get(model)
        if route is None:
            # After a restart the workers are still on their way back; otherwise this is a typo.
            route = replace(self._routes[None], model=model, patient=self.recording is not None)
            if len(self._routes) < _MAX_ROUTES:
                self._routes[model] = route
        return route

    async def window_tokens(self, route: Route) -> int:
        """The narrowest window on a route, so that what is sized by it fits every worker."""
        fleet = self.services.dispatcher.scheduler.fleet
        try:
            while route.patient and not fleet.serving(route):
                self.waiting = waiting_for(route)
                await trio.sleep(TICK_S)
        finally:
            self.waiting = None
        lanes = fleet.serving(route)
        return lanes[-1].info.window_tokens if lanes else DEFAULT_WINDOW_TOKENS
