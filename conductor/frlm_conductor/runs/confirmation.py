"""`--confirm-above`: a run stops to ask before calls that would take its cost past a figure."""

from collections.abc import Sequence

import trio

from frlm_conductor.scheduling.jobs import Job
from frlm_conductor.trust.court import Court
from frlm_protocol.calls import Request, estimate_tokens
from frlm_protocol.money import dollars, nanos

_SAMPLE = 64
_LANES_PRICED = 16
_UNATTENDED_S = 2.0


class Confirmation:
    def __init__(self, court: Court, above_usd: float | None) -> None:
        self.question: str | None = None
        self.attended = False  # some client is following the run
        self._court = court
        self._above = None if above_usd is None else nanos(above_usd)
        self._agreed_calls = self._agreed_nanos = 0
        self._refused = False
        self._answer: bool | None = None
        self._asking = trio.Lock()

    async def allows(self, sample: Sequence[Request], calls: int, until: int, votes: int) -> bool:
        """`calls` like the sample are yet to be answered, and end with the run's `until`-th."""
        if self._above is None or not sample:
            return True
        async with self._asking:
            if self._refused or until <= self._agreed_calls:
                return not self._refused
            some = sample[:_SAMPLE]
            likely = votes * calls * sum(map(self._likely_cost, some)) // len(some)
            total = self._court.account.cost_nanos + likely
            # A yes allows as much again, or a loop of single calls would ask before each one.
            if likely and total > self._agreed_nanos + self._above:
                self.question = (
                    f"Sub-queries {until - calls + 1:,} to {until:,} would cost about "
                    f"{dollars(likely)}, "
                    f"which takes the run past --confirm-above {dollars(self._above)}."
                )
                self._refused = not await self._ask()
                self._agreed_calls, self._agreed_nanos = until, total
            return not self._refused

    def answer(self, go_on: bool) -> None:
        if self.question:
            self._answer, self.question = go_on, None

    async def _ask(self) -> bool:
        self._answer, attended = None, trio.current_time()
        while self._answer is None and trio.current_time() - attended < _UNATTENDED_S:
            await trio.sleep(0.05)
            if self.attended:
                attended = trio.current_time()
        self.question = None
        return bool(self._answer)

    def _likely_cost(self, request: Request) -> int:
        """On the dearest lane that might get it."""
        court, size_bytes = self._court, request.size_bytes()
        route, purse = court.routes.workers(request.model), court.account.audit_purse
        job = Job(route, request, estimate_tokens(size_bytes), court.timeout_s, size_bytes, purse)
        lanes = court.fleet.serving(route)[:_LANES_PRICED]
        return max((purse.likely_cost(job, lane) for lane in lanes), default=0)
