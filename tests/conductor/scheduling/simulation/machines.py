"""Workers' machines, their links to the conductor, and all that goes wrong with both."""

from frlm_conductor.scheduling.fleet import Worker
from frlm_conductor.scheduling.scheduler import REPORTABLE
from frlm_protocol.calls import Failure, Kind, ModelInfo, Reply, Usage
from frlm_protocol.work import HEARTBEAT_S, Offer, Served
from tests.conductor.scheduling.simulation.world import STORM_S

# A failed account is for good, so it is kept rare.
FAILURES = [kind for kind in REPORTABLE if kind is not Kind.ACCOUNT] * 8 + [Kind.ACCOUNT]


class Machine:
    """A mainstay comes back from every crash. Any other machine may be gone for good."""

    def __init__(self, world, name, *, slots, seats, mainstay=False, mishaps=5):
        random = world.random
        self.world, self.name, self.slots, self.seats = world, name, slots, seats
        self.mainstay = mainstay
        self.venue = random.choice(["edge", "datacenter"])
        self.latency_s = random.choice([0.05, 0.2, 2.0])
        self.failure_rate = random.choice([0, 0.1, 0.9])
        window = random.choice([1024, 3000, 8192])
        models = ["usual"] if mainstay else random.choice([["usual"], ["rare"], ["usual", "rare"]])
        self.models = [
            ModelInfo(model, model, window, pool_tokens=random.choice([None, window]))
            for model in models
        ]
        self.link = None
        world.after(random.uniform(0, 2), self._boot)
        for _ in range(random.randint(0, mishaps)):
            mishap = random.choice([self._crash, self._partition, self._resize, self._pause])
            world.after(random.uniform(2, STORM_S), mishap)

    def _boot(self):
        # The conductor may learn of a crash only when the machine is back.
        if self.link:
            self.link.close()
        self.link = Link(self)

    def _crash(self):
        world, link = self.world, self.link
        if not link or not link.alive:
            return
        link.alive = False
        for_good = not self.mainstay and world.chance(0.3)
        world.after(world.random.choice([0, 6]), link.hang_up, for_good)
        if not for_good:
            world.after(world.random.uniform(0, 8), self._boot)

    def _partition(self):
        self.link.cut_until = self.world.now + self.world.random.uniform(1, 12)

    def _resize(self):
        self.slots = self.world.random.randint(1, self.slots + 2)
        self.link.send(self.link.offer)

    def _pause(self):
        self.link.send(self.link.set_paused, "in use")
        self.world.after(
            self.world.random.uniform(1, 8), self.link.send, self.link.set_paused, None
        )


class Link:
    """One connection. What is sent on it is late, out of order, and sometimes doubled."""

    def __init__(self, machine):
        self.machine, self.world = machine, machine.world
        self.worker = Worker(machine.name, machine.name, "operator", machine.venue, True)
        self.alive = True
        self.cut_until = 0.0
        self.slots, self.paused = 0, None  # as the conductor was last told
        self._working = set()
        self.world.links[self.worker] = self
        self.world.scheduler.join(self.worker, self.world.now)
        self.world.seats.open(machine.name, machine.seats)
        self.offer()
        self._beat()

    def offer(self):
        self.slots = self.machine.slots
        served = tuple(Served(info, self.slots) for info in self.machine.models)
        self.world.scheduler.offer(self.worker, Offer(served, paused=self.paused))

    def set_paused(self, reason):
        self.paused = reason
        # Messages overtake each other here, so each pause also brings its own end.
        if reason:
            self.world.after(10, self.send, self.set_paused, None)
        self.offer()

    def assign(self, attempt):
        world = self.world
        self._working.add(attempt.id)
        if world.stormy and world.chance(0.03):
            return  # the model hangs
        usage = Usage(attempt.job.size_bytes // 4, attempt.cap // 2)
        outcome = Reply(attempt.job.request.prompt, usage)
        if world.stormy and world.chance(self.machine.failure_rate):
            retry_after_s = world.random.choice([None, 2.0])
            outcome = Failure(world.random.choice(FAILURES), "failed", retry_after_s=retry_after_s)
        taken_s = self.machine.latency_s * world.random.uniform(0.5, 1.5)
        world.after(taken_s, self._finish, attempt.id, outcome)

    def recall(self, attempt):
        if self.world.chance(0.5):  # or else it crosses with the result
            self._working.discard(attempt.id)

    def send(self, action, *arguments):
        if self.alive:
            world = self.world
            delay_s = max(0, self.cut_until - world.now) + world.random.uniform(0, 0.05)
            world.after(delay_s, self._receive, action, arguments)

    def hang_up(self, for_good):
        if self.worker in self.world.links:
            self.world.scheduler.leave(self.worker, self.world.now, for_good=for_good)
            self.close()

    def close(self):
        if self.world.links.pop(self.worker, None):
            self.world.seats.close(self.machine.name)
            for session in list(self.world.sessions.values()):
                if session.guest.host == self.machine.name:
                    session.end()

    def _beat(self):
        if self.alive:
            self.send(lambda: None)
            self.world.after(HEARTBEAT_S, self._beat)

    def _finish(self, attempt_id, outcome):
        if attempt_id in self._working:
            self.send(self._report, attempt_id, outcome)
            if self.world.chance(0.1):
                self.world.after(self.world.random.uniform(0, 5), self._finish, attempt_id, outcome)

    def _receive(self, action, arguments):
        if self.worker in self.world.links:
            self.world.scheduler.heard(self.worker, self.world.now)
            action(*arguments)

    def _report(self, attempt_id, outcome):
        """As the dispatcher does, this asks the scheduler whether the attempt is still open."""
        if attempt := self.world.scheduler.attempts.get(attempt_id):
            self.world.scheduler.report(attempt, outcome, self.world.now)
