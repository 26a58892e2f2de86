"""Carries out the scheduler's commands, and brings it the workers' signed results."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import trio

from frlm_conductor.money.account import Account
from frlm_conductor.nodes.meter import Meter
from frlm_conductor.scheduling.fleet import Worker
from frlm_conductor.scheduling.jobs import Abandoned, Attempt, Ended, Job, Settled, Started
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

WorkerChannel = Channel[work.FromWorker, work.ToWorker]


@dataclass(slots=True)
class Errand:
    """What the scheduler need not know about a job."""

    digest: bytes
    span: Span
    account: Account
    abandon: Callable[[str], None]
    # Whoever is given a reply here issues its attempt's receipt, once the checks are done.
    on_settled: Callable[[Outcome, Attempt | None], None]
    check: Check | None = None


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
        signed_in: dict[Account, Span] = {}  # one signature may cover several runs' results
        for (attempt_id, outcome), claim in zip(results.outcomes, claims, strict=True):
            attempt = self.scheduler.attempts.get(attempt_id)
            if attempt is None or attempt.lane.worker is not worker or attempt not in self._spans:
                continue
            errand = self._errands[attempt.job]
            if claim != work.claim(self._conductor, attempt_id, errand.digest, outcome):
                raise ProtocolError("a result is not the one that it signed for this request")
            _check_bounds(outcome)
            span = self._spans[attempt]
            if signed_in.setdefault(errand.account, span) is span:
                span.payloads.update(claims=results.claims, signature=results.signature)
                span.set({"frlm.worker.key": key, "frlm.conductor": self._conductor})
            span.set({"frlm.signed_in": signed_in[errand.account].id})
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

    def bar(self, operator: str) -> None:
        for worker in self.scheduler.fleet.workers.values():
            if worker.operator == operator:
                self.scheduler.bar(worker, trio.current_time())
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
                    case Settled(job, outcome, attempt):
                        self._errands.pop(job).on_settled(outcome, attempt)
                    case Abandoned(job, reason):
                        self._errands[job].abandon(reason)

    def _start(self, attempt: Attempt) -> None:
        job, lane, worker = attempt.job, attempt.lane, attempt.lane.worker
        errand = self._errands[job]
        self._post(
            worker, work.Assign(attempt.id, lane.index, job.request, attempt.cap, errand.check)
        )
        errand.account.sent_to(lane)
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
        if worker.validator:
            attributes["frlm.validator"] = True
        span = self._spans[attempt] = errand.span.child("SubQuery.Execute", attributes)
        attempt.span_id = span.id
        if attempt.reserved_nanos:
            span.event("Budget.Reserve", {"frlm.cost_nanos": attempt.reserved_nanos})

    def _end(self, ended: Ended) -> None:
        attempt, outcome, usage = ended.attempt, ended.outcome, ended.attempt.usage
        self.meter.note(attempt, outcome, trio.current_time())
        if ended.recall:
            self._post(attempt.lane.worker, work.Recall(attempt.id))
        span, account = self._spans.pop(attempt), self._errands[attempt.job].account
        if isinstance(outcome, Reply) or usage.input_tokens or usage.output_tokens:
            account.spend(attempt)
            figures = {
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
            }
            if usage.estimated:
                figures["frlm.usage.estimated"] = True
            if usage != outcome.usage:
                figures["frlm.claimed.input_tokens"] = outcome.usage.input_tokens
                figures["frlm.claimed.output_tokens"] = outcome.usage.output_tokens
            if attempt.cost_nanos:
                figures["frlm.cost_nanos"] = attempt.cost_nanos
            span.set(figures)
        if attempt.reserved_nanos:
            span.event("Budget.Settle", {"frlm.cost_nanos": attempt.cost_nanos})
        if isinstance(outcome, Reply):
            span.end()
        else:
            account.issue(attempt, payable=False)
            span.set({"error.type": outcome.kind.value})
            span.end(outcome.message)

    def _read(self, attempt: Attempt, outcome: Outcome, key: str) -> Outcome:
        """Keeps the raw reply in the trace, and gives the label or value that it means."""
        if isinstance(outcome, Failure):
            return outcome
        span, errand = self._spans[attempt], self._errands[attempt.job]
        span.payloads["reply"] = raw = outcome.text.encode()
        attempt.reply_bytes = len(raw)
        if outcome.confidence is not None:
            span.set({"frlm.confidence": outcome.confidence})
        if (origin := outcome.origin) and attempt.lane.worker.buyer:
            span.set({"frlm.nostr.provider": origin.provider, "frlm.nostr.event": origin.event})
        if not outcome.text.strip():
            return Failure(Kind.BROKEN, "the reply was empty", outcome.usage)
        if errand.check:
            about = self._conductor, errand.digest.hex(), check_digest(errand.check), key
            if _attests(raw, about):
                return outcome
            return Failure(Kind.BROKEN, "its attestation is not of this check", outcome.usage)
        answer = read_answer(attempt.job.request, outcome.text)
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
