"""What `frlm status` shows."""

from collections.abc import Iterable, Mapping

from frlm_conductor.money.ledger import unpriced
from frlm_conductor.money.prices import conductors_price, parse_prices, price_of, spelt
from frlm_conductor.people.users import list_users
from frlm_conductor.runs.registry import RunRegistry
from frlm_conductor.runs.services import Services
from frlm_conductor.scheduling.fleet import OWNER, Lane, Route, Worker
from frlm_conductor.scheduling.routing import condition, trouble
from frlm_protocol.control import RunStatus, Status, WorkerStatus
from frlm_protocol.money import FREE, Price
from frlm_protocol.names import NAMES


def status(registry: RunRegistry, client: str) -> Status:
    """A client sees the shared workers, and only its own runs."""
    nodes = visible_nodes(registry, client)
    queued = registry.services.dispatcher.scheduler.queued()
    described = describe_nodes(nodes, queued, registry.services)
    workers = [described[node.id] for node in nodes if not node.validator]
    validators = [described[node.id] for node in nodes if node.validator]
    runs = []
    for entry in registry.entries(client, unfinished=True):
        if progress := registry.progress(entry):
            query = entry.query or entry.program
            runs.append(
                RunStatus(entry.run, query, progress.done, progress.total, progress.waiting)
            )
    you = list_users(registry.services.store, client) if client != OWNER else []
    return Status(workers, validators, runs, queued.total(), registry.services.prices, *you[:1])


def _shown(worker: Worker) -> list[Lane]:
    """Leaves out the model that finds names for --mask, which every conductor has."""
    return [lane for lane in worker.lanes if lane.info.name != NAMES]


def visible_nodes(registry: RunRegistry, client: str) -> list[Worker]:
    """The validators that come with a conductor or a run are not nodes that anyone operates."""
    return [
        node
        for node in registry.services.dispatcher.scheduler.fleet.workers.values()
        if _shown(node)
        and (not node.run or client in (OWNER, node.client))
        and not (node.validator and (node.operator == OWNER or node.run))
    ]


def describe_nodes(
    nodes: Iterable[Worker], queued: Mapping[Route, int], services: Services
) -> dict[str, WorkerStatus]:
    """By each node's id."""
    prices = parse_prices(services.prices)
    return {node.id: _describe(node, queued, services, prices) for node in nodes}


def _describe(
    worker: Worker, queued: Mapping[Route, int], services: Services, prices: dict[str, Price]
) -> WorkerStatus:
    lanes, reputation = _shown(worker), worker.reputation
    rates = reputation.rates()
    dispute = (
        services.reputations.objection([worker.operator]) if reputation.disputed_with else None
    )
    states = [condition(lane) for lane in lanes]
    return WorkerStatus(
        name=worker.name,
        id=worker.id,
        state=next((state for state in states if state != "idle"), "idle"),
        model=", ".join(dict.fromkeys(lane.info.name for lane in lanes)),
        venue=worker.venue,
        slots=sum(lane.slots for lane in lanes),
        running=sum(lane.running for lane in lanes),
        completed=worker.completed,
        reputation=round(reputation.score, 3),
        operator=worker.operator,
        detail=reputation.quarantined
        or dispute
        or worker.paused
        or next(filter(None, map(trouble, lanes)), None)
        or ("it gets no new work until its audits are back" if reputation.held_back else None)
        or _asking(lanes[0], prices),
        record={name: round(rates[name], 3) for name in rates if name in reputation.counts},
        queued=sum(n for route, n in queued.items() if any(lane.serves(route) for lane in lanes)),
    )


def _asking(lane: Lane, prices: dict[str, Price]) -> str | None:
    """For a worker that names its own price: how that compares with the conductor's."""
    if lane.asking is None:
        return None
    most = spelt(conductors_price(lane, prices) or FREE)
    if price_of(lane, prices):
        return f"it asks {spelt(lane.asking)}, of at most {most}"
    return f"{unpriced(lane)} (it pays at most {most})"
