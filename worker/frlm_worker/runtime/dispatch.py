"""Sends jobs as fast as the conductor's bounds allow, and gathers their results.

Whatever a program can observe depends on `Result.order` alone, never on when a result arrived, so
that a replay sees the same.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import NoReturn

from frlm_protocol import sessions as wire
from frlm_protocol.calls import Failure, Kind, Request
from frlm_protocol.contexts import Gap
from frlm_worker.runtime.channel import Channel
from frlm_worker.runtime.gaps import Gaps
from frlm_worker.runtime.jobs import FIRST, LAST, Child, Group, Job, Outcome
from frlm_worker.runtime.watchdog import Watchdog

MAX_OPEN_CHILDREN = 64
QUOTED_PROMPT_CHARS = 60
_MAYBE_UNCOUNTED = (Kind.LIMIT, Kind.REFUSED, Kind.TOO_LONG)

CANCELLED = Failure(Kind.CANCELLED, "the program cancelled it")
DROPPED = Failure(Kind.CANCELLED, "the batch had reached its quorum")


class Dispatcher:
    def __init__(self, channel: Channel, watchdog: Watchdog) -> None:
        self._channel = channel
        self._watchdog = watchdog
        self._gaps = Gaps()
        self.journalled = False
        # Children queue apart, so that those held back hold up no sub-query.
        self._held_calls: deque[Group] = deque()
        self._held_children: deque[Group] = deque()
        self._held_again: deque[tuple[Group, int, int]] = deque()  # with the new id and the old
        # Those whose results can still be retracted. A single job is here under each of its ids.
        self._unseen_batches: set[Group] = set()
        self._unseen_singles: dict[int, Group] = {}
        self._open: dict[int, Group] = {}
        self._open_bytes = self._open_children = 0
        self._sent = self._synced = 0
        self._informed = False

    def run_one(self, job: Job) -> Outcome:
        """A failure is raised in the program, so it leaves no gap."""
        with self._channel.lock:
            group = self._start([job])
            try:
                return self.outcome(group)
            finally:
                self._withdraw(group)

    def run_batch(self, jobs: list[Job], quorum: float = 1.0, first_slot: int = 0) -> list[Outcome]:
        """`first_slot` is where these jobs stand among those that the program gave."""
        if not jobs:
            return []
        # Rounded first, since 0.07 * 100 is a little over 7.
        needed = max(1, math.ceil(round(quorum * len(jobs), 6)))
        with self._channel.lock:
            self._watchdog.check()
            batch = self._channel.take_ids()
            self._channel.send(wire.BatchStarted(batch, len(jobs)))
            group = self._start(jobs, batch)

            def ready() -> bool:
                return group.successes >= needed or not group.unsettled

            try:
                while True:  # a result may be retracted during the sync
                    self._channel.wait(ready)
                    if needed < len(jobs):
                        self._sync()
                    if ready():
                        self._informed = True
                        return self._collect(group, needed, first_slot)
            finally:
                self._withdraw(group)
                self._channel.send(wire.BatchEnded(batch))

    def submit(self, job: Job) -> Group:
        with self._channel.lock:
            return self._start([job], is_future=True)

    def outcome(self, group: Group) -> Outcome:
        """Waits for a single job."""
        with self._channel.lock:
            self._channel.wait(lambda: not group.unsettled)
            outcome = group.outcomes[0]
            assert outcome is not None
            if isinstance(outcome, Failure) and outcome.kind is Kind.DIVERGED:
                self._diverge(group.jobs[0], outcome)
            group.seen = self._informed = True
            self._forget(group)
            return outcome

    def cancel(self, group: Group) -> bool:
        """Works even if the result is here, as long as the program has not seen it."""
        with self._channel.lock:
            if not group.seen and not group.withdrawn:
                self._withdraw(group)
                self._gaps.withdraw(group.first_id, group.jobs[0])
                group.outcomes[0], group.orders[0], group.unsettled = CANCELLED, FIRST, 0
                for heap in group.watchers:
                    heapq.heappush(heap, (FIRST, group.first_id))
                self._channel.changed.notify_all()
            return group.withdrawn

    def in_order(self, groups: list[Group]) -> Iterator[Group]:
        left = {group.first_id: group for group in groups}
        heap: list[tuple[int, int]] = []
        with self._channel.lock:
            for id, group in left.items():
                group.watchers += (heap,)
                if not group.unsettled:
                    heapq.heappush(heap, (group.orders[0], id))
        while left:
            with self._channel.lock:
                self._channel.wait(lambda: heap)
                self._sync()
                order, id = heapq.heappop(heap)
                # An entry is stale if its result has since been cancelled or retracted.
                if id not in left or left[id].unsettled or left[id].orders[0] != order:
                    continue
                group = left.pop(id)
                group.watchers = tuple(other for other in group.watchers if other is not heap)
                self.outcome(group)
            yield group

    def dismiss(self, job: Job) -> None:
        with self._channel.lock:
            self._gaps.close(job)

    def gaps(self) -> tuple[Gap, ...]:
        with self._channel.lock:
            if self._open:  # futures that nothing waited for may have failed
                self._sync()
            return self._gaps.summary()

    def receive(self, results: list[wire.Result]) -> None:
        """The caller holds the lock."""
        for result in results:
            group = self._open.pop(result.id)
            slot = group.slot_of(result.id)
            job = group.jobs[slot]
            self._open_bytes -= job.wire_bytes
            self._open_children -= isinstance(job.what, Child)
            if not group.withdrawn:
                self._watchdog.results += _is_progress(job, result.value)
                job.worker, job.order = result.worker, result.order
                job.confidence = result.confidence
                self._settle(group, slot, result.value, result.order)
        self._refill(self._held_children)
        self._refill(self._held_calls)

    def retract(self, ids: list[int]) -> None:
        """Asks again for each result that the program has not seen. The caller holds the lock."""
        for id in ids:
            single = self._unseen_singles.get(id)
            for group in [single] if single else self._unseen_batches:
                slot = group.slot_of(id)
                if group.holds_success(id) and isinstance(group.jobs[slot].what, Request):
                    new_id = self._channel.take_ids()
                    group.reopen(slot, new_id)
                    self._held_again.append((group, new_id, id))
                    if single:
                        self._unseen_singles[new_id] = single
        self._refill(self._held_calls)

    def _start(self, jobs: list[Job], batch: int | None = None, is_future: bool = False) -> Group:
        if batch is None:
            self._watchdog.check()
        group = Group(jobs, self._channel.take_ids(len(jobs)), batch)
        group.is_future, group.informed = is_future, self._informed
        if batch is None:
            self._unseen_singles[group.first_id] = group
        else:
            self._unseen_batches.add(group)
        for slot, job in enumerate(jobs):
            if refusal := job.refusal():
                self._settle(group, slot, refusal, FIRST)
        held = self._held_children if isinstance(jobs[0].what, Child) else self._held_calls
        held.append(group)
        self._refill(held)
        return group

    def _refill(self, held: deque[Group]) -> None:
        while held is self._held_calls and self._held_again:
            group, id, replaces = self._held_again[0]
            if not group.withdrawn and not self._send(group, id, replaces):
                return
            self._held_again.popleft()
        while held:
            group = held[0]
            while group.sent < len(group.jobs) and not group.withdrawn:
                id = group.first_id + group.sent
                if group.outcomes[group.sent] is None and not self._send(group, id):
                    return
                group.sent += 1
            held.popleft()

    def _send(self, group: Group, id: int, replaces: int | None = None) -> bool:
        """Sends a job to the conductor. False if too many are open already."""
        job = group.jobs[group.slot_of(id)]
        if (
            len(self._open) >= wire.MAX_OPEN_CALLS
            or self._open_bytes + job.wire_bytes > wire.MAX_OPEN_CALL_BYTES
        ):
            return False
        if isinstance(job.what, Request):
            fragment_id = None if job.fragment is None else job.fragment.id or None
            call = wire.Call(
                id, job.what, group.batch, fragment_id, job.policy, job.claimed, replaces, job.venue
            )
            call.informed = group.informed
            self._channel.send_call(call, job.wire_bytes, max(0, len(self._held_calls) - 1))
        elif self._open_children < MAX_OPEN_CHILDREN:
            self._channel.send(wire.Recurse(id, job.what.prompt, job.what.parts, group.batch))
            self._open_children += 1
        else:
            return False
        self._open[id] = group
        self._open_bytes += job.wire_bytes
        self._sent += 1
        return True

    def _settle(self, group: Group, slot: int, outcome: Outcome, order: int) -> None:
        job = group.jobs[slot]
        if isinstance(outcome, str):
            group.successes += 1
            if group.batch is None and job.claimed is None:  # a verdict is no answer
                self._gaps.close(job)
        elif outcome.kind is Kind.DIVERGED:
            order = order if outcome == wire.CHECKPOINT else LAST
        elif group.is_future and outcome.kind is not Kind.CANCELLED:
            self._gaps.open(group.first_id, job, _quoted(job), outcome)
        group.outcomes[slot], group.orders[slot] = outcome, order
        group.unsettled -= 1
        for heap in group.watchers:
            heapq.heappush(heap, (order, group.first_id))

    def _collect(self, group: Group, needed: int, first_slot: int) -> list[Outcome]:
        """A batch's outcomes as they stood when its `needed`th success came."""
        last = LAST
        if needed < len(group.jobs) and group.successes >= needed:
            settled = zip(group.orders, group.outcomes, strict=True)
            last = sorted(order for order, got in settled if isinstance(got, str))[needed - 1]
        outcomes = [
            DROPPED if got is None or order > last else got
            for order, got in zip(group.orders, group.outcomes, strict=True)
        ]
        for job, outcome in zip(group.jobs, outcomes, strict=True):
            if isinstance(outcome, str):
                self._gaps.close(job)
            elif outcome.kind is Kind.DIVERGED:
                self._diverge(job, outcome)
        for slot, outcome in enumerate(outcomes):
            if isinstance(outcome, Failure):
                place = f"slot {first_slot + slot}"
                self._gaps.open(group.first_id + slot, group.jobs[slot], place, outcome)
        return outcomes

    def _withdraw(self, group: Group) -> None:
        group.withdrawn = True
        self._forget(group)
        if group.unsettled:
            sent = range(group.first_id, group.first_id + group.sent)
            if ids := [id for id in chain(sent, group.reopened) if id in self._open]:
                self._channel.send(wire.Cancel(ids))

    def _forget(self, group: Group) -> None:
        self._unseen_batches.discard(group)
        for id in (group.first_id, *group.reopened):
            self._unseen_singles.pop(id, None)

    def _sync(self) -> None:
        """Gets all that the journal holds. Its results make room for more calls, hence the loop."""
        while self.journalled and self._synced < self._sent:
            sent = self._sent
            self._channel.look_up(wire.Sync())
            self._synced = max(self._synced, sent)

    def _diverge(self, job: Job, why: Failure) -> NoReturn:
        if why == wire.CHECKPOINT:
            self._watchdog.end_cell()
        else:
            self._channel.send(wire.Diverged(f"the journal has no result for {_quoted(job)}"))
        self._channel.wait(lambda: False)
        raise AssertionError("only the end of the cell or of the session ends that wait")


def _is_progress(job: Job, outcome: Outcome) -> bool:
    """Only what --max-calls counts, or an endless loop of refused calls would never time out."""
    refused = isinstance(outcome, Failure) and outcome.kind in _MAYBE_UNCOUNTED
    return isinstance(job.what, Request) and not refused


def _quoted(job: Job) -> str:
    """Many calls share a prompt, so the text that goes with it says more."""
    text = job.what.fragment if isinstance(job.what, Request) else None
    return repr((text or job.what.prompt)[:QUOTED_PROMPT_CHARS])
