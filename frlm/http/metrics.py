"""`/metrics`, for Prometheus. Each label is from a fixed set: none holds a name or a run's text."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, product
from typing import get_args

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from frlm.http.callers import Caller
from frlm_conductor.clients.status import status
from frlm_conductor.nodes.meter import ANSWERED, LATENCY_BOUNDS_S
from frlm_conductor.nodes.tokens import SCRAPER
from frlm_conductor.runs.registry import RunRegistry
from frlm_conductor.scheduling.fleet import OWNER
from frlm_protocol.calls import Venue
from frlm_protocol.money import NANOS_PER_USD

_ROLES = ("worker", "validator")


async def metrics(request: Request) -> Response:
    """Async, so that it reads the scheduler on the loop that changes it."""
    caller: Caller = request.auth
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    shown = _Metrics(caller.front.registry, with_spending=caller.user in (OWNER, SCRAPER))
    return Response(encode(shown), headers={"Content-Type": content_type})


class _Metrics(Collector):
    def __init__(self, registry: RunRegistry, *, with_spending: bool) -> None:
        self._with_spending = with_spending
        self._registry = registry
        self._dispatcher = registry.services.dispatcher

    def collect(self) -> Iterator[Metric]:
        yield from self._nodes()
        yield self._queue()
        yield GaugeMetricFamily("frlm_runs_live", "Runs under way.", self._registry.count_live())
        yield from self._attempts()

    def _nodes(self) -> Iterator[Metric]:
        # A series that is missing cannot be alerted on, so the usual ones are there even at 0.
        usual = dict.fromkeys(product(_ROLES, get_args(Venue), ("idle", "busy")), 0)
        nodes, slots, running = Counter(usual), Counter(usual), Counter(usual)
        now = status(self._registry, OWNER)
        for role, rows in zip(_ROLES, (now.workers, now.validators), strict=True):
            for row in rows:
                labels = role, row.venue, row.state
                nodes[labels] += 1
                slots[labels] += row.slots
                running[labels] += row.running
        for name, meaning, counts in (
            ("frlm_workers", "Workers and validators.", nodes),
            ("frlm_slots", "Jobs that they can take at once.", slots),
            ("frlm_slots_used", "Jobs that they have.", running),
        ):
            gauge = GaugeMetricFamily(name, meaning, labels=("role", "venue", "state"))
            for labels, count in counts.items():
                gauge.add_metric(labels, count)
            yield gauge

    def _queue(self) -> Metric:
        gauge = GaugeMetricFamily("frlm_queue_depth", "Jobs that wait for a slot.", labels=["role"])
        queued = self._dispatcher.scheduler.queued()
        checks = sum(jobs for route, jobs in queued.items() if route.validator)
        gauge.add_metric(["worker"], queued.total() - checks)
        gauge.add_metric(["validator"], checks)
        return gauge

    def _attempts(self) -> list[Metric]:
        attempts = CounterMetricFamily(
            "frlm_attempts", "Attempts that have ended.", labels=("venue", "outcome")
        )
        latency = HistogramMetricFamily(
            "frlm_attempt_seconds", "From sending an attempt to its answer.", labels=["venue"]
        )
        tokens = CounterMetricFamily("frlm_tokens", "As settled.", labels=("venue", "direction"))
        cost = CounterMetricFamily("frlm_cost_usd", "As settled.", labels=["venue"])
        bounds = [*(str(float(bound)) for bound in LATENCY_BOUNDS_S), "+Inf"]
        for venue, totals in self._dispatcher.meter.venues.items():
            for outcome, count in {ANSWERED: 0, **totals.outcomes}.items():
                attempts.add_metric((venue, outcome), count)
            buckets = list(zip(bounds, accumulate(totals.latencies), strict=True))
            latency.add_metric([venue], buckets, totals.latency_s)
            tokens.add_metric((venue, "input"), totals.input_tokens)
            tokens.add_metric((venue, "output"), totals.output_tokens)
            cost.add_metric([venue], totals.cost_nanos / NANOS_PER_USD)
        # Spending is everyone's together, so no user is shown it.
        return [attempts, latency, tokens, cost] if self._with_spending else [attempts, latency]
