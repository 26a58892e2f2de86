"""Workers' and validators' machines, their links to the conductor, and all that goes wrong."""

import zlib
from dataclasses import dataclass

import msgspec

from frlm_conductor.scheduling.fleet import Worker
from frlm_conductor.scheduling.scheduler import REPORTABLE
from frlm_protocol.attestations import Attestation, Finding
from frlm_protocol.calls import Failure, Kind, Reply, Usage
from frlm_protocol.work import Offer, Served

LABELS = ("0", "1", "2", "3")
# A failed account is for good, so it is kept rare.
FAILURES = [kind for kind in REPORTABLE if kind is not Kind.ACCOUNT] * 8 + [Kind.ACCOUNT]
_BILLED_FAILURES = (Kind.BROKEN, Kind.CUT_SHORT, Kind.INVALID)


def truth(request, offset=0):
    return LABELS[(zlib.crc32(request.prompt.encode()) + offset) % len(LABELS)]


@dataclass(slots=True)
class Stream:
    """What a server bills for. Unless a recall reaches it in time, it runs to its end."""

    call: object
    operator: str
    began: float
    takes_s: float
    input_tokens: int
    output_tokens: int


@dataclass(eq=False)
class Machine:
    """It is an operator of its own."""

    world: object
    name: str
    models: list
    slots: int = 4
    sandboxes: int = 0
    venue: str = "edge"
    trusted: bool = False
    validator: bool = False
    latency_s: float = 0.2
    failure_rate: float = 0  # in the storm
    hang_rate: float = 0  # likewise
    wrong_rate: float = 0
    offset: int = 1  # machines with the same one give the same wrong answers
    answers: int = 0
    link: "Link | None" = None

    def __post_init__(self):
        self.world.machines[self.name] = self

    def boot(self):
        # The conductor may learn of a crash only when the machine is back.
        if self.link:
            self.link.close()
        self.link = Link(self)

    def lose_conductor(self):
        if self.link and self.link.alive:
            self.link.alive = False
            self.world.after(self.world.random.uniform(0, 2), self.boot)

    def answer(self, request, check, model):
        if check:
            status = "passed" if check.answer == truth(request) else "failed"
            finding = Finding("", "", "", "", model, "rerun", status, None, "its own answer")
            return msgspec.json.encode(Attestation(finding, b"")).decode()
        self.answers += 1
        return truth(request, self.offset if self.world.chance(self.wrong_rate) else 0)

    def suffer(self):
        """One mishap. A machine with sandboxes comes back from every crash."""
        if self.link and self.link.alive:
            self.world.random.choice([self._crash, self._partition, self._resize, self._pause])()

    def _crash(self):
        world, link = self.world, self.link
        link.alive = False
        for_good = not self.sandboxes and world.chance(0.3)
        world.after(world.random.choice([0, 6]), link.hang_up, for_good)
        if not for_good:
            world.after(world.random.uniform(0, 8), self.boot)

    def _partition(self):
        self.link.cut_until = self.world.now + self.world.random.uniform(1, 12)

    def _resize(self):
        self.slots = self.world.random.randint(1, self.slots + 2)
        self.link.send(self.link.offer)

    def _pause(self):
        self.link.send(self.link.set_paused, "in use")


class Link:
    """One connection. What is sent on it is late, out of order, and sometimes doubled."""

    def __init__(self, machine):
        self.machine, self.world = machine, machine.world
        self.conductor = conductor = self.world.conductor
        name, trusted = machine.name, machine.trusted
        reputation = conductor.reputations.of(name, trusted=trusted)
        self.worker = Worker(
            name, name, name, machine.venue, trusted, None, machine.validator, reputation
        )
        self.alive, self.joined = True, self.world.now
        self.cut_until = 0.0
        self.slots, self.paused = 0, None  # as the conductor was last told
        self._streams, self._waiting = {}, {}
        conductor.links[self.worker] = self
        conductor.scheduler.join(self.worker, self.world.now)
        if machine.sandboxes:
            conductor.sandbox_slots.open(name, machine.sandboxes)
        self.offer()

    @property
    def connected(self):
        return self.conductor is self.world.conductor and self.worker in self.conductor.links

    @property
    def standby(self):
        return self.slots % 3

    def offer(self):
        self.slots = self.machine.slots
        served = tuple(
            Served(info, self.slots, standby=self.standby) for info in self.machine.models
        )
        self.conductor.scheduler.offer(self.worker, Offer(served, paused=self.paused))
        self._start_waiting()

    def _start_waiting(self):
        while self._waiting and len(self._streams) < self.slots:
            attempt = next(iter(self._waiting))
            self._start(attempt, *self._waiting.pop(attempt))

    def set_paused(self, reason):
        self.paused = reason
        if reason:
            self.world.after(self.world.random.uniform(1, 8), self.send, self.set_paused, None)
        self.offer()

    def beat(self):
        if self.alive and self.world.now >= self.cut_until:
            self.conductor.scheduler.heard(self.worker, self.world.now)

    def assign(self, attempt, call, check):
        if attempt.waits:
            self._waiting[attempt] = call, check
            self._start_waiting()
        else:
            self._start(attempt, call, check)

    def _start(self, attempt, call, check):
        world, machine, random = self.world, self.machine, self.world.random.random
        if not self.alive:
            return
        job, stormy = attempt.job, world.stormy
        # As many as a token for each byte, and a reply that often takes all that it may.
        read = int(job.size_bytes * (0.25 + 0.75 * random())) + 1
        usage = Usage(read, min(attempt.cap, int(attempt.cap * 2 * random()) + 1))
        if stormy and random() < machine.failure_rate:
            kind = world.random.choice(FAILURES)
            usage = usage if kind in _BILLED_FAILURES else Usage()
            outcome = Failure(kind, "failed", usage, retry_after_s=world.random.choice([None, 2.0]))
        else:
            outcome = Reply(machine.answer(job.request, check, attempt.lane.info.identity), usage)
        hangs = stormy and random() < machine.hang_rate
        takes_s = job.timeout_s * 1.2 if hangs else machine.latency_s * (0.5 + random())
        stream = Stream(
            call, machine.name, world.now, takes_s, usage.input_tokens, usage.output_tokens
        )
        self._streams[attempt] = stream
        world.tell("streamed", stream)
        world.after(takes_s, self._finish, attempt, outcome)

    def recall(self, attempt):
        self.world.after(self._delay_s(), self._cut, attempt)

    def send(self, action, *arguments):
        if self.alive:
            self.world.after(self._delay_s(), self._receive, action, arguments)

    def hang_up(self, for_good):
        if self.connected:
            self.conductor.scheduler.leave(self.worker, self.world.now, for_good=for_good)
            self.close()

    def close(self):
        if self.connected:
            conductor, name = self.conductor, self.machine.name
            if self.worker.left is None:
                conductor.scheduler.leave(self.worker, self.world.now)
            del conductor.links[self.worker]
            self._waiting.clear()
            hosted = [each for each in conductor.sessions.values() if each.sandbox.host == name]
            conductor.sandbox_slots.close(name)
            for session in hosted:
                session.execution.run.interrupt()

    def _delay_s(self):
        return max(0, self.cut_until - self.world.now) + 0.05 * self.world.random.random()

    def _finish(self, attempt, outcome):
        if self._streams.pop(attempt, None):
            self.send(self.conductor.take, attempt, outcome)
            if self.world.stormy and self.world.chance(0.1):
                delay_s = self.world.random.uniform(0, 5)
                self.world.after(delay_s, self.send, self.conductor.take, attempt, outcome)
            self._start_waiting()

    def _cut(self, attempt):
        if self._waiting.pop(attempt, None):
            self.send(self.conductor.take, attempt, Failure(Kind.CANCELLED, "recalled"))
        if self.alive and (stream := self._streams.pop(attempt, None)):
            share = min(1, (self.world.now - stream.began) / stream.takes_s)
            stream.output_tokens = int(stream.output_tokens * share)
            usage = Usage(stream.input_tokens, stream.output_tokens)
            self.send(self.conductor.take, attempt, Failure(Kind.CANCELLED, "recalled", usage))
            self._start_waiting()

    def _receive(self, action, arguments):
        if self.connected:
            self.conductor.scheduler.heard(self.worker, self.world.now)
            action(*arguments)
