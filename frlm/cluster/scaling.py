"""How many nodes a pool should have. This does no I/O and reads no clock."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from frlm_protocol.control import WorkerStatus
from frlm_protocol.errors import UsageError

MAX_NODES = 1000


@dataclass(frozen=True)
class Bounds:
    least: int
    most: int

    @classmethod
    def parse(cls, text: str, flag: str) -> Self:
        if match := re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", text, re.ASCII):
            least, most = int(match[1]), int(match[2] or match[1])
            if least <= most <= MAX_NODES:
                return cls(least, most)
        raise UsageError(
            f"{flag} takes N or MIN:MAX, up to {MAX_NODES:,}, such as 2:50, not {text!r}"
        )


def is_working(node: WorkerStatus) -> bool:
    return node.state in ("idle", "busy")


def needed(nodes: Sequence[WorkerStatus], have: int, *, anything_waits: bool) -> int:
    """Enough to give a slot to each job that these nodes have or could take.

    It grows to twice those that work at most, so a pool that fails or cannot be placed stops
    growing. That is no reason to give up any that it has, which Ray may be restarting.
    """
    queued = max((node.queued for node in nodes), default=0)
    working = [node for node in nodes if is_working(node)]
    if not working:
        # Only a node that has joined shows which jobs it can take, and a run that sizes its
        # fragments by a worker's window waits for one before it queues anything.
        return max(1, have) if queued else int(anything_waits)
    jobs = queued + sum(node.running for node in working)
    slots = max(1, sum(node.slots for node in working))
    return min(math.ceil(jobs * len(working) / slots), max(2 * len(working), have))


@dataclass
class Scaler:
    """Grows at once, and gives a node up only when it has not been needed for `idle_s`."""

    bounds: Bounds
    idle_s: float
    _last_needed: dict[int, float] = field(default_factory=dict)  # by the number of nodes

    def decide(self, need: int, now: float) -> int:
        self._last_needed[min(max(need, self.bounds.least), self.bounds.most)] = now
        return max(count for count, when in self._last_needed.items() if now - when <= self.idle_s)
