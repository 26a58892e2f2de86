"""What `frlm status` shows."""

from collections.abc import Mapping

from frlm_conductor.nodes.admission import OWNER
from frlm_conductor.runs.office import Office
from frlm_conductor.scheduling.fleet import Route, Worker
from frlm_conductor.scheduling.routing import condition
from frlm_protocol.control import RunStatus, Status, WorkerStatus


def status(office: Office, client: str) -> Status:
    """A client sees the shared workers, and only its own runs."""
    nodes = [
        worker
        for worker in office.services.dispatcher.scheduler.fleet.workers.values()
        if worker.lanes and (not worker.run or client in (OWNER, worker.buyer or worker.operator))
    ]
    queued = office.services.dispatcher.scheduler.queued()
    workers = [_describe(node, queued) for node in nodes if not node.validator]
    # The validators that come with a conductor or a run are not nodes that anyone operates.
    validators = [
        _describe(node, queued)
        for node in nodes
        if node.validator and node.operator != OWNER and not node.run
    ]
    runs = []
    for entry in office.entries(client, unfinished=True):
        if progress := office.progress(entry):
            query = entry.query or entry.program
            runs.append(
                RunStatus(entry.run, query, progress.done, progress.total, progress.waiting)
            )
    return Status(workers, validators, runs, queued.total())


def _describe(worker: Worker, queued: Mapping[Route, int]) -> WorkerStatus:
    lanes, standing = worker.lanes, worker.standing
    rates = standing.rates()
    accounts = [lane.disabled for lane in lanes]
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
        reputation=round(standing.score, 3),
        operator=worker.operator,
        detail=standing.quarantined or worker.paused or next(filter(None, accounts), None),
        record={name: round(rates[name], 3) for name in rates if name in standing.counts},
        queued=sum(n for route, n in queued.items() if any(lane.serves(route) for lane in lanes)),
    )
