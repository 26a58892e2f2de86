"""`frlm token`."""

from datetime import UTC, datetime
from typing import Any

import click

from frlm.cli.managing import conductors_store
from frlm.cli.terminal import json_flag, say, show, show_json, table, with_client
from frlm.cli.users import quota_flags, quota_of, user_flag


@click.command()
@user_flag
@quota_flags
@click.option("--metrics", is_flag=True, help="For a scraper: it reads /metrics and nothing else.")
@click.option("--list", "listing", is_flag=True, help="Show the ids of the valid tokens.")
@click.option("--revoke", metavar="ID", help="Revoke a token at once.")
@json_flag
def token(metrics: bool, listing: bool, revoke: str | None, as_json: bool, **quota: Any) -> None:
    """Print a new bearer token for `frlm conductor --http`. It cannot be shown again.

    \b
    Example:
      curl -H "Authorization: Bearer $(frlm token --quota 5)" http://127.0.0.1:7466/v1/runs
    """
    from frlm_conductor.nodes.tokens import (
        create_scrapers_token,
        create_token,
        find_token,
        identify,
        list_tokens,
    )

    is_users = any(value is not None for value in quota.values())
    if metrics + listing + (revoke is not None) + is_users > 1:
        raise click.UsageError(
            "Give only one of --metrics, --list, --revoke and a new token's user or quotas."
        )
    with conductors_store(changes=quota["team_quota"] is not None) as store:
        if listing:
            _show_list(list_tokens(store), as_json)
        elif revoke is not None:
            found = find_token(store, revoke)
            with_client(lambda client: client.revoke(found), here=True)
            if as_json:
                show_json({"revoked": [found]})
            say(f"Revoked the token {found}.")
        else:
            if metrics:
                new = create_scrapers_token(store)
            else:
                new = create_token(store, quota_of(**quota), user=quota["user"])
            if as_json:
                show_json({"id": identify(store, new.encode()), "token": new})
            else:
                show(new)


def _show_list(created: dict[str, tuple[float, str]], as_json: bool) -> None:
    rows = [
        (name, datetime.fromtimestamp(when, UTC).isoformat(timespec="seconds"), user)
        for name, (when, user) in created.items()
    ]
    if as_json:
        show_json([{"id": name, "created": when, "user": user} for name, when, user in rows])
    else:
        show(table(("ID", "CREATED", "USER"), rows))
