"""Flags that several commands share. One that is not given is None, so that settings can apply."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from frlm.cli import completing

F = TypeVar("F", bound=Callable[..., Any])


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _value(flag: str, metavar: str, text: str, **more: Any) -> Callable[[F], F]:
    return click.option(flag, metavar=metavar, help=text, **more)


def _switch(flag: str, text: str) -> Callable[[F], F]:
    return click.option(flag, is_flag=True, default=None, help=text)


models = together(
    _value("--root", "SPEC", "The model that writes programs, such as openai:gpt-5."),
    _value(
        "--model",
        "SPEC",
        "A model for sub-queries: local: or mlx:REPO_OR_FOLDER, or else ollama:, anthropic: or "
        "openai:NAME[@BASE_URL]. Repeatable.",
        multiple=True,
    ),
    _value("--slots", "N", "Calls that each of those models takes at once."),
    _value("--window", "TOKENS", "Their context window, where the server does not report it."),
    _value("--rpm", "N", "Requests that each of them is sent in a minute, at most."),
    _value("--tpm", "N", "Tokens that each of them uses in a minute, at most."),
)

routing = together(
    _value("--only-model", "NAME", "Send sub-queries only to workers with this model."),
    _value(
        "--venue",
        "LIST",
        "Only to these venues: local, edge, datacenter.",
        shell_complete=completing.words("local", "edge", "datacenter"),
    ),
    _switch("--trusted-only", "Only to trusted workers."),
)

price = _value(
    "--price",
    "[WHO:]UNIT=USD,…",
    "What a model, operator or venue costs. Units: input, output (a million tokens), job, "
    "second, megabyte. Repeatable.",
    multiple=True,
)

checks = together(
    _value(
        "--verify",
        "TIER",
        "best-effort, redundant or attested.  [default: best-effort]",
        shell_complete=completing.words("best-effort", "redundant", "attested"),
    ),
    _value("--agree", "N/M", "Operators that must agree, of those asked.  [default: 2/3]"),
    _switch("--judge", "Let a validator's model say whether two free texts agree."),
    _value(
        "--audit", "FRACTION", "Of an untrusted worker's jobs, to check again.  [default: 0.03]"
    ),
)

limits = together(
    _value("--max-cost", "USD", "For the whole run.  [default: 10]"),
    _value("--max-total-tokens", "N", "For the whole run."),
    _value("--max-query-cost", "USD", "For one sub-query, with its retries and checks."),
    _value("--max-provider-cost", "WHO=USD", "For one server, model or operator.", multiple=True),
    _value("--confirm-above", "USD", "Ask before a batch that would take the run past this."),
    price,
    _value("--max-calls", "N", "Sub-queries in the run.  [default: 1000000]"),
    _value("--max-depth", "N", "Levels of child runs.  [default: 2]"),
    _value("--max-turns", "N", "Root turns in each session.  [default: 30]"),
    _value("--timeout", "SECONDS", "For the whole run."),
    _value(
        "--query-timeout", "SECONDS", "For one sub-query, once it has a worker.  [default: 300]"
    ),
    _value("--cell-timeout", "SECONDS", "For one cell's own computing.  [default: 120]"),
)

reading = together(
    _value("--include", "GLOB", "In folders, read only files that match.", multiple=True),
    _value("--exclude", "GLOB", "In folders, skip files that match.", multiple=True),
    _value("--encoding", "NAME", "Of the text files, such as cp1252 or utf-16.  [default: utf-8]"),
)

sandbox = click.option(
    "--sandbox",
    "kinds",
    type=click.Choice(["process", "firecracker", "firecracker,process"]),
    callback=lambda _context, _flag, text: tuple(text.split(",")) if text else (),
    help="Where programs run on this machine. Two kinds are tried in that order.",
)

no_sandbox = click.option(
    "--no-sandbox",
    is_flag=True,
    envvar="FRLM_NO_SANDBOX",
    help="Run programs unconfined, with all of your rights.",
)

allow_paths = click.option(
    "--allow-paths",
    is_flag=True,
    help="Let an imported run open the large sources that it read in place.",
)

detach = click.option("--detach", is_flag=True, help="Print the run's id, and leave it going.")

overwrite = click.option(
    "--overwrite", is_flag=True, help="Let --out replace a file that is not frlm's own output."
)

out = together(
    _value(
        "--out",
        "FILE",
        "Write the run's rows to a .csv, .jsonl or .xlsx file.",
        shell_complete=completing.paths,
    ),
    overwrite,
)

arguments = together(
    _value(
        "--labels",
        "A,B",
        "The labels to choose from, each NAME or NAME=DEFINITION. Repeatable.",
        multiple=True,
    ),
    _value("--column", "NAME", "The column that the model reads.  [default: the whole row]"),
    _value("--gold", "COLUMN", "Labels that you already have, to score the model against."),
    _value(
        "--schema",
        "JSON_OR_FILE",
        "A JSON Schema for what the program asks.",
        shell_complete=completing.paths,
    ),
    _value("--sample", "N", "Try a random part: this many rows or fragments."),
)

swarm = together(
    _switch("--swarm", "Let swarm_query publish its text on Nostr, where anyone can read it."),
    _value("--relay", "URL", "For --swarm.  [default: the conductor's]", multiple=True),
    _value(
        "--swarm-provider",
        "KEY",
        "A provider that counts as an operator of its own: npub or hex. Repeatable.",
        multiple=True,
    ),
)

run = together(
    models,
    routing,
    swarm,
    checks,
    _value("--quorum", "FRACTION", "Go on once this share of each batch has answered."),
    limits,
    reading,
    arguments,
    out,
    _value("--seed", "N", "For the program's random numbers.  [default: 0]"),
    _switch("--estimate", "Print calls, tokens, cost and time, without calling a model."),
    _switch("--no-cache", "Ask every sub-query afresh."),
    no_sandbox,
    detach,
)
