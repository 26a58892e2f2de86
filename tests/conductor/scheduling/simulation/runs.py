"""Runs: trees of sessions, each of which holds a seat until its calls and children are done."""

from dataclasses import dataclass

from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.jobs import Job
from frlm_conductor.scheduling.sandbox_slots import SandboxRequest
from frlm_protocol.calls import Failure, Kind, Request

CANCELLED = Failure(Kind.CANCELLED, "its session ended")


@dataclass
class Plan:
    routes: list[Route]
    depth: int
    fan_out: int
    calls: int  # by each session


def routes_of(client, run):
    """Only the first waits for a worker that nobody has seen, as only the mainstay is sure."""
    return [
        Route(client, run, 0.0),
        Route(client, run, 0.0, model="rare", patient=False),
        Route(client, run, 0.0, venues=("datacenter",), patient=False),
    ]


class Session:
    def __init__(self, world, plan, parent=None):
        self.world, self.plan, self.parent = world, plan, parent
        depth = parent.guest.depth + 1 if parent else 0
        self.guest = SandboxRequest(depth, plan.depth - depth, id(plan))
        self._jobs, self._children = {}, {}
        world.sessions[self.guest] = self
        world.seats.request(self.guest)

    @property
    def over(self):
        return self.guest not in self.world.sessions

    def begin(self):
        for _ in range(self.plan.calls):
            job = self._ask()
            if self.world.stormy and self.world.chance(0.05):
                self.world.after(self.world.random.uniform(0, 5), self._cancel, job)
        if self.world.stormy and self.world.chance(0.2):
            apart = {}
            for _ in range(self.world.random.choice([2, 3])):
                self._ask(apart)
        for _ in range(self.plan.fan_out if self.guest.depths_below else 0):
            self._children[Session(self.world, self.plan, self)] = None

    def settled(self, job):
        del self._jobs[job]
        self._end_if_done()

    def end(self):
        """Whatever it still waits for ends with it."""
        if self.over:
            return
        del self.world.sessions[self.guest]
        self.world.seats.release(self.guest)
        for job in self._jobs:
            self._cancel(job)
        for child in list(self._children):
            child.end()
        if self.parent:
            del self.parent._children[self]
            self.parent._end_if_done()
        else:
            self.world.scheduler.forget(self.plan.routes[0].run, self.world.now)

    def _end_if_done(self):
        if not self._jobs and not self._children:
            self.end()

    def _ask(self, apart=None):
        world, random = self.world, self.world.random
        usual, *others = self.plan.routes
        route = random.choice(others) if others and world.chance(0.2) else usual
        request = Request(f"call {len(world.histories)}", max_tokens=random.choice([None, 50]))
        tokens = random.choice([700, 2500, 9000]) if world.chance(0.2) else 100
        budget = world.purse_for(route)
        job = Job(route, request, tokens, random.choice([5, 30]), 4 * tokens, budget, apart)
        self._jobs[job] = None
        world.callers[job] = self
        world.note(job, f"{route.run} submits {request.prompt}, of {tokens} tokens")
        world.scheduler.submit(job, world.now)
        return job

    def _cancel(self, job):
        self.world.note(job, "is cancelled")
        self.world.scheduler.cancel(job, CANCELLED, self.world.now)
