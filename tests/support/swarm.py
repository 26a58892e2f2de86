"""A batch whose every answer can be checked, and ways to watch a swarm of real processes do it."""

from tests.support.cli import wait_until

_BATCH = """\
replies = llm_query_batched([f"{tag} {{n}}" for n in range({size})])
FINAL([reply or None for reply in replies])
"""


def batch(machine, size, tag="p"):
    """Writes the program, and gives its name."""
    return machine.write(f"{tag}-{size}.py", _BATCH.format(size=size, tag=tag))


def echoes(size, tag="p"):
    return [f"{tag} {n}" for n in range(size)]


def workers(machine):
    return {worker["name"]: worker for worker in machine.json("status")["workers"]}


def start_workers(machine, specs, *options, code=None):
    """Starts a worker for each name and model spec, all at once, and waits until they join."""
    code = code or machine.invite("--uses", len(specs))
    started = {
        name: machine.start("worker", code, "--name", name, "--model", spec, *options)
        for name, spec in specs.items()
    }
    return {name: process.wait_for("has joined") for name, process in started.items()}


def wait_for_done(machine, count):
    """Waits until the newest live run has this many sub-queries answered."""
    wait_until(lambda: [run["done"] for run in machine.json("status")["runs"][:1]] >= [count])
