"""What a session lacks: results that it asked for, and text that it says it left unread."""

import threading
from collections import defaultdict

from frlm_protocol.calls import Failure
from frlm_protocol.contexts import Gap
from frlm_worker.runtime.jobs import Job
from frlm_worker.runtime.values import encodable

MAX_NAMED_PLACES = 5
MAX_REASON_CHARS = 500
MAX_ADDED = 1000


class Gaps:
    """The caller holds the channel's lock."""

    def __init__(self) -> None:
        # By a job's key, then by its id: where it belongs, and why it has no result.
        self._open: dict[int, dict[int, tuple[str, Failure]]] = {}

    def open(self, id: int, job: Job, place: str, failure: Failure) -> None:
        if job.fragment is not None and job.fragment.page:
            place = f"{job.fragment.file} page {job.fragment.page}"
        elif job.fragment is not None:
            place = "{}:{}-{}".format(job.fragment.file, *job.fragment.lines)
        self._open.setdefault(job.key(), {})[id] = (place, failure)

    def withdraw(self, id: int, job: Job) -> None:
        self._open.get(job.key(), {}).pop(id, None)

    def close(self, job: Job) -> None:
        """The job has succeeded, so each earlier failure of the same request is made good."""
        if self._open:
            self._open.pop(job.key(), None)

    def summary(self) -> tuple[Gap, ...]:
        """One gap for each kind of failure, which gives the first one's message."""
        by_kind = defaultdict(list)
        entries = {id: entry for same in self._open.values() for id, entry in same.items()}
        for id in sorted(entries):
            place, failure = entries[id]
            by_kind[failure.kind].append((place, failure))
        return tuple(_gap(same) for same in by_kind.values())


class AddedGaps:
    """Gaps that do not come from a failed sub-query, and so never close."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listed: dict[Gap, None] = {}
        self._unlisted = 0

    def add(self, gap: Gap) -> None:
        gap = Gap(gap.what[:MAX_REASON_CHARS], gap.why[:MAX_REASON_CHARS], gap.count)
        with self._lock:
            if len(self._listed) < MAX_ADDED or gap in self._listed:
                self._listed[gap] = None
            else:
                self._unlisted += gap.count

    def all(self) -> tuple[Gap, ...]:
        with self._lock:
            more = self._unlisted
            rest = Gap(f"{more:,} more", f"only {MAX_ADDED:,} gaps are listed", more)
            return (*self._listed, rest) if more else tuple(self._listed)


def _gap(entries: list[tuple[str, Failure]]) -> Gap:
    places = ", ".join(place for place, _ in entries[:MAX_NAMED_PLACES])
    if len(entries) > MAX_NAMED_PLACES:
        places += f" and {len(entries) - MAX_NAMED_PLACES:,} more"
    _, first = entries[0]
    why = f"{first.kind}: {first.message[:MAX_REASON_CHARS]}"
    return Gap(encodable(f"no result for {places}"), why, len(entries))
