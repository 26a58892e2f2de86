"""Commands that let a node in, or put it out."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from frlm.cli.options import together
from frlm.cli.terminal import json_flag, say, show, show_json, until_signalled, with_client
from frlm_protocol.errors import UsageError

if TYPE_CHECKING:
    from frlm_conductor.nodes.admission import Quota

_STARTING_WAIT_S = 5
_USD = click.FloatRange(0, 10**9)

quota_flags = together(
    click.option("--quota", type=_USD, metavar="USD", help="What a client may spend in a day."),
    click.option("--team", metavar="NAME", help="The team whose quota a client shares."),
    click.option("--team-quota", type=_USD, metavar="USD", help="Sets that team's, for a day."),
)


def quota_of(quota: float | None, team: str | None, team_quota: float | None) -> "Quota":
    from frlm_conductor.nodes.admission import Quota
    from frlm_protocol.money import nanos

    if team_quota is not None and not team:
        raise click.UsageError("--team-quota needs --team.")
    own, shared = (None if usd is None else nanos(usd) for usd in (quota, team_quota))
    return Quota(own, team, shared)


@click.command()
@click.option(
    "--role",
    type=click.Choice(["worker", "validator", "client"]),
    default="worker",
    help="A client submits runs, after `frlm join`.  [default: worker]",
)
@click.option(
    "--venue",
    type=click.Choice(["local", "edge", "datacenter"]),
    default="edge",
    help="Where the node is, for routing and prices.  [default: edge]",
)
@click.option(
    "--via",
    type=click.Choice(["direct", "relay"]),
    default="direct",
    help="How it reaches the conductor.  [default: direct]",
)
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
@quota_flags
def invite(
    role: Any,
    venue: Any,
    via: str,
    trusted: bool,
    uses: int,
    expires: float,
    addresses: tuple[str, ...],
    quota: float | None,
    team: str | None,
    team_quota: float | None,
) -> None:
    """Print a code that lets a node join this machine's conductor.

    \b
    Example:
      frlm worker $(frlm invite --venue datacenter --trusted)
    """
    from frlm.home import Home, split_address
    from frlm_conductor.nodes.admission import create_invite
    from frlm_protocol.invites import NOT_BY_RELAY, SWARM, InviteCode
    from frlm_protocol.links.tls import Certificate
    from frlm_traces.store import Store

    if role != "client" and (quota is not None or team):
        raise click.UsageError("--quota and --team are for --role client.")
    limits = quota_of(quota, team, team_quota)
    for address in addresses:
        split_address(address, "--address")
    home = Home()
    deadline = time.monotonic() + _STARTING_WAIT_S
    while not (listening := home.listening()) and time.monotonic() < deadline:
        time.sleep(0.05)
    if listening is None:
        raise UsageError(f"no conductor has run in {home.path}; start `frlm conductor` first")
    if via == "relay" and role == "client":
        raise UsageError(NOT_BY_RELAY)
    if via == "relay" and not listening.relays:
        raise UsageError("the conductor uses no relay; start it with `frlm conductor --relay URL`")
    with Store(home.path) as store:
        secret = create_invite(
            store,
            role,
            venue,
            trusted=trusted,
            uses=uses,
            lifetime_s=expires * 3600,
            quota=limits,
        )
    key, pin = home.key(), Certificate.load(home.keys).pin
    if via == "relay":
        code = InviteCode(
            key.public, secret, role, (), pin, listening.relays, key.derive(SWARM).secret
        )
    else:
        code = InviteCode(key.public, secret, role, addresses or listening.addresses, pin)
    show(code.encode())
    if sys.stdout.isatty():
        command = "join" if role == "client" else role
        say(f"On the other machine, run `frlm {command} CODE` with that code. Keep it secret.")
    if via == "direct" and not addresses and listening.is_loopback and sys.stdout.isatty():
        say("It works only here, until you restart the conductor with --listen 0.0.0.0:7465.")


@click.command()
@click.argument("code", required=False)
@click.option("--leave", is_flag=True, help="Go back to running on this machine.")
def join(code: str | None, leave: bool) -> None:
    """Send this machine's runs to another's conductor, with a client's invite.

    \b
    Example:
      frlm join CODE    # from `frlm invite --role client` there
    """
    from frlm.client.orders import open_line
    from frlm.home import Home
    from frlm.nodes.access import Access
    from frlm_protocol.invites import InviteCode

    if leave == (code is not None):
        raise click.UsageError("Give either a CODE or --leave.")
    home = Home()
    if code is None:
        home.join(None)
        say("Runs now stay on this machine.")
        return
    invited = InviteCode.decode(code)
    if invited.role != "client":
        raise UsageError(f"that invite is for a {invited.role}; use `frlm {invited.role} CODE`")

    async def main() -> None:
        async with open_line(Access.invited(invited, home.client_key())):
            home.join(invited)
            say("Joined. `frlm ask` and `frlm run` now send their files to that conductor.")

    until_signalled(main)


@click.command()
@click.argument("target")
@json_flag
def revoke(target: str, as_json: bool) -> None:
    """Revoke an invite at once: its nodes are sent away, and their cached answers dropped.

    TARGET is a node's name or id, an operator's id, or the invite code.

    \b
    Example:
      frlm revoke old-laptop
    """
    from frlm_protocol.invites import InviteCode, invite_id

    with suppress(UsageError):
        target = invite_id(InviteCode.decode(target).secret)
    operators = with_client(lambda client: client.revoke(target))
    if as_json:
        show_json({"revoked": operators.split(", ")})
    say(f"Revoked the invite {operators}.")
