"""Carries out the scheduler's commands, and brings it the workers' signed results."""

import random
from collections.abc import Callable
from functools import partial
from typing import Protocol

import msgspec
import trio
from msgspec import Struct

from frlm_conductor.nodes.meter import Meter
from frlm_conductor.scheduling.fleet import Worker
from frlm_conductor.scheduling.jobs import Abandoned, Attempt, Charged, Ended, Job, Settled, Started
from frlm_conductor.scheduling.scheduler import REPORTABLE, Scheduler
from frlm_protocol import work
from frlm_protocol.answers import read_answer
from frlm_protocol.attestations import Attestation, check_digest
from frlm_protocol.calls import MAX_REPLY_BYTES, Failure, Kind, Outcome, Reply
from frlm_protocol.channel import Channel
from frlm_protocol.checks import Check
from frlm_protocol.errors import ProtocolError
from frlm_protocol.identity import verify
from frlm_traces.tracing import Span

TICK_S = 0.1
_WORKERS_PER_TURN = 8
_NOT_MASKED = Failure(Kind.REFUSED, "it had not been masked, so it was not sent")

WorkerChannel = Channel[work.FromWorker, work.ToWorker]


class AttemptLog(Protocol):
    """Where a run's attempts are written down."""

    def attempt_started(self, attempt: Attempt, parent: Span, send: Callable[[], None]) -> None:
        """Calls `send` once a crash could no longer hide what the attempt may cost."""

    def attempt_reported(
        self, attempt: Attempt, outcome: Outcome, results: work.Results, key: str, first: Attempt
    ) -> None: ...
    def attempt_ended(self, attempt: Attempt, outcome: Outcome) -> None: ...


class JobContext(Struct):
    """What the scheduler need not know about a job."""

    digest: bytes  # of the request as it is sent
    parent: Span
    log: AttemptLog
    on_settled: Callable[[Outcome, Attempt | None], None]
    abandon: Callable[[str], None]
    check: Check | None = None
    unmask: Callable[[str], str | Failure] | None = None  # reads a reply, if the job is masked


class Dispatcher:
    def __init__(self, conductor: str) -> None:
        self.scheduler = Scheduler(random.SystemRandom())
        self.channels: dict[Worker, WorkerChannel] = {}
        self.meter = Meter()
        self.ticks = 0  # goes up for as long as the loop turns
        # trio runs all ready tasks a step at a time, so workers that answer together would all
        # wait for the last of them, and then answer together again.
        self.turnstile = trio.Semaphore(_WORKERS_PER_TURN)
        self._conductor = conductor
        self._contexts: dict[Job, JobContext] = {}
        self._unsent: set[Attempt] = set()
        self._uncharged: dict[Attempt, tuple[AttemptLog, Outcome]] = {}
        self._stirred = trio.Event()

    def submit(self, job: Job, context: JobContext) -> None:
        self._contexts[job] = context
        self.scheduler.submit(job, trio.current_time())
        self.stir()

    def hold(self, job: Job, context: JobContext) -> None:
        """The job can be cancelled from now on, but goes nowhere until it is submitted."""
        self._contexts[job] = context

    def promote(self, job: Job) -> None:
        self.scheduler.promote(job, trio.current_time())
        self.stir()

    def cancel(self, job: Job, failure: Failure) -> None:
        self.scheduler.cancel(job, failure, trio.current_time())
        self.stir()

    def take(self, worker: Worker, key: str, results: work.Results) -> None:
        """Raises ProtocolError. A result for an attempt that has ended tells only its usage."""
        claims = list(work.each_claim(results.claims))
        if len(claims) != len(results.outcomes) or not verify(
            key, work.RESULTS, results.claims, results.signature
        ):
            raise ProtocolError("the signature on its results is not valid")
        now = trio.current_time()
        signed_in: dict[AttemptLog, Attempt] = {}  # one signature may cover several runs' results
        for (attempt_id, outcome), claim in zip(results.outcomes, claims, strict=True):
            if (
                attempt := self.scheduler.recalled.get(attempt_id)
            ) and attempt.lane.worker is worker:
                self.scheduler.report_recalled(attempt, outcome, now)
            attempt = self.scheduler.attempts.get(attempt_id)
            if attempt is None or attempt.lane.worker is not worker or not attempt.span_id:
                continue
            context = self._contexts[attempt.job]
            if claim != work.claim(self._conductor, attempt_id, context.digest, outcome):
                raise ProtocolError("a result is not the one that it signed for this request")
            _check_bounds(outcome)
            first = signed_in.setdefault(context.log, attempt)
            context.log.attempt_reported(attempt, outcome, results, key, first)
            self.scheduler.report(attempt, self._read(attempt, outcome, key), now)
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

    def reconsider(self, operator: str) -> None:
        """Its quarantine may have begun or ended."""
        for worker in self.scheduler.fleet.workers.values():
            if worker.operator == operator:
                self.scheduler.reconsider(worker, trio.current_time())
        self.stir()

    async def await_reports(self, run: str) -> None:
        """Until the workers have said what the run's recalled attempts used, or it is too late."""
        while any(attempt.job.route.run == run for attempt in self._uncharged):
            await trio.sleep(0.005)

    def forget(self, run: str) -> None:
        self.scheduler.forget(run, trio.current_time())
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
                self.ticks += 1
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
                    case Charged(attempt):
                        self._record_end(attempt, *self._uncharged.pop(attempt))
                    case Settled(job, outcome, attempt):
                        self._contexts.pop(job).on_settled(outcome, attempt)
                    case Abandoned(job, reason):
                        self._contexts[job].abandon(reason)

    def _start(self, attempt: Attempt) -> None:
        context = self._contexts[attempt.job]
        self._unsent.add(attempt)
        context.log.attempt_started(attempt, context.parent, partial(self._send, attempt, context))

    def _send(self, attempt: Attempt, context: JobContext) -> None:
        if attempt in self._unsent and attempt.id in self.scheduler.attempts:
            self._unsent.remove(attempt)
            lane, request = attempt.lane, attempt.job.request
            # No request leaves anywhere else, so no later change can let one out by oversight.
            if attempt.job.route.masks and not (context.unmask or lane.is_private):
                self.cancel(attempt.job, _NOT_MASKED)
                return
            self._post(
                lane.worker,
                work.Assign(
                    attempt.id, lane.index, request, attempt.cap, context.check, attempt.waits
                ),
            )

    def _end(self, ended: Ended) -> None:
        attempt, outcome, now = ended.attempt, ended.outcome, trio.current_time()
        if attempt in self._unsent:
            self._unsent.remove(attempt)
            if attempt.id in self.scheduler.recalled:
                self.scheduler.report_recalled(attempt, Failure(Kind.CANCELLED, "never sent"), now)
        elif ended.recall:
            self._post(attempt.lane.worker, work.Recall(attempt.id))
        log = self._contexts[attempt.job].log
        if ended.charged:
            self._record_end(attempt, log, outcome)
        else:
            self._uncharged[attempt] = log, outcome

    def _record_end(self, attempt: Attempt, log: AttemptLog, outcome: Outcome) -> None:
        self.meter.note(attempt, outcome, trio.current_time())
        log.attempt_ended(attempt, outcome)

    def _read(self, attempt: Attempt, outcome: Outcome, key: str) -> Outcome:
        """Gives the label or value that a raw reply means."""
        if isinstance(outcome, Failure):
            return outcome
        context, raw = self._contexts[attempt.job], outcome.text.encode()
        attempt.reply_bytes = len(raw)
        if not outcome.text.strip():
            return Failure(Kind.BROKEN, "the reply was empty", outcome.usage)
        if context.check:
            about = self._conductor, context.digest.hex(), check_digest(context.check), key
            if _attests(raw, about):
                return outcome
            return Failure(Kind.BROKEN, "its attestation is not of this check", outcome.usage)
        request, text = attempt.job.request, outcome.text
        answer = context.unmask(text) if context.unmask else read_answer(request, text)
        if isinstance(answer, Failure):
            return Failure(answer.kind, answer.message, outcome.usage)
        return Reply(answer, outcome.usage, outcome.confidence)

    def _post(self, worker: Worker, message: work.ToWorker) -> None:
        if channel := self.channels.get(worker):
            channel.post(message)


def _check_bounds(outcome: Outcome) -> None:
    if isinstance(outcome, Reply):
        if len(outcome.text) > MAX_REPLY_BYTES:
            raise ProtocolError(f"a reply is over the limit of {MAX_REPLY_BYTES:,} bytes")
    elif outcome.kind not in REPORTABLE or len(outcome.message) > work.MAX_FAILURE_CHARS:
        raise ProtocolError("a failure is of a kind or size that no worker may report")


def _attests(data: bytes, about: tuple[str, str, str, str]) -> bool:
    try:
        attestation = msgspec.json.decode(data, type=Attestation)
    except msgspec.DecodeError:
        return False
    return msgspec.structs.astuple(attestation.finding)[:4] == about and attestation.is_signed()
