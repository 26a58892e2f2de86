"""Commands that run a node, let one in, or show them."""

import time
from typing import Any

import click

from frlm.cli import options
from frlm.cli.terminal import inert, json_flag, say, show, show_json, table, until_signalled
from frlm_protocol.errors import UsageError

_STARTING_WAIT_S = 5


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    envvar="FRLM_LISTEN",
    help="Where nodes dial in.  [default: as last time, or 127.0.0.1:7465]",
)
@options.models
@options.no_sandbox
def conductor(listen: str | None, no_sandbox: bool, **given: Any) -> None:
    """Run a conductor that workers can join. `ask` and `run` will use it.

    \b
    Example:
      frlm conductor --listen 0.0.0.0:7465
    """
    from frlm import settings
    from frlm.cli.progress import Display
    from frlm.home import Home
    from frlm.nodes.conductor import serve_conductor

    home = Home()
    chosen = settings.resolve(home, given)
    _log_to_stderr("frlm.conductor", "frlm.worker")
    with Display() as display:
        until_signalled(
            lambda: serve_conductor(
                home, listen, chosen, display.preparing, confined=not no_sandbox
            )
        )


@click.command()
@click.argument("code")
@click.option("--name", help="What `frlm status` calls it.  [default: the machine's name]")
@options.models
def worker(code: str, name: str | None, **given: Any) -> None:
    """Serve a model to the conductor that made CODE. With no --model, the embedded one.

    \b
    Example:
      frlm worker $(frlm invite) --model openai:qwen3@http://127.0.0.1:8000/v1
    """
    from msgspec.structs import replace

    from frlm import settings
    from frlm.cli.progress import Display
    from frlm.home import Home
    from frlm.nodes.worker import serve_worker
    from frlm_protocol.invites import InviteCode
    from frlm_worker.models.specs import EMBEDDED

    invite, home = InviteCode.decode(code), Home()
    chosen = settings.resolve(home, given)
    # Serving root turns is a choice to make for this conductor, so no setting makes it.
    chosen = replace(chosen, root=given["root"])
    if not (chosen.model or chosen.root):
        chosen = replace(chosen, model=(EMBEDDED,))
    _log_to_stderr("frlm")
    with Display() as display:
        until_signalled(lambda: serve_worker(home, invite, name, chosen, display.preparing))


@click.command()
@click.option("--role", type=click.Choice(["worker", "client"]), default="worker")
@click.option("--venue", type=click.Choice(["local", "edge", "datacenter"]), default="edge")
@click.option("--trusted", is_flag=True, help="It may serve root turns and --trusted-only runs.")
@click.option(
    "--uses", type=click.IntRange(1, 10**6), default=1, help="Nodes that it admits.  [default: 1]"
)
@click.option(
    "--expires",
    type=click.FloatRange(0, 10**6, min_open=True),
    default=24.0,
    metavar="HOURS",
    help="After this it admits no new node.  [default: 24]",
)
@click.option(
    "--address",
    "addresses",
    metavar="HOST:PORT",
    multiple=True,
    help="Where to dial, if not where the conductor listens.",
)
def invite(
    role: Any, venue: Any, trusted: bool, uses: int, expires: float, addresses: tuple[str, ...]
) -> None:
    """Print a code that lets a node join this machine's conductor.

    \b
    Example:
      frlm worker $(frlm invite --venue datacenter --trusted)
    """
    from frlm.home import Home, split_address
    from frlm_conductor.nodes.admission import create_invite
    from frlm_protocol.invites import InviteCode
    from frlm_protocol.links.tls import Certificate
    from frlm_traces.store import Store

    for address in addresses:
        split_address(address, "--address")
    home = Home()
    deadline = time.monotonic() + _STARTING_WAIT_S
    while not (listening := home.listening()) and time.monotonic() < deadline:
        time.sleep(0.05)
    if listening is None:
        raise UsageError(f"no conductor has run in {home.path}; start `frlm conductor` first")
    with Store(home.path) as store:
        secret = create_invite(
            store, role, venue, trusted=trusted, uses=uses, lifetime_s=expires * 3600
        )
    pin = Certificate.load(home.keys).pin
    show(
        InviteCode(home.key().public, secret, role, addresses or listening.addresses, pin).encode()
    )


@click.command()
@json_flag
def status(as_json: bool) -> None:
    """Show the conductor's workers and runs.

    \b
    Example:
      frlm status --json
    """
    import msgspec
    import trio

    from frlm.client import connect
    from frlm.home import Home
    from frlm_protocol.control import Status

    async def main() -> Status:
        async with connect() as client:
            return await client.status()

    running = Home().has_conductor()
    now = trio.run(main) if running else Status([], [], [])
    if as_json:
        show_json({name: msgspec.to_builtins(getattr(now, name)) for name in now.__struct_fields__})
    if not running:
        say("No conductor is running. Start one with `frlm conductor`.")
    elif not as_json:
        workers = [
            (w.name, w.state, w.model, w.venue, f"{w.running}/{w.slots}", f"{w.completed:,}")
            for w in now.workers
        ]
        runs = [(r.run, f"{r.done:,}/{r.total:,}", r.query, r.waiting or "") for r in now.runs]
        header = ("WORKER", "STATE", "MODEL", "VENUE", "SLOTS", "COMPLETED")
        show(
            table(header, workers) if workers else "No workers. Add one: frlm worker $(frlm invite)"
        )
        if runs:
            show("\n" + table(("RUN", "DONE", "QUERY", ""), runs))


def _log_to_stderr(*loggers: str) -> None:
    import logging

    class Inert(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return inert(super().format(record))

    handler = logging.StreamHandler()
    handler.setFormatter(Inert("%(asctime)s %(message)s", "%H:%M:%S"))
    logging.getLogger("frlm").addHandler(handler)
    for name in loggers:
        logging.getLogger(name).setLevel(logging.INFO)


COMMANDS = (conductor, worker, invite, status)
