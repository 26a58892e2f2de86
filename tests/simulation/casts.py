"""The world that a seed stands for."""

from msgspec.structs import replace

from frlm_conductor.scheduling.reputation import PROOF
from frlm_protocol.calls import ModelInfo, Request
from frlm_protocol.checks import Policy
from frlm_protocol.money import FREE, Price, nanos
from frlm_protocol.runs import Options
from tests.simulation.invariants import INVARIANTS
from tests.simulation.machines import LABELS, Machine
from tests.simulation.runs import Ask, Batch, Plan, Run
from tests.simulation.world import World

SEEDS_PER_LARGE = 200
USUAL = ModelInfo("usual", "usual", 8192)
PRICES = [FREE, Price(job=nanos(0.002)), *[Price(input=nanos(5), output=nanos(20))] * 2]
POLICIES = [None] * 4 + [
    *[Policy("redundant", (2, 3))] * 2,
    Policy("redundant", (2, 2)),
    Policy("attested"),
]
_RESCUE_AFTER_S = 20


def cast(seed):
    """Most are small, so that a great many can be played."""
    return small(seed) if seed % SEEDS_PER_LARGE else large(seed)


def small(seed):
    """A handful of calls, among operators whom one more audit may convict."""
    world = World(seed, INVARIANTS, storm_s=2)
    _storm(world, mishaps=1, latencies_s=[0.05, 0.1, 0.2, 1], failure_rates=[0, 0, 0, 0.3])
    for _ in range(1 + world.chance(0.2)):
        _run(world, _plan(world, depth=world.chance(0.15), most_calls=4), size=1)
    return world


def large(seed):
    """Several clients and trees of runs, in a long storm."""
    world = World(seed, INVARIANTS, storm_s=20)
    random = world.random
    _storm(world, mishaps=5, latencies_s=[0.05, 0.2, 2], failure_rates=[0, 0.1, 0.9])
    for _ in range(random.randint(1, 4)):
        depth = random.choice([0, 0, 1, 2, 3])
        _run(world, _plan(world, depth, most_calls=3 if depth else 30), size=10)
    for _ in range(random.randrange(3)):
        world.in_storm(world.freeze, random.choice([1, 3, 5, 3600]))
    return world


def calm(seed, plan, *machines, **options):
    """One run with no limits, and no faults. Each machine is given as its `Machine` fields."""
    world = World(seed, INVARIANTS, storm_s=0)
    for number, fields in enumerate(machines):
        Machine(world, f"m{number}", [USUAL], sandboxes=0 if number else 4, **fields).boot()
    Run(world, "alice", plan, Options(max_calls=10**9, **options), {}).start()
    return world


def one_batch(calls, policy=None):
    asks = [Ask(Request(f"p {number}", labels=LABELS), policy) for number in range(calls)]
    return Plan([Batch(asks, calls)], [])


def _storm(world, mishaps, latencies_s, failure_rates):
    choice = world.random.choice
    kinds = [
        "honest",
        *world.random.choices(["honest", "liar", "colluder"], [4, 1, 3], k=choice([1, 1, 2, 3, 4])),
    ]
    kinds += choice([[], [], ["validator"], ["validator"], ["trusted"]])
    if world.chance(0.2):
        kinds = ["honest", "colluder", "colluder", "validator"]
    for number, kind in enumerate(kinds):
        window = choice([1024, 3000, 8192])
        names = choice([["usual"]] * 6 + [["rare"], ["usual", "rare"]]) if number else ["usual"]
        machine = Machine(
            world,
            f"{kind}{number}",
            [ModelInfo(name, name, window, pool_tokens=choice([None, window])) for name in names],
            slots=choice([1, 2, 4, 8]),
            sandboxes=choice([0, 0, 0, 2]) if number else 4,
            venue=choice(["edge", "datacenter"]),
            trusted=kind in ("trusted", "validator"),
            validator=kind == "validator",
            latency_s=choice(latencies_s),
            failure_rate=choice(failure_rates),
            hang_rate=choice([0, 0, 0.1]),
            wrong_rate={"liar": choice([0.3, 1]), "colluder": 1}.get(kind, 0),
            offset=2 if kind == "liar" else 1,
        )
        if not machine.trusted:
            past = world.conductor.reputations.of(machine.name)
            past.audits = choice([0, 16, 1000])
            past.suspicion, past.doubt = choice([0, 0, PROOF - 1]), choice([0, 0, PROOF - 1])
        if world.chance(0.2):
            world.in_storm(machine.boot)
        else:
            machine.boot()
        for _ in range(choice([0, 0, 0, mishaps])):
            world.in_storm(machine.suffer)
    world.conductor.save_reputations()
    for _ in range(choice([0, 0, 0, 1, 1, 3])):
        world.in_storm(world.crash)
    world.after(world.storm_s + _RESCUE_AFTER_S, _rescue, world)


def _rescue(world):
    """A run whose every worker is gone or caught rightly waits, until its owner adds one."""
    links = world.conductor.links.values()
    workers = [link.worker for link in links if not link.worker.validator]
    if all(worker.reputation.quarantined for worker in workers):
        Machine(world, f"rescuer{len(world.machines)}", [USUAL], trusted=True).boot()
    world.after(_RESCUE_AFTER_S, _rescue, world)


def _plan(world, depth, most_calls):
    batches = []
    for _ in range(1 + world.chance(0.5)):
        policy, size = world.random.choice(POLICIES), world.random.randint(1, most_calls)
        quorum = world.random.randint(1, size) if world.chance(0.25) else size
        asks = [_ask(world, policy, 2 * size) for _ in range(size)]
        if not batches and world.chance(0.15):  # no audit stops these, so a lie may be used
            asks = [Ask(replace(ask.request, temperature=1.0)) for ask in asks]
        batches.append(Batch(asks, quorum))
    children = [_plan(world, depth - 1, most_calls // 2 + 1) for _ in range(2 * bool(depth))]
    return Plan(batches, children, int(depth))


def _ask(world, policy, prompts):
    """There are few enough prompts for some to be asked twice at once."""
    prompt, choice = f"p {world.random.randrange(prompts)}", world.random.choice
    if world.chance(0.8):
        return Ask(Request(prompt, labels=LABELS), policy)
    request = Request(
        prompt,
        "x" * choice([10, 10, 2800, 10_000, 36_000]),
        model=choice([None, None, "rare"]),
        labels=LABELS,
        max_tokens=choice([None, 50]),
        temperature=choice([None, None, 0.0, 1.0]),
    )
    return Ask(request, policy, choice([None, None, "datacenter"]))


def _run(world, plan, size):
    choice = world.random.choice
    options = Options(
        query_timeout=choice([1.5, 5]),
        timeout=choice([None] * 5 + [world.random.uniform(0.05, world.storm_s)]),
        max_calls=choice([3 * size, 5 * size, 10**6, 10**6, 10**6]),
        max_cost=choice([0.012, 0.03, 0.06, 10, 10]) * size,
        max_total_tokens=choice([None] * 5 + [2000 * size]),
        max_query_cost=choice([None] * 5 + [0.015]),
        max_provider_cost=choice([()] * 5 + [(f"honest0={0.01 * size}",)]),
        audit=choice([0.03, 0.03, 0.03, 0.5, 1.0, 0.0]),
    )
    prices = {name: choice(PRICES) for name in world.machines}
    run = Run(world, choice(["alice", "bob"]), plan, options, prices, resumes=choice([0, 1]))
    world.after(world.random.uniform(0, world.storm_s / 4), run.start)
    if world.chance(0.15):
        world.in_storm(run.interrupt)
