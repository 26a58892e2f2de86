"""The jobs that a program waits for together, and where each of them stands."""

from frlm_protocol.calls import Failure
from frlm_worker.runtime.jobs import Job

Outcome = str | Failure

FIRST = -1  # the order of an outcome that was decided here
LAST = 2**63  # and of one that a replay lacks, which matters only when nothing else is left


class Group:
    """The jobs of one batch, or a single job. Their ids are consecutive until one is reopened."""

    def __init__(self, jobs: list[Job], first_id: int, batch: int | None) -> None:
        self.jobs = jobs
        self.first_id = first_id
        self.batch = batch
        self.outcomes: list[Outcome | None] = [None] * len(jobs)
        self.orders = [LAST] * len(jobs)
        self.sent = 0  # the jobs from this slot on are held back
        self.unsettled = len(jobs)
        self.successes = 0
        self.withdrawn = False
        self.informed = False  # the program had read some outcome when it asked for these
        self.reopened: dict[int, int] = {}  # the slot of each id that replaced another
        self._latest_ids: dict[int, int] = {}  # by slot, for those only
        # For a future only.
        self.is_future = False
        self.seen = False
        self.watchers: tuple[list[tuple[int, int]], ...] = ()  # heaps of (order, id)

    def slot_of(self, id: int) -> int:
        return self.reopened.get(id, id - self.first_id)

    def holds_success(self, id: int) -> bool:
        slot = self.slot_of(id)
        return (
            0 <= slot < len(self.jobs)
            and self._latest_ids.get(slot, id) == id
            and isinstance(self.outcomes[slot], str)
        )

    def reopen(self, slot: int, id: int) -> None:
        """Forgets a success. The job's next result will come under this id."""
        self.outcomes[slot], self.orders[slot] = None, LAST
        self.successes -= 1
        self.unsettled += 1
        self.reopened[id], self._latest_ids[slot] = slot, id
