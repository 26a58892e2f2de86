"""The worlds that a seed stands for."""

from tests.conductor.scheduling.simulation.invariants import INVARIANTS
from tests.conductor.scheduling.simulation.machines import Machine
from tests.conductor.scheduling.simulation.runs import Plan, Session, routes_of
from tests.conductor.scheduling.simulation.world import STORM_S, World


def swarm(seed):
    """A few machines, clients and runs, in a storm of faults."""
    world = World(seed, INVARIANTS)
    random = world.random
    Machine(world, "mainstay", slots=random.randint(1, 4), seats=4, mainstay=True)
    for number in range(random.randrange(5)):
        seats = random.choice([0, 0, 2, 4])
        Machine(world, f"spare{number}", slots=random.randint(1, 8), seats=seats)
    for number in range(random.randint(1, 5)):
        routes = routes_of(random.choice(["alice", "bob"]), f"run{number}")
        depth = random.choice([0, 0, 1, 2, 3])
        plan = Plan(routes, depth, 2, random.randint(1, 4 if depth else 60))
        world.after(random.uniform(0, STORM_S / 2), _start, world, plan)
    for _ in range(random.randrange(3)):
        world.after(random.uniform(3, STORM_S), world.freeze, random.choice([1, 3, 5, 3600]))
    return world


def deep_tree(seed):
    """Fan-out 20 at depth 3, on 4 slots and 4 seats. Its own host stays up, so all of it runs."""
    world = World(seed, INVARIANTS)
    host = Machine(world, "host", slots=4, seats=4, mainstay=True, mishaps=0)
    host.latency_s = 0.02
    Session(world, Plan(routes_of("alice", "run")[:1], depth=3, fan_out=20, calls=1))
    return world


def _start(world, plan):
    root = Session(world, plan)
    if world.chance(0.15):
        world.after(world.random.uniform(0, STORM_S), root.end)
