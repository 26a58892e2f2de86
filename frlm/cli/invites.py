"""Commands that let a node in, or put it out."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from frlm.cli.managing import conductors_store
from frlm.cli.terminal import json_flag, say, show, show_json, table, until_signalled, with_client
from frlm.cli.users import quota_flags, quota_of, user_flag
from frlm_protocol.errors import UsageError

if TYPE_CHECKING:
    from frlm_traces.store import Store

_STARTING_WAIT_S = 5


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
@user_flag
@quota_flags
@click.option("--list", "listing", is_flag=True, help="Show each invite and its state.")
@json_flag
def invite(
    role: Any,
    venue: Any,
    via: str,
    trusted: bool,
    uses: int,
    expires: float,
    addresses: tuple[str, ...],
    user: str | None,
    quota: str | None,
    team: str | None,
    team_quota: str | None,
    listing: bool,
    as_json: bool,
) -> None:
    """Print a code that lets a node join this machine's conductor.

    \b
    Example:
      frlm worker $(frlm invite --venue datacenter --trusted)
    """
    from frlm.home import Home, split_address
    from frlm.inviting import check_relayed, invite_code
    from frlm_conductor.nodes.admission import create_invite
    from frlm_protocol.invites import invite_id

    with conductors_store(changes=False) as store:
        if listing:
            _show_invites(store, as_json)
            return
    if role != "client" and (quota is not None or team or team_quota):
        raise click.UsageError("--quota and --team are for --role client.")
    limits = quota_of(quota, team, team_quota, user=user)
    for address in addresses:
        split_address(address, "--address")
    home = Home()
    deadline = time.monotonic() + _STARTING_WAIT_S
    while not (listening := home.listening()) and time.monotonic() < deadline:
        time.sleep(0.05)
    if listening is None:
        raise UsageError(f"no conductor has run in {home.path}; start `frlm conductor` first")
    if via == "relay":
        check_relayed(listening, role)
    with conductors_store(changes=team_quota is not None) as store:
        secret = create_invite(
            store,
            role,
            venue,
            trusted=trusted,
            uses=uses,
            lifetime_s=expires * 3600,
            user=user,
            quota=limits,
        )
    code = invite_code(home, listening, secret, role, addresses, relayed=via == "relay")
    if as_json:
        show_json({"id": invite_id(secret), "code": code.encode()})
    else:
        show(code.encode())
    if sys.stdout.isatty():
        command = "join" if role == "client" else role
        say(f"On the other machine, run `frlm {command} CODE` with that code. Keep it secret.")
    if via == "direct" and not addresses and listening.is_loopback and sys.stdout.isatty():
        say("It works only here, until you restart the conductor with --listen 0.0.0.0:7465.")


def _show_invites(store: "Store", as_json: bool) -> None:
    from frlm_conductor.people.credentials import list_invites

    found, rows = list_invites(store), []
    for each in found:
        until = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(each.expires))
        admits = f"{each.uses_left:,} until {until}" if each.uses_left else ""
        rows.append(
            (each.id, each.role, each.user or "", each.state, admits, ", ".join(each.nodes))
        )
    if as_json:
        show_json(found)
    else:
        show(table(("ID", "ROLE", "USER", "STATE", "ADMITS", "NODES"), rows))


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

    TARGET is a node's name or id, a user's name, an invite's id, or its code. If two machines of
    one owner have the name, the older goes. To retire a machine and keep its answers, use `drain`.

    \b
    Example:
      frlm revoke old-laptop
    """
    from frlm_conductor.people.credentials import list_invites
    from frlm_protocol.invites import InviteCode, invite_id

    with suppress(UsageError):
        target = invite_id(InviteCode.decode(target).secret)
    operators = with_client(lambda client: client.revoke(target))
    if as_json:
        show_json({"revoked": operators.split(", ")})
    say(f"Revoked the invite {operators}.")
    with conductors_store(changes=False) as store:
        for each in list_invites(store):
            if target in each.nodes and each.state == "in use":
                say(f"A newer {target}, with the invite {each.id}, stays. Revoke again to end it.")


@click.command()
@click.argument("name")
@click.option("--undo", is_flag=True, help="Give it jobs again.")
@json_flag
def drain(name: str, undo: bool, as_json: bool) -> None:
    """Retire a machine: its running jobs finish, no new ones come, and its answers stay cached.

    NAME is a worker's or validator's name or id, or an invite's id for all of its nodes.

    \b
    Example:
      frlm drain old-server
    """
    from frlm_conductor.people import credentials

    with conductors_store() as store:
        nodes = credentials.drain(store, name, undo=undo)
    if as_json:
        show_json({"nodes": nodes, "drained": not undo})
    if undo:
        say(f"{name} gets jobs again.")
    else:
        say(f"{name} gets no new jobs. Stop it once `frlm status` shows it as drained.")
