"""Carries out the scheduler's commands, and brings it the workers' signed results."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import trio

from frlm_conductor.scheduling.fleet import Worker
from frlm_conductor.scheduling.jobs import Abandoned, Attempt, Ended, Job, Settled, Started
from frlm_conductor.scheduling.scheduler import REPORTABLE, Scheduler
from frlm_protocol import work
from frlm_protocol.answers import read_answer
from frlm_protocol.calls import MAX_REPLY_BYTES, Failure, Kind, Outcome, Reply, Usage
from frlm_protocol.channel import Channel
from frlm_protocol.errors import ProtocolError
from frlm_protocol.identity import verify
from frlm_traces.tracing import Span

TICK_S = 0.1

WorkerChannel = Channel[work.FromWorker, work.ToWorker]


class Payer(Protocol):
    """The run that a job belongs to."""

    def spend(self, usage: Usage) -> None: ...

    def abandon(self, reason: str) -> None: ...


@dataclass(slots=True)
class Errand:
    """What the scheduler need not know about a job."""

    digest: bytes
    span: Span
    payer: Payer
    on_settled: Callable[[Outcome, Attempt | None], None]


class Dispatcher:
    def __init__(self, conductor: str) -> None:
        self.scheduler = Scheduler(random.SystemRandom())
        self.channels: dict[Worker, WorkerChannel] = {}
        self._conductor = conductor
        self._errands: dict[Job, Errand] = {}
        self._spans: dict[Attempt, Span] = {}
        self._stirred = trio.Event()

    def submit(self, job: Job, errand: Errand) -> None:
        self._errands[job] = errand
        self.scheduler.submit(job, trio.current_time())
        self.stir()

    def cancel(self, job: Job, failure: Failure) -> None:
        self.scheduler.cancel(job, failure, trio.current_time())
        self.stir()

    def take(self, worker: Worker, key: str, results: work.Results) -> None:
        """Raises ProtocolError. A result for an attempt that has ended changes nothing."""
        claims = list(work.each_claim(results.claims))
        if len(claims) != len(results.outcomes) or not verify(
            key, work.RESULTS, results.claims, results.signature
        ):
            raise ProtocolError("the signature on its results is not valid")
        now = trio.current_time()
        signed_in: Span | None = None
        for (attempt_id, outcome), claim in zip(results.outcomes, claims, strict=True):
            attempt = self.scheduler.attempts.get(attempt_id)
            if attempt is None or attempt.lane.worker is not worker or attempt not in self._spans:
                continue
            digest = self._errands[attempt.job].digest
            if claim != work.claim(self._conductor, attempt_id, digest, outcome):
                raise ProtocolError("a result is not the one that it signed for this request")
            _check_bounds(outcome)
            span = self._spans[attempt]
            if signed_in is None:
                signed_in = span
                span.payloads.update(claims=results.claims, signature=results.signature)
                span.set({"frlm.worker.key": key})
            span.set({"frlm.signed_in": signed_in.id})
            self.scheduler.report(attempt, _read(attempt, outcome, span), now)
        self.stir()

    def dismiss(self, operator: str, reason: str) -> None:
        """Sends an operator's workers away. Nothing more that they say is taken."""
        for worker in list(self.scheduler.fleet.workers.values()):
            if worker.operator == operator:
                self.scheduler.leave(worker, trio.current_time(), for_good=True)
                if channel := self.channels.get(worker):
                    channel.post(work.Dismiss(reason))
                    channel.close()
        self.flush()

    def stir(self) -> None:
        """Has the scheduler's commands carried out soon, along with any that follow."""
        self._stirred.set()

    async def keep_dispatching(self) -> None:
        next_tick = trio.current_time()
        while True:
            with trio.move_on_at(next_tick):
                await self._stirred.wait()
            self._stirred = trio.Event()
            if (now := trio.current_time()) >= next_tick:
                self.scheduler.tick(now)
                next_tick = now + TICK_S
            self.flush()

    def flush(self) -> None:
        while commands := self.scheduler.commands(trio.current_time()):
            for command in commands:
                match command:
                    case Started(attempt):
                        self._start(attempt)
                    case Ended():
                        self._end(command)
                    case Settled(job, outcome, attempt):
                        self._errands.pop(job).on_settled(outcome, attempt)
                    case Abandoned(job, reason):
                        self._errands[job].payer.abandon(reason)

    def _start(self, attempt: Attempt) -> None:
        lane, worker = attempt.lane, attempt.lane.worker
        self._post(worker, work.Assign(attempt.id, lane.index, attempt.job.request, attempt.cap))
        attributes: dict[str, str | int] = {
            "frlm.attempt": attempt.id,
            "frlm.worker.id": worker.id,
            "frlm.worker.name": worker.name,
            "frlm.operator": worker.operator,
            "frlm.venue": worker.venue,
            "gen_ai.request.model": lane.info.identity,
            "gen_ai.request.max_tokens": attempt.cap,
        }
        if lane.info.server:
            attributes["server.address"] = lane.info.server
        if attempt.hedge:
            attributes["frlm.hedge"] = True
        self._spans[attempt] = self._errands[attempt.job].span.child("SubQuery.Execute", attributes)

    def _end(self, ended: Ended) -> None:
        attempt, outcome, usage = ended.attempt, ended.outcome, ended.outcome.usage
        if ended.recall:
            self._post(attempt.lane.worker, work.Recall(attempt.id))
        span = self._spans.pop(attempt)
        if isinstance(outcome, Reply) or usage.input_tokens or usage.output_tokens:
            self._errands[attempt.job].payer.spend(usage)
            span.set(
                {
                    "gen_ai.usage.input_tokens": usage.input_tokens,
                    "gen_ai.usage.output_tokens": usage.output_tokens,
                }
            )
            if usage.estimated:
                span.set({"frlm.usage.estimated": True})
        if isinstance(outcome, Reply):
            span.end()
        else:
            span.set({"error.type": outcome.kind.value})
            span.end(outcome.message)

    def _post(self, worker: Worker, message: work.ToWorker) -> None:
        if channel := self.channels.get(worker):
            channel.post(message)


def _check_bounds(outcome: Outcome) -> None:
    if isinstance(outcome, Reply):
        if len(outcome.text) > MAX_REPLY_BYTES:
            raise ProtocolError(f"a reply is over the limit of {MAX_REPLY_BYTES:,} bytes")
    elif outcome.kind not in REPORTABLE or len(outcome.message) > work.MAX_FAILURE_CHARS:
        raise ProtocolError("a failure is of a kind or size that no worker may report")


def _read(attempt: Attempt, outcome: Outcome, span: Span) -> Outcome:
    """Keeps the raw reply in the trace, and gives the label or value that it means."""
    if isinstance(outcome, Failure):
        return outcome
    span.payloads["reply"] = outcome.text.encode()
    if outcome.confidence is not None:
        span.set({"frlm.confidence": outcome.confidence})
    if not outcome.text.strip():
        return Failure(Kind.BROKEN, "the reply was empty", outcome.usage)
    answer = read_answer(attempt.job.request, outcome.text)
    if isinstance(answer, Failure):
        return Failure(answer.kind, answer.message, outcome.usage)
    return Reply(answer, outcome.usage, outcome.confidence)
