"""A worker's side of its link: takes jobs and sessions from a conductor, and signs the results."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import trio
from msgspec.structs import replace

from frlm_protocol import work
from frlm_protocol.calls import MAX_REPLY_BYTES, Failure, Kind, Outcome, Reply
from frlm_protocol.channel import Channel, open_channel
from frlm_protocol.errors import ProtocolError, Refused
from frlm_protocol.identity import NodeKey
from frlm_protocol.links.link import Link
from frlm_protocol.tasks import background
from frlm_worker.hosting import SEATS, Hosting
from frlm_worker.models.backend import Backend
from frlm_worker.sandbox.sandbox import Sandboxes

log = logging.getLogger("frlm.worker")

DEFAULT_SLOTS = 16
_SIGNED_CHARS = 2**20


@dataclass
class Model:
    backend: Backend
    slots: int
    root: bool = False


class Agent:
    def __init__(
        self, key: NodeKey, conductor: str, models: Sequence[Model], sandboxes: Sandboxes | None
    ) -> None:
        self._key = key
        self._conductor = conductor
        self._models = models
        self._sandboxes = sandboxes
        self._attempts: dict[int, trio.CancelScope] = {}
        self._unsigned: list[tuple[int, Outcome, bytes]] = []
        self._finished = trio.Event()

    async def serve(self, link: Link) -> None:
        """Serves until the link raises. What was in flight is dropped: the conductor moves it."""
        self._unsigned.clear()
        async with open_channel(link, work.ToWorker) as channel, background() as nursery:
            hosting = Hosting(self._sandboxes, channel, nursery)
            served = [work.Served(m.backend.info, m.slots, m.root) for m in self._models]
            channel.post(work.Offer(tuple(served), SEATS if self._sandboxes else 0))
            nursery.start_soon(self._keep_reporting, channel)
            while True:
                for message in await channel.receive():
                    match message:
                        case work.Assign():
                            if message.model >= len(self._models):
                                raise ProtocolError("a job names a model that was not offered")
                            self._attempts[message.attempt] = trio.CancelScope()
                            nursery.start_soon(self._attempt, message)
                        case work.Recall(attempt):
                            if attempt in self._attempts:
                                self._attempts[attempt].cancel()
                        case work.Dismiss(reason):
                            raise Refused(reason)
                        case _:
                            hosting.take(message)

    async def _attempt(self, job: work.Assign) -> None:
        try:
            with self._attempts[job.attempt]:
                outcome = _bounded(await self._complete(job))
                claim = work.claim(self._conductor, job.attempt, job.request.digest(), outcome)
                self._unsigned.append((job.attempt, outcome, claim))
                self._finished.set()
        finally:
            self._attempts.pop(job.attempt, None)

    async def _complete(self, job: work.Assign) -> Outcome:
        request = replace(job.request, max_tokens=job.max_tokens)
        try:
            return await self._models[job.model].backend.complete(request)
        except Exception as error:
            # One prompt that trips a backend must not take the worker's other jobs with it.
            log.exception("a model's backend failed")
            return Failure(Kind.BROKEN, f"the worker's backend failed: {error!r}")

    async def _keep_reporting(self, channel: Channel[work.ToWorker, work.FromWorker]) -> None:
        while True:
            with trio.move_on_after(work.HEARTBEAT_S):
                await self._finished.wait()
            self._finished = trio.Event()
            if not self._unsigned:
                channel.post(work.Heartbeat())
            while self._unsigned:
                channel.post(self._sign_some())
            await channel.drained()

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


def _bounded(outcome: Outcome) -> Outcome:
    if isinstance(outcome, Failure):
        return replace(outcome, message=outcome.message[: work.MAX_FAILURE_CHARS])
    if len(outcome.text) > MAX_REPLY_BYTES:
        why = f"the reply is over the limit of {MAX_REPLY_BYTES:,} bytes"
        return Failure(Kind.CUT_SHORT, why, outcome.usage)
    return outcome
