"""One life of the conductor: the real cores, joined as its executor and dispatcher join them."""

import msgspec

from frlm_conductor.runs.calls import Calls, Record, Retract
from frlm_conductor.scheduling.jobs import Charged, Ended, Settled, Started
from frlm_conductor.scheduling.reputation import Reputation
from frlm_conductor.scheduling.sandbox_slots import SandboxSlots
from frlm_conductor.scheduling.scheduler import Scheduler
from frlm_conductor.trust import commands as trust
from frlm_conductor.trust.reputations import Reputations
from frlm_protocol.calls import Failure, Kind

_RECORDS = msgspec.json.Decoder(dict[str, Reputation])


class Conductor:
    def __init__(self, world):
        self.world = world
        self.scheduler = Scheduler(world.random)
        self.calls = Calls()
        self.calls.sandboxes = {}  # a set's order would differ each time that a seed is played
        self.sandbox_slots = SandboxSlots()
        self.reputations = Reputations(_RECORDS.decode(world.saved_reputations))
        for record in self.reputations.records.values():
            record.awaiting = 0
        self.links = {}  # for each worker that is connected
        self.sessions = {}  # for each request for a sandbox
        self.jobs = {}  # for each that has not settled: its call, verification and check
        self._unsent = set()
        self._uncharged = {}

    def save_reputations(self):
        self.world.saved_reputations = msgspec.json.encode(self.reputations.records)

    def take(self, attempt, outcome):
        """A worker's report, which may be late or doubled."""
        if attempt.id in self.scheduler.recalled:
            self.scheduler.report_recalled(attempt, outcome, self.world.now)
        elif attempt.id in self.scheduler.attempts:
            attempt.reply_bytes = 4 * outcome.usage.output_tokens
            self.scheduler.report(attempt, outcome, self.world.now)

    def flush(self):
        while True:
            granted, commands = self.sandbox_slots.grant(), self.scheduler.commands(self.world.now)
            if not granted and not commands:
                return
            for command in commands:
                match command:
                    case Started(attempt):
                        self._start(attempt)
                    case Ended():
                        self._end(command)
                    case Settled(job, outcome, attempt):
                        self._settle(job, outcome, attempt)
                    case Charged(attempt):
                        self._uncharged.pop(attempt).run.journal.charge(attempt)
            for request in granted:
                if request in self.sessions:
                    self.world.tell("granted", request)
                    self.sessions[request].begin()

    def carry_out(self):
        """What `Calls` commands."""
        world, commands = self.world, self.calls.commands
        while commands:
            call, command = commands.popleft()
            match command:
                case trust.Submit(job, _, check):
                    self.jobs[job] = call, call.verification, check
                    world.tell("submitted", job, call)
                    self.scheduler.submit(job, world.now)
                case trust.IssueReceipt(attempt):
                    world.tell("receipt", attempt, call)
                case Record(value):
                    world.note(call, "ends with", value)
                    world.tell("recorded", call, value)
                    call.on_end(call, value)
                case trust.Withdraw(job, failure):
                    self.scheduler.cancel(job, failure, world.now)
                case trust.End(trust.Review(vote, finding=finding)) if vote and finding:
                    world.note(call, "the answer of", vote.operator, "has", finding.status)
                    world.tell("reviewed", call, vote, finding)
                case Retract(unchecked, ids):
                    unchecked.on_retract(ids)
                case trust.TrustChanged(operator):
                    self._reconsider(operator, call)

    def _start(self, attempt):
        call = self.jobs[attempt.job][0]
        self.world.note(call, "attempt", attempt.id % 10_000, "goes to", attempt.lane.worker.name)
        self.world.tell("started", attempt, call)
        self._unsent.add(attempt)
        if attempt.reserved_tokens:
            call.run.journal.reserve(attempt)
            call.run.journal.when_durable(self._send, attempt)
        else:
            self._send(attempt)

    def _send(self, attempt):
        if attempt in self._unsent and attempt.id in self.scheduler.attempts:
            self._unsent.remove(attempt)
            call, _, check = self.jobs[attempt.job]
            self.links[attempt.lane.worker].assign(attempt, call, check)

    def _end(self, ended):
        attempt, outcome, call = ended.attempt, ended.outcome, self.jobs[ended.attempt.job][0]
        said = outcome.kind if isinstance(outcome, Failure) else outcome.text[:8]
        self.world.note(call, "attempt", attempt.id % 10_000, "ends:", said)
        self.world.tell("ended", attempt, outcome, call)
        if attempt in self._unsent:
            self._unsent.remove(attempt)
            if attempt.id in self.scheduler.recalled:
                self.take(attempt, Failure(Kind.CANCELLED, "never sent"))
        elif ended.recall and attempt.lane.worker in self.links:
            self.links[attempt.lane.worker].recall(attempt)
        if not ended.charged:
            self._uncharged[attempt] = call
        elif attempt.reserved_tokens:
            call.run.journal.charge(attempt)

    def _settle(self, job, outcome, attempt):
        self.world.require(job in self.jobs, "a job settles twice")
        call, verification, _ = self.jobs.pop(job)
        self.world.progressed = max(self.world.progressed, self.world.now)
        self.world.tell("settled", job, outcome, attempt, call)
        self.calls.settled(call, job, outcome, attempt, verification)
        self.carry_out()

    def _reconsider(self, operator, call):
        objection = self.reputations.objection([operator])
        self.world.note(call, objection or f"{operator} is cleared")
        self.world.tell("trust_changed", operator, call)
        for worker in self.scheduler.fleet.workers.values():
            if worker.operator == operator:
                self.scheduler.reconsider(worker, self.world.now)
        if objection:
            self.save_reputations()
            for run in self.world.runs:
                run.mark_if_finished()
