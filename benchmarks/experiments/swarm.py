"""The set-ups, each a fresh conductor with its nodes, and how one task is run on them."""

import json
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from threading import Event

from benchmarks.experiments.scoring import Task
from benchmarks.experiments.traces import read_trace
from frlm_worker.models.specs import parse_spec
from tests.support.cli import Machine, Process, wait_until

PROGRAMS = Path(__file__).with_name("programs.py").read_text(encoding="utf-8")
JOIN_TIMEOUT_S = 1800  # a model may have to be downloaded
TASK_TIMEOUT_S = 7200
CODE_TIMEOUT_S = 10
_PASSED_ON = ("OPENAI_", "ANTHROPIC_", "OLLAMA_", "FRLM_API_KEY")
_LANE = " For a few hard steps, sub-queries can take model={!r}, which is better and dearer."


@dataclass(frozen=True)
class Setup:
    workers: int = 3  # each is an untrusted operator, unless it is alone
    slots: int | None = None
    tier: str = "best-effort"
    premium: bool = False


SETUPS = {
    "sequential": Setup(workers=1, slots=1),
    "local": Setup(workers=1),
    "federated": Setup(),
    "redundant": Setup(tier="redundant"),
    "attested": Setup(tier="attested"),
    "premium": Setup(premium=True),
}


@dataclass(frozen=True)
class Models:
    usual: str
    premium: str
    root: str | None
    slots: int | None
    window: int | None
    run_flags: list[str]  # prices and limits


def flag(name: str, value: object) -> tuple[object, ...]:
    return () if value is None else (name, value)


def run_in_sandbox(machine: Machine, reply: str, name: str, inputs: list) -> object:
    """What a model's function returns for each input, or None if it fails. It can ask no model."""
    program = f"{PROGRAMS}\nFINAL(outputs({reply!r}, {name!r}, {inputs!r}))\n"
    limits = ("--cell-timeout", CODE_TIMEOUT_S, "--timeout", 2 * CODE_TIMEOUT_S)
    (machine.folder / "check.py").write_text(program, encoding="utf-8")
    return _result(machine, "run", "check.py", *limits)["answer"]


def _result(machine: Machine, *arguments: object) -> dict:
    done = machine(*arguments, "--no-cache", "--json", timeout_s=TASK_TIMEOUT_S + 60)
    if done.returncode == 2 or not done.stdout:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


class Swarm:
    def __init__(self, owner: Machine, nodes: Machine, setup: Setup, models: Models) -> None:
        self._owner, self._nodes, self._setup, self._models = owner, nodes, setup, models
        self._commands: dict[str, tuple] = {}
        self._running: dict[str, Process] = {}
        self._premium = parse_spec(models.premium).name if setup.premium else None
        self.rejoins_s: list[float] = []
        for machine in (owner, nodes):
            machine.env |= {k: v for k, v in os.environ.items() if k.startswith(_PASSED_ON)}

    def start(self) -> None:
        setup, models = self._setup, self._models
        self._owner.conductor()
        terms = ("--venue", "local", "--trusted") if setup.workers == 1 else ()
        for n in range(setup.workers):
            self._add(f"worker-{n}", "worker", models.usual, *terms)
        if setup.tier == "attested":
            self._add("validator", "validator", models.usual)
        if setup.premium:
            self._add("premium", "worker", models.premium, "--venue", "datacenter", "--trusted")
        for name in self._running:
            self._await(name)
        self._warm_up()

    def _add(self, name: str, role: str, spec: str, *terms: str) -> None:
        code = self._owner.invite("--role", role, *terms)
        slots, window = self._setup.slots or self._models.slots, self._models.window
        sizes = (*flag("--slots", slots), *flag("--window", window))
        self._commands[name] = (role, code, "--name", name, "--model", spec, *sizes)
        self._running[name] = self._nodes.start(*self._commands[name])

    def _await(self, name: str) -> None:
        node = self._running[name]
        wait_until(
            lambda: "has joined" in node.err or node.poll() is not None, name, JOIN_TIMEOUT_S
        )
        if node.poll() is not None:
            raise SystemExit(f"{name} did not start: {node.err}")

    def _warm_up(self) -> None:
        """An untimed call to every node, since a model loads at its first."""
        n = self._setup.workers
        options = [{"verify": f"{n}/{n}"} if n > 1 else {}]
        options += [{"verify": "attested"}] * (self._setup.tier == "attested")
        options += [{"model": self._premium}] * self._setup.premium
        program = f"FINAL([llm_query('Say ready.', labels=['ready'], **o) for o in {options!r}])"
        result = _result(self._owner, "run", self._owner.write("warm.py", program), *self._flags())
        if result["status"] != "complete":
            raise SystemExit(f"the models do not answer: {result['error']}")

    def _flags(self) -> list[str]:
        return ["--only-model", parse_spec(self._models.usual).name, *self._models.run_flags]

    def run(self, task: Task) -> tuple[dict, dict[str, str]]:
        """The whole command, timed. Gives its figures, and its sub-queries' answers."""
        owner, root, folder = self._owner, self._models.root, f"tasks/{task.name}"
        for name, text in task.files.items():
            (path := owner.folder / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        if root:
            question = task.question + (_LANE.format(self._premium) if self._premium else "")
            command = ["ask", question, "--root", root, *flag("--window", self._models.window)]
        else:
            call = f"FINAL({task.program}(context, {self._premium!r}, **{task.plan!r}))"
            command = ["run", owner.write(f"{folder}.py", f"{PROGRAMS}\n{call}\n")]
            command += ["--query", task.question, "--cell-timeout", CODE_TIMEOUT_S]
        command += [folder, "--verify", self._setup.tier, "--timeout", TASK_TIMEOUT_S]
        started_ns, started_s = time.time_ns(), time.monotonic()
        result = _result(owner, *command, *self._flags())
        wall_s = time.monotonic() - started_s
        figures, answers = read_trace(owner.home, result["run"], started_ns, wall_s)
        answer, labels = (result["answer"], []) if root else result["answer"] or (None, [])
        kept = {key: result[key] for key in ("run", "status", "error", "gaps", "usage")}
        return {**kept, "answer": answer, "labels": labels, "wall_s": wall_s, **figures}, answers

    @contextmanager
    def churning(self, every_s: float | None) -> Iterator[None]:
        """Kills each worker in turn with SIGKILL, and at once starts it again."""
        stop = Event()

        def churn() -> None:
            names = cycle(f"worker-{n}" for n in range(self._setup.workers))
            while not stop.wait(every_s):
                name, killed_s = next(names), time.monotonic()
                self._running[name].kill()
                self._running[name].wait()
                self._running[name] = self._nodes.start(*self._commands[name])
                self._await(name)
                self.rejoins_s.append(time.monotonic() - killed_s)

        with ThreadPoolExecutor(1) as pool:
            churned = pool.submit(churn)
            try:
                yield
            finally:
                stop.set()
            churned.result()


@contextmanager
def open_swarm(folder: Path, setup: Setup, models: Models) -> Iterator[Swarm]:
    with Machine(folder) as owner, Machine(folder / "nodes") as nodes:
        swarm = Swarm(owner, nodes, setup, models)
        swarm.start()
        yield swarm
