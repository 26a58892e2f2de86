"""A worker's side of its link: takes jobs and sessions from a conductor, and signs the results."""

import logging
import math
from collections.abc import Awaitable, Callable, Sequence

import trio
from msgspec import Struct, field
from msgspec.structs import replace

from frlm_protocol import work
from frlm_protocol.calls import MAX_REPLY_BYTES, Failure, Kind, Outcome, Reply
from frlm_protocol.channel import Channel, open_channel
from frlm_protocol.errors import ProtocolError, Refused
from frlm_protocol.identity import NodeKey
from frlm_protocol.links.link import Link
from frlm_protocol.money import Price
from frlm_protocol.tasks import background
from frlm_worker.hosting import Hosting
from frlm_worker.models.backend import Backend
from frlm_worker.models.cut_off import STREAMED, Streamed
from frlm_worker.pacing.model import Admitted, Model
from frlm_worker.sandbox.sandbox import Sandboxes

log = logging.getLogger("frlm.worker")

DRAIN_S = 60.0
_MAX_REASON_CHARS = 256
_SIGNED_CHARS = 2**20
# After one of these, the jobs on standby would only fail too.
_MODELS_FAULT = (Kind.BUSY, Kind.ACCOUNT, Kind.UNREACHABLE, Kind.BROKEN)


class _Attempt(Struct):
    job: work.Assign
    admitted: Admitted
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    recalled: bool = False


async def _ask(backend: Backend, job: work.Assign) -> Outcome:
    return await backend.complete(replace(job.request, max_tokens=job.max_tokens))


class Agent:
    def __init__(
        self,
        key: NodeKey,
        conductor: str,
        models: Sequence[Model],
        sandboxes: Sandboxes | None,
        perform: Callable[[Backend, work.Assign], Awaitable[Outcome]] = _ask,
        price: Price | None = None,
    ) -> None:
        self._price = price
        self._perform = perform
        self._key = key
        self._conductor = conductor
        self._models = models
        self._sandboxes = sandboxes
        self._attempts: dict[int, _Attempt] = {}
        self._waiting: list[dict[int, work.Assign]] = [{} for _ in models]  # for a slot, in order
        self._unsigned: list[tuple[int, Outcome, bytes]] = []
        self._news = trio.Event()
        self._paused: str | None = None
        self._draining = False
        self._worked = -math.inf
        self._unlinked: trio.Event | None = None

    @property
    def model_names(self) -> list[str]:
        infos = [model.backend.info for model in self._models]
        return [name for info in infos for name in (info.name, info.identity)]

    def pause(self, why: str | None) -> None:
        """Takes no new jobs until this is called with None. Those that are running finish."""
        why = why and why[:_MAX_REASON_CHARS]
        if why != self._paused and not self._draining:
            log.info("%s", f"paused: {why}" if why else "taking jobs again")
            self._paused = why
            self._decline_waiting(why)
            self._news.set()

    async def drain(self) -> None:
        """Takes no more jobs, delivers those in flight, and closes the link."""
        log.info("finishing %d running jobs, for up to %g s", len(self._attempts), DRAIN_S)
        self._paused, self._draining = "shutting down", True
        self._decline_waiting(self._paused)
        self._news.set()
        if self._unlinked is not None:
            with trio.move_on_after(DRAIN_S):
                await self._unlinked.wait()

    def idle_s(self) -> float:
        """The time since it last had a job."""
        return 0.0 if self._attempts else trio.current_time() - self._worked

    async def serve(self, link: Link) -> None:
        """Serves until it is drained or the link raises. The conductor moves what is dropped."""
        self._unsigned.clear()
        self._unlinked = trio.Event()
        try:
            async with open_channel(link, work.ToWorker) as channel, background() as nursery:
                nursery.start_soon(self._keep_taking, channel, nursery)
                await self._report_until_drained(channel)
        finally:
            self._waiting = [{} for _ in self._models]
            self._unlinked.set()

    # Jobs.

    async def _keep_taking(
        self, channel: Channel[work.ToWorker, work.FromWorker], nursery: trio.Nursery
    ) -> None:
        hosting = Hosting(self._sandboxes, channel, nursery)
        while True:
            for message in await channel.receive():
                match message:
                    case work.Assign():
                        self._take(message, nursery)
                    case work.Recall(attempt):
                        if held := self._attempts.get(attempt):
                            held.recalled = True
                            held.scope.cancel()
                        for waiting in self._waiting:
                            if job := waiting.pop(attempt, None):
                                self._deliver(job, Failure(Kind.CANCELLED, "recalled"))
                    case work.Dismiss(reason):
                        raise Refused(reason)
                    case _:
                        hosting.take(message)

    def _take(self, job: work.Assign, nursery: trio.Nursery) -> None:
        if job.model >= len(self._models):
            raise ProtocolError("a job names a model that was not offered")
        if self._paused:
            self._deliver(job, Failure(Kind.DECLINED, self._paused))
            return
        if job.waits:
            self._waiting[job.model][job.attempt] = job
            self._start_waiting(job.model, nursery)
        else:
            self._start(job, nursery)

    def _start_waiting(self, model: int, nursery: trio.Nursery) -> None:
        waiting = self._waiting[model]
        while waiting and not self._models[model].is_full:
            self._start(waiting.pop(next(iter(waiting))), nursery)

    def _decline_waiting(self, why: str | None, model: int | None = None) -> None:
        for waiting in self._waiting if model is None else [self._waiting[model]]:
            while why and waiting:  # the last first, as the conductor puts each at the front
                self._deliver(waiting.popitem()[1], Failure(Kind.DECLINED, why))

    def _start(self, job: work.Assign, nursery: trio.Nursery) -> None:
        admitted = self._models[job.model].admit(job, trio.current_time())
        if isinstance(admitted, Failure):
            self._deliver(job, admitted)
            return
        attempt = self._attempts[job.attempt] = _Attempt(job, admitted)
        nursery.start_soon(self._attempt, attempt, nursery)
        if admitted.charge:
            self._news.set()

    async def _attempt(self, attempt: _Attempt, nursery: trio.Nursery) -> None:
        job, outcome = attempt.job, None
        STREAMED.set(streamed := Streamed(trio.current_time()))
        try:
            with attempt.scope:
                outcome = _bounded(await self._complete(job))
            if outcome is None and attempt.recalled:
                self._deliver(job, _cut_off(Failure(Kind.CANCELLED, "recalled"), job, streamed))
            elif isinstance(outcome, Failure) and outcome.usage.estimated:
                self._deliver(job, _cut_off(outcome, job, streamed))
            elif outcome is not None:
                self._deliver(job, outcome)
        finally:
            self._worked = trio.current_time()
            self._models[job.model].finish(attempt.admitted, outcome, self._worked)
            self._attempts.pop(job.attempt, None)
        if isinstance(outcome, Failure) and outcome.kind in _MODELS_FAULT:
            self._decline_waiting(outcome.message or outcome.kind, job.model)
        self._start_waiting(job.model, nursery)

    async def _complete(self, job: work.Assign) -> Outcome:
        try:
            return await self._perform(self._models[job.model].backend, job)
        except Exception as error:
            # One prompt that trips a backend must not take the worker's other jobs with it.
            log.exception("a model's backend failed")
            return Failure(Kind.BROKEN, f"the worker's backend failed: {error!r}")

    def _give_back_surplus(self) -> None:
        for index, model in enumerate(self._models):
            # A hosted model refuses what it cannot start, and charges for what is cancelled.
            if model.backend.info.hosted:
                continue
            if surplus := model.concurrency.surplus(trio.current_time()):
                held = [each for each in self._attempts.values() if each.job.model == index]
                for attempt in held[-surplus:]:
                    attempt.scope.cancel()
                    self._deliver(attempt.job, Failure(Kind.DECLINED, "its server has a queue"))

    # Reports.

    def _deliver(self, job: work.Assign, outcome: Outcome) -> None:
        claim = work.claim(self._conductor, job.attempt, job.request.digest(), outcome)
        self._unsigned.append((job.attempt, outcome, claim))
        self._news.set()

    async def _report_until_drained(self, channel: Channel[work.ToWorker, work.FromWorker]) -> None:
        offered = None
        while True:
            self._give_back_surplus()
            self._news = trio.Event()
            # The offer goes first, so that the slots which results free are filled by its terms.
            if (offer := self._offer()) != offered:
                channel.post(offered := offer)
            elif not self._unsigned:
                channel.post(work.Heartbeat())
            while self._unsigned:
                channel.post(self._sign_some())
            if self._draining and not self._attempts:
                return
            await channel.drained()
            with trio.move_on_after(work.HEARTBEAT_S):
                await self._news.wait()

    def _offer(self) -> work.Offer:
        served = tuple(model.served(trio.current_time(), self._price) for model in self._models)
        if self._sandboxes is None:
            return work.Offer(served, paused=self._paused)
        return work.Offer(served, self._sandboxes.slots, self._paused, self._sandboxes.service)

    def _sign_some(self) -> work.Results:
        count = size = 0
        for _, outcome, _ in self._unsigned[: work.MAX_RESULTS_PER_SIGNATURE]:
            if size >= _SIGNED_CHARS:
                break
            count += 1
            size += len(outcome.text if isinstance(outcome, Reply) else outcome.message)
        some, self._unsigned = self._unsigned[:count], self._unsigned[count:]
        claims = b"".join(claim for _, _, claim in some)
        outcomes = [(attempt, outcome) for attempt, outcome, _ in some]
        return work.Results(outcomes, claims, self._key.sign(work.RESULTS, claims))


def _cut_off(failure: Failure, job: work.Assign, streamed: Streamed) -> Failure:
    if failure.kind not in (Kind.CANCELLED, Kind.BROKEN):
        return failure
    return replace(failure, usage=streamed.usage(job.request, job.max_tokens, trio.current_time()))


def _bounded(outcome: Outcome) -> Outcome:
    if isinstance(outcome, Failure):
        return replace(outcome, message=outcome.message[: work.MAX_FAILURE_CHARS])
    if len(outcome.text) > MAX_REPLY_BYTES:
        why = f"the reply is over the limit of {MAX_REPLY_BYTES:,} bytes"
        return Failure(Kind.CUT_SHORT, why, outcome.usage)
    return outcome
