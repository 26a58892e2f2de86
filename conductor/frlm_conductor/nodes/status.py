"""What `frlm status` shows."""

from frlm_conductor.nodes.admission import OWNER
from frlm_conductor.runs.office import Office
from frlm_conductor.scheduling.fleet import Worker
from frlm_conductor.scheduling.routing import condition
from frlm_protocol.control import RunStatus, Status, WorkerStatus


def status(office: Office, client: str) -> Status:
    """A client sees the shared workers, and only its own runs."""
    workers = [
        _describe(worker)
        for worker in office.services.dispatcher.scheduler.fleet.workers.values()
        if worker.lanes and (not worker.run or client in (OWNER, worker.operator))
    ]
    runs = []
    for entry in office.entries(client, unfinished=True):
        if progress := office.progress(entry):
            query = entry.query or entry.program
            runs.append(
                RunStatus(entry.run, query, progress.done, progress.total, progress.waiting)
            )
    return Status(workers, [], runs)


def _describe(worker: Worker) -> WorkerStatus:
    lanes = worker.lanes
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
        reputation=(worker.completed + 1) / (worker.completed + worker.faults + 1),
        operator=worker.operator,
        detail=worker.paused or next(filter(None, (lane.disabled for lane in lanes)), None),
    )
