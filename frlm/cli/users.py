"""`frlm users`, and the flags about a user that `invite` and `token` take too."""

from typing import TYPE_CHECKING, Any

import click

from frlm.cli.managing import conductors_store, reload
from frlm.cli.options import together
from frlm.cli.terminal import json_flag, say, show, show_json, table, with_client
from frlm_protocol.errors import UsageError

if TYPE_CHECKING:
    from frlm.client.client import Client
    from frlm_conductor.people.users import Quota
    from frlm_protocol.users import User

_NONE = "none"
_USD = click.FloatRange(0, 10**9)

quota_flags = together(
    click.option("--quota", metavar="USD", help="What the user may spend in a day, or none."),
    click.option("--team", metavar="NAME", help="The team whose quota the user shares, or none."),
    click.option(
        "--team-quota", metavar="USD", help="That team's, for a day, or none. Makes a new team."
    ),
)
_share_cache = click.option(
    "--share-cache/--no-share-cache",
    default=None,
    help="Whether the team's members reuse each other's answers.  [default: no]",
)
user_flag = click.option("--user", metavar="NAME", help="Whose it is, from `frlm users`.")


def quota_of(
    quota: str | None,
    team: str | None,
    team_quota: str | None,
    share_cache: bool | None = None,
    user: str | None = None,
) -> "Quota":
    from msgspec import UNSET, UnsetType

    from frlm_conductor.people.users import Quota
    from frlm_protocol.money import nanos

    def amount(flag: str, text: str | None) -> int | UnsetType | None:
        if text is None or text.lower() == _NONE:
            return UNSET if text is None else None
        try:
            return nanos(_USD.convert(float(text.removeprefix("$")), None, None))
        except (click.BadParameter, ValueError):
            raise click.UsageError(f"{flag} is USD from 0 up, or none, and not {text!r}.") from None

    if user is not None and (quota, team, team_quota) != (None, None, None):
        raise UsageError("a user's quota and team are changed with `frlm users set`")
    return Quota(
        amount("--quota", quota),
        UNSET if team is None else None if team.lower() == _NONE else team,
        amount("--team-quota", team_quota),
        UNSET if share_cache is None else share_cache,
    )


@click.group()
def users() -> None:
    """Manage the people who share this machine's conductor, while it runs.

    \b
    Example:
      frlm users add ana --quota 5 --team data --team-quota 20
      frlm invite --role client --user ana
    """


@users.command()
@click.argument("name")
@quota_flags
@_share_cache
@json_flag
def add(name: str, as_json: bool, **quota: Any) -> None:
    """Add a user, who then needs a token or an invite.

    \b
    Example:
      frlm users add ana --quota 5 --team data --team-quota 20
    """
    from frlm_conductor.people.users import add_user

    with conductors_store() as store:
        user = add_user(store, name, quota_of(**quota))
    if as_json:
        show_json(user)
    say(f"Added {describe(user)}")
    say("Let them in with `frlm invite --role client --user NAME` or `frlm token --user NAME`.")


@users.command("set")
@click.argument("name")
@click.option("--name", "new_name", metavar="NAME", help="A new name.")
@quota_flags
@_share_cache
@json_flag
def change(name: str, new_name: str | None, as_json: bool, **quota: Any) -> None:
    """Change a user's quota, team or name, or that team's quota. It holds at once.

    \b
    Example:
      frlm users set ana --quota 10
    """
    from frlm_conductor.people.users import change_user

    if new_name is None and all(value is None for value in quota.values()):
        raise click.UsageError("Say what to change, such as --quota 10.")
    with conductors_store() as store:
        user = change_user(store, name, quota_of(**quota), new_name)
    if as_json:
        show_json(user)
    say(f"Changed {describe(user)}")


@users.command("list")
@json_flag
def listing(as_json: bool) -> None:
    """Show each user's team, quota and spending today.

    \b
    Example:
      frlm users list --json
    """
    from frlm_conductor.people.users import list_users

    with conductors_store(changes=False) as store:
        found = list_users(store)
    if as_json:
        show_json(found)
    elif found:
        header = "USER", "TODAY", "QUOTA", "TEAM", "TEAM TODAY", "TEAM QUOTA", "CACHE"
        show(table(header, map(_row, found)))
    else:
        say("No users. Add one with `frlm users add NAME`.")


@users.command()
@click.argument("name")
@json_flag
def remove(name: str, as_json: bool) -> None:
    """End all of a user's tokens and invites at once, and stop their runs. Their bill stays.

    \b
    Example:
      frlm users remove ana
    """
    from frlm_conductor.people.users import remove_user

    # A conductor drops the answers of those who are revoked while it runs, so it starts first.
    async def remove_and_reload(client: "Client") -> "User":
        user = remove_user(store, name)
        await reload(client)
        return user

    with conductors_store(changes=False) as store:
        user = with_client(remove_and_reload, here=True)
    if as_json:
        show_json({"removed": user.name, "id": user.id})
    say(f"Removed {user.name}, whose tokens and invites no longer work.")


def describe(user: "User") -> str:
    text = f"{user.name}: {_left(user.quota, user.spent)}."
    if user.team:
        shared = ", and a shared cache" * user.shares_cache
        text += f" Team {user.team}: {_left(user.team_quota, user.team_spent or 0)}{shared}."
    return text


def _left(quota: float | None, spent: float) -> str:
    if quota is None:
        return f"no quota, {_usd(spent)} spent today"
    return f"{_usd(max(0, quota - spent))} of {_usd(quota)} left today"


def _usd(amount: float | None) -> str:
    from frlm_protocol.money import dollars, nanos

    return "" if amount is None else dollars(nanos(amount))


def _row(user: "User") -> tuple[str, ...]:
    own, team = (user.spent, user.quota), (user.team_spent, user.team_quota)
    cache = "team's" if user.shares_cache else "own"
    return user.name, *map(_usd, own), user.team or "", *map(_usd, team), cache
