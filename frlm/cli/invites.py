"""Commands that let a node in."""

import time
from typing import Any

import click

from frlm.cli.terminal import show
from frlm_protocol.errors import UsageError

_STARTING_WAIT_S = 5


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
