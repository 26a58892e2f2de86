"""`frlm token`."""

from datetime import UTC, datetime
from typing import Any

import click

from frlm.cli.invites import quota_flags, quota_of
from frlm.cli.terminal import json_flag, say, show, show_json, table, with_client


@click.command()
@quota_flags
@click.option("--list", "listing", is_flag=True, help="Show the ids of the valid tokens.")
@click.option("--revoke", metavar="ID", help="Revoke a token at once, and cancel its runs.")
@json_flag
def token(listing: bool, revoke: str | None, as_json: bool, **quota: Any) -> None:
    """Print a new bearer token for `frlm conductor --http`. It cannot be shown again.

    \b
    Example:
      curl -H "Authorization: Bearer $(frlm token --quota 5)" http://127.0.0.1:7466/v1/runs
    """
    from frlm.home import Home
    from frlm_conductor.nodes.tokens import create_token, find_token, identify, list_tokens
    from frlm_traces.store import Store

    if listing + (revoke is not None) + any(value is not None for value in quota.values()) > 1:
        raise click.UsageError("Give only one of --list, --revoke and a new token's quotas.")
    with Store(Home().path) as store:
        if listing:
            _show_list(list_tokens(store), as_json)
        elif revoke is not None:
            found = find_token(store, revoke)
            with_client(lambda client: client.revoke(found), here=True)
            if as_json:
                show_json({"revoked": [found]})
            say(f"Revoked the token {found}.")
        elif as_json:
            new = create_token(store, quota_of(**quota))
            show_json({"id": identify(store, new.encode()), "token": new})
        else:
            show(create_token(store, quota_of(**quota)))


def _show_list(created: dict[str, float], as_json: bool) -> None:
    rows = [
        (name, datetime.fromtimestamp(when, UTC).isoformat(timespec="seconds"))
        for name, when in created.items()
    ]
    if as_json:
        show_json([{"id": name, "created": when} for name, when in rows])
    else:
        show(table(("ID", "CREATED"), rows))
