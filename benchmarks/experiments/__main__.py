"""Runs six set-ups on the same tasks, and writes tables, JSON and plots.

    python -m benchmarks.experiments OOLONG_FOLDER NEW_FOLDER [--root SPEC --model SPEC]

benchmarks/experiments/README.md has the method.
"""

import json
import os
import platform
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from random import Random

import click
import psutil

from benchmarks.experiments import report
from benchmarks.experiments.coding import Runner, coding_tasks
from benchmarks.experiments.oolong import Oolong, blind_scores
from benchmarks.experiments.repository import repository_tasks
from benchmarks.experiments.scoring import Task, as_text, differing
from benchmarks.experiments.swarm import SETUPS, Models, open_swarm, run_in_sandbox
from frlm_conductor.money.prices import list_price, parse_prices
from frlm_protocol.errors import UsageError
from frlm_protocol.money import NANOS_PER_USD
from frlm_worker.models.remote.providers import server_url
from frlm_worker.models.specs import EMBEDDED, parse_spec
from tests.support.cli import Machine
from tests.support.model_server import Received, model_server

FAMILIES = ("oolong", "pairs", "repository", "code")
PREMIUM = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
SCRIPTED_SLOTS = 4
# For models that you run yourself, which frlm would count as free.
USUAL_PRICE, PREMIUM_PRICE = "input=0.1,output=0.4", "input=1,output=4"
MAX_ANSWER_CHARS = 2000


def scripted(request: Received) -> str:
    """Steady and meaningless: a label chosen by the prompt's checksum."""
    labels = re.search(r"one of these labels: (.+)\.", request.prompt)
    choices = labels[1].split(", ") if labels else ["pass"]
    return choices[zlib.crc32(request.prompt.encode()) % len(choices)]


def stated_prices(usual: str, premium: str, root: str | None) -> list[str]:
    wanted = {root: PREMIUM_PRICE, premium: PREMIUM_PRICE, usual: USUAL_PRICE}
    specs = {parse_spec(text): price for text, price in wanted.items() if text}
    return [
        f"{spec.name}:{price}"
        for spec, price in specs.items()
        if spec.base_url or spec.scheme not in ("openai", "anthropic")
    ]


def edge_price(usual: str, prices: list[str]) -> list[str]:
    """Untrusted workers are priced by their venue, so give it the price of the model they serve."""
    spec, stated = parse_spec(usual), parse_prices(prices)
    price = stated.get(spec.name)
    if price is None and "" not in stated:
        price = list_price(spec.name, server_url(spec, os.environ))
    if price is None or "edge" in stated:
        return []
    units = ("input", "output", "job", "second", "megabyte")
    terms = (f"{unit}={getattr(price, unit) / NANOS_PER_USD:.9f}" for unit in units)
    return [f"edge:{','.join(terms)}"]


def choose_tasks(options: dict, run_code: Runner) -> Iterator[Task]:
    try:
        data = Oolong(options["data"])
    except FileNotFoundError as error:
        raise click.UsageError(f"{error.filename} is missing; see the README") from None
    if (options["rows"] or 0) > len(data.rows):
        raise click.UsageError(f"there are {len(data.rows)} rows; leave out --rows to use them all")
    sources = {
        "oolong": partial(data.counting, options["rows"]),
        "pairs": partial(data.pairing, options["rows"]),
        "repository": partial(repository_tasks, options["repository"] or Path(click.__path__[0])),
        "code": lambda _: coding_tasks(run_code),
    }
    for family in dict.fromkeys(options["family"] or FAMILIES):
        yield from islice(sources[family](Random(f"{family} {options['seed']}")), options["tasks"])


def measure(name: str, churn: bool, tasks: list[Task], models: Models, options: dict) -> dict:
    title, runs = f"{name} with churn" if churn else name, []
    folder = options["out"] / "swarms" / title.replace(" ", "-")
    with (
        open_swarm(folder, SETUPS[name], models) as swarm,
        swarm.churning(options["churn_every"] if churn else None),
    ):
        for task in tasks:
            run, answers = swarm.run(task)
            runs.append({"task": task.name, "family": task.family, **run, "answers": answers})
            click.echo(f"{title}: {task.name} {run['status']}, {run['wall_s']:.1f} s", err=True)
    return {"name": name, "churn": churn, "rejoins_s": swarm.rejoins_s, "runs": runs}


def judged(task: Task, run: dict, reference: dict, scores: dict | None) -> dict:
    """A run as it is saved. With no `scores`, the model was scripted and nothing is scored."""
    answer = as_text(run["answer"])
    saved = {key: value for key, value in run.items() if key not in ("answers", "labels")}
    saved["answer"] = answer[:MAX_ANSWER_CHARS]
    saved["final_differs"] = run["answer"] != reference["answer"]
    saved["calls_differ"] = differing(run["answers"], reference["answers"])
    if scores is not None:
        if (task.name, answer) not in scores:
            scores[task.name, answer] = 0.0 if run["answer"] is None else task.score(answer)
        saved["score"] = scores[task.name, answer]
        saved["rows_right"] = [
            int(a == b) for a, b in zip(run["labels"], task.labels, strict=False)
        ]
    return saved


def _spec(_context: click.Context, _option: click.Option, text: str | None) -> str | None:
    try:
        return text and parse_spec(text) and text
    except UsageError as error:
        raise click.BadParameter(str(error)) from None


FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
SECONDS, COUNT = click.FloatRange(0, 3600), click.IntRange(1)
SHARED = click.Choice([name for name, setup in SETUPS.items() if setup.workers > 1])
option = partial(click.option, show_default=True)


@click.command(help=__doc__)
@click.argument("data", type=FOLDER)
@click.argument("out", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@option("--root", callback=_spec, help="The model that writes programs. Else they are fixed.")
@option("--model", default=EMBEDDED, callback=_spec, help="For sub-queries and the validator.")
@option("--premium", default=PREMIUM, callback=_spec, help="The premium lane's model.")
@option("--scripted", type=SECONDS, help="In place of those two, a server that takes so long.")
@option("--slots", type=COUNT, help="Calls that each node takes at once.")
@option("--window", type=COUNT, help="The models' window, where the server does not report it.")
@option("--price", multiple=True, help="As for `frlm run`. Repeatable.")
@option("--max-cost", default="10", help="Dollars for each task in each set-up.")
@option("--rows", type=click.IntRange(4), help="Cut each OOLONG context down to so many.")
@option("--tasks", type=COUNT, help="At most so many of each family.")
@option("--family", type=click.Choice(FAMILIES), multiple=True, help="Only these.")
@option("--setup", type=click.Choice(list(SETUPS)), multiple=True, help="Only these.")
@option("--churn", type=SHARED, multiple=True, help="Repeat these under churn; else federated.")
@option("--churn-every", type=SECONDS, default=10, help="Seconds from a rejoin to the next kill.")
@option("--repository", type=FOLDER, help="Python code to ask about; else the installed click.")
@option("--seed", default=0, help="For the draw of rows and questions.")
def main(**options) -> None:
    out, root, delay_s = options["out"], options["root"], options["scripted"]
    if out.exists() and any(out.iterdir()):
        raise click.UsageError(f"{out} is not empty; name a new folder")
    names = [name for name in SETUPS if name in (options["setup"] or SETUPS)]
    churned = dict.fromkeys(options["churn"] or {"federated"}.intersection(names))
    names += [name for name in churned if name not in names]
    started_s = time.monotonic()
    with ExitStack() as stack:
        usual, premium, slots = options["model"], options["premium"], options["slots"]
        if delay_s is not None:
            server = stack.enter_context(model_server(scripted, delay_s=delay_s, record=False))
            usual, premium, slots = server.spec(), server.spec("premium"), slots or SCRIPTED_SLOTS
        premium = premium if "premium" in names else usual
        if "premium" in names and parse_spec(premium).name == parse_spec(usual).name:
            raise click.UsageError("--premium must name another model than --model")
        tasks = list(choose_tasks(options, lambda *case: run_in_sandbox(judge, *case)))
        # A conductor with no worker, so that the code which it runs can reach no model.
        judge = stack.enter_context(Machine(out / "swarms" / "judge"))
        judge.conductor()
        prices = [*stated_prices(usual, premium, root), *options["price"]]
        flags = [f"--price={price}" for price in (*prices, *edge_price(usual, prices))]
        flags.append(f"--max-cost={options['max_cost']}")
        models = Models(usual, premium, root, slots, options["window"], flags)
        repository = options["repository"]
        results = {
            "model": parse_spec(usual).name,
            "premium": parse_spec(premium).name if "premium" in names else None,
            "root": root and parse_spec(root).name,
            "repository": repository.resolve().name if repository else f"click {version('click')}",
            "machine": f"{psutil.cpu_count()} cores, {platform.machine()}, {platform.system()}",
            "prices": prices,
            "slots": slots,
            "blind": blind_scores(tasks),
            **{key: options[key] for key in ("scripted", "rows", "churn_every", "seed")},
            "setups": [],
        }
        reference, scores = None, {} if delay_s is None else None
        for name, churn in [*((n, False) for n in names), *((n, True) for n in churned)]:
            setup = measure(name, churn, tasks, models, options)
            reference = reference or setup["runs"]
            runs = [judged(*x, scores) for x in zip(tasks, setup["runs"], reference, strict=True)]
            results["setups"].append({**setup, "runs": runs})
            results["took_s"] = time.monotonic() - started_s
            # After each set-up, so that a run which is cut short keeps what it has paid for.
            (out / "results.json").write_text(json.dumps(results), encoding="utf-8")
    click.echo(report.write(results, out))


if __name__ == "__main__":
    main()
